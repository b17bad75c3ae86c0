# `rebase test` runs this on a throwaway database. `rebase test --mutate` then breaks each policy,
# and names the changes that no test notices.
users: # `anonymous` and `service` are built in.
  ann: { uid: ann }
  bo: { uid: bo, roles: [editor] }

rows: # They are inserted past the policies. What a test writes is undone.
  authors:
    - { id: 1, name: The editors }
  tags:
    - { id: 1, name: news }
  posts:
    - { id: 1, ownerId: ann, title: A draft }
    - { id: 2, ownerId: ann, title: An article, status: published }
    - { id: 3, ownerId: bo, title: Another draft }

tests:
  - { name: people read their own drafts and no others, as: ann, select: posts, expect: { ids: [1, 2] } }
  - { name: everybody reads what is published, as: anonymous, select: posts, expect: { ids: [2] } }
  - { name: people write posts, as: bo, insert: posts, data: { title: New, tags: [1] }, expect: allowed }
  - { name: strangers write none, as: anonymous, insert: posts, data: { title: Spam }, expect: denied }
  - { name: owners edit their posts, as: ann, update: posts, id: 1, data: { title: Better }, expect: allowed }
  - { name: others cannot edit an article, as: bo, update: posts, id: 2, data: { title: Mine }, expect: denied }
  - { name: others cannot find a draft, as: bo, delete: posts, id: 1, expect: hidden }
  - { name: owners delete their posts, as: ann, delete: posts, id: 2, expect: allowed }

  - { name: everybody reads authors, as: anonymous, select: authors, expect: { ids: [1] } }
  - { name: users add no author, as: ann, insert: authors, data: { name: Me }, expect: denied }
  - { name: users rename no author, as: ann, update: authors, id: 1, data: { name: Me }, expect: denied }
  - { name: users delete no author, as: ann, delete: authors, id: 1, expect: denied }

  - { name: everybody reads tags, as: anonymous, select: tags, expect: { ids: [1] } }
  - { name: users add no tag, as: ann, insert: tags, data: { name: mine }, expect: denied }
  - { name: users rename no tag, as: ann, update: tags, id: 1, data: { name: mine }, expect: denied }
  - { name: users delete no tag, as: ann, delete: tags, id: 1, expect: denied }
  - { name: admins add tags, as: service, insert: tags, data: { name: sport }, expect: allowed }
