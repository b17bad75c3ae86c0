# The collection's own rule lets anybody write, so each refusal here is the built-in restriction's.
users:
  ann: {}

rows:
  accounts: [{ id: ann }, { id: bo }]

tests:
  - { name: users read their own account, as: ann, select: accounts, expect: { ids: [ann] } }
  - { name: strangers read none, as: anonymous, select: accounts, expect: { ids: [] } }
  - { name: users create none, as: ann, insert: accounts, data: { id: cy }, expect: denied }
  - { name: users do not edit their own, as: ann, update: accounts, id: ann, data: { name: A }, expect: denied }
  - { name: users do not delete their own, as: ann, delete: accounts, id: ann, expect: denied }
  - { name: admins create one, as: service, insert: accounts, data: { id: cy }, expect: allowed }
  - { name: admins edit one, as: service, update: accounts, id: bo, data: { name: B }, expect: allowed }
  - { name: admins delete one, as: service, delete: accounts, id: bo, expect: allowed }
