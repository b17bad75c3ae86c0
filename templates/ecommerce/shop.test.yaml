# `rebase test` runs this on a throwaway database. `rebase test --mutate` then breaks each policy,
# and names the changes that no test notices.
users: # `anonymous` and `service` are built in.
  ann: { uid: ann }
  bo: { uid: bo }

rows: # They are inserted past the policies. What a test writes is undone.
  categories:
    - { id: 1, name: Tea }
  products:
    - { id: 1, name: Sencha, price: 8 }
  orders:
    - { id: &order 00000000-0000-4000-8000-000000000001, customerId: ann, product: 1 }

tests:
  - { name: customers read their orders, as: ann, select: orders, expect: { ids: [*order] } }
  - { name: others read none, as: bo, select: orders, expect: { ids: [] } }
  - { name: customers place orders, as: bo, insert: orders, data: { product: 1 }, expect: allowed }
  - { name: strangers place none, as: anonymous, insert: orders, data: { product: 1 }, expect: denied }
  - { name: an order is final, as: ann, update: orders, id: *order, data: { quantity: 9 }, expect: denied }
  - { name: admins move orders on, as: service, update: orders, id: *order, data: { status: paid }, expect: allowed }

  - { name: everybody reads products, as: anonymous, select: products, expect: { ids: [1] } }
  - { name: customers add no product, as: ann, insert: products, data: { name: Mine, price: 1 }, expect: denied }
  - { name: customers set no price, as: ann, update: products, id: 1, data: { price: 0 }, expect: denied }
  - { name: customers delete no product, as: ann, delete: products, id: 1, expect: denied }

  - { name: everybody reads categories, as: anonymous, select: categories, expect: { ids: [1] } }
  - { name: customers add no category, as: ann, insert: categories, data: { name: Mine }, expect: denied }
  - { name: customers rename no category, as: ann, update: categories, id: 1, data: { name: Mine }, expect: denied }
  - { name: customers delete no category, as: ann, delete: categories, id: 1, expect: denied }
