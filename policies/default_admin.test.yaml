# This directory is a project too. To run its suites: `just test-policies`.
users:
  ann: { roles: [editor] }
  root: { roles: [editor, admin] }

rows:
  plain: [{ id: 1 }]
  closed: [{ id: 1 }]

tests:
  - { name: admins read, as: root, select: plain, expect: { ids: [1] } }
  - { name: admins insert, as: root, insert: plain, data: { id: 2 }, expect: allowed }
  - { name: admins update, as: root, update: plain, id: 1, data: { text: new }, expect: allowed }
  - { name: the service identity is an admin, as: service, delete: plain, id: 1, expect: allowed }
  - { name: others read nothing, as: ann, select: plain, expect: { ids: [] } }
  - { name: others insert nothing, as: ann, insert: plain, data: { id: 2 }, expect: denied }
  - { name: others update nothing, as: ann, update: plain, id: 1, data: { text: new }, expect: hidden }
  - { name: strangers delete nothing, as: anonymous, delete: plain, id: 1, expect: hidden }
  - { name: without them an admin reads nothing, as: service, select: closed, id: 1, expect: hidden }
  - { name: without them an admin writes nothing, as: service, insert: closed, data: { id: 2 }, expect: denied }
