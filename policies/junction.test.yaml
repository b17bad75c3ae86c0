# Only `boards` declares the relation. `labels` reaches the same links through a `via`.
users:
  ann: {}
  bo: {}

rows:
  boards: [{ id: 1, owner: ann }]
  labels: [{ id: 1, owner: ann }, { id: 2, owner: bo }, { id: 3, owner: bo }, { id: 4, owner: ann }]
  boards_labels: [{ boardId: 1, labelId: 1 }, { boardId: 1, labelId: 2 }]

tests:
  - { name: a link is seen with both its ends, as: ann, select: boards, where: { labels: 1 }, expect: { ids: [1] } }
  - { name: a link to a hidden row is not, as: ann, select: boards, where: { labels: 2 }, expect: { ids: [] } }
  - { name: the declaring side's writer links and unlinks, as: ann, update: boards, id: 1, data: { labels: [4] }, expect: allowed }
  - { name: the other side's writer cannot link, as: bo, update: labels, id: 3, data: { boards: [1] }, expect: denied }
  - { name: the other side's writer cannot unlink, as: bo, update: labels, id: 2, data: { boards: [] }, expect: denied }
  - { name: admins link and unlink, as: service, update: labels, id: 3, data: { boards: [1] }, expect: allowed }
