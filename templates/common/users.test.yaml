# `rebase test` runs this on a throwaway database. `anonymous` and `service` are users too.
users:
  ann: { uid: 00000000-0000-4000-8000-00000000000a }

rows:
  users:
    - { id: &ann 00000000-0000-4000-8000-00000000000a, email: ann@example.com }
    - { id: &bo 00000000-0000-4000-8000-00000000000b, email: bo@example.com }

tests:
  - { name: people read only their own account, as: ann, select: users, expect: { ids: [*ann] } }
  - { name: strangers read no account, as: anonymous, select: users, expect: { ids: [] } }
  - { name: nobody makes themselves an admin, as: ann, update: users, id: *ann, data: { roles: [admin] }, expect: denied }
  - { name: admins give out roles, as: service, update: users, id: *bo, data: { roles: [editor] }, expect: allowed }
