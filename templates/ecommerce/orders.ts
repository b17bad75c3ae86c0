import { defineCollection } from "@rebasepro/cms-types";
import products from "./products.js";

export default defineCollection({
  slug: "orders",
  name: "Orders",
  description: "Customers place and read their own. Admins move them on.",
  properties: {
    id: { type: "string", isId: "uuid" },
    customerId: { type: "string", autoValue: "user_on_create", validation: { required: true } },
    product: {
      type: "relation",
      relation: { kind: "belongsTo", target: () => products },
      validation: { required: true },
    },
    quantity: { type: "number", defaultValue: 1, validation: { integer: true, positive: true } },
    status: {
      type: "string",
      enum: ["placed", "paid", "shipped", "cancelled"],
      defaultValue: "placed",
      access: { write: ["admin"] },
    },
    createdAt: { type: "date", autoValue: "on_create", access: { write: [] } },
  },
  indexes: [{ on: ["customerId"], reason: "A customer's own orders." }],
  securityRules: [
    { name: "orders_own", operations: ["select", "insert"], ownerField: "customerId" },
  ],
});
