users:
  ann: { claims: { org: north } }
  cy: {}
  auditor: { roles: [auditor] }

rows:
  docs: [{ id: 1, org: north }, { id: 2, org: south }]

tests:
  - { name: callers read their tenant's rows, as: ann, select: docs, expect: { ids: [1] } }
  - { name: a caller with no tenant reads none, as: cy, select: docs, expect: { ids: [] } }
  - { name: a bypass role reads all, as: auditor, select: docs, expect: { ids: [1, 2] } }
  - { name: admins need that role too, as: service, select: docs, expect: { ids: [] } }
  - { name: a new row gets the caller's tenant, as: ann, insert: docs, data: { id: 3 }, expect: allowed }
  - { name: a new row cannot name another, as: ann, insert: docs, data: { id: 3, org: south }, expect: denied }
  - { name: a row cannot move, as: ann, update: docs, id: 1, data: { org: south }, expect: denied }
  - { name: another tenant's row is out of reach, as: ann, delete: docs, id: 2, expect: hidden }
