import { defineCollection } from "@rebasepro/cms-types";
import categories from "./categories.js";

const money = { type: "number", precision: 10, scale: 2 };

export default defineCollection({
  slug: "products",
  name: "Products",
  description: "What the shop sells.",
  search: { language: "english", fields: [{ path: "name", weight: "A" }, "description"] },
  properties: {
    id: { type: "number", isId: "increment" },
    name: { type: "string", validation: { required: true, max: 200 } },
    description: { type: "string" },
    price: { ...money, validation: { required: true, min: 0 } },
    // Everybody reads a product, but only admins see this field.
    cost: { ...money, access: { read: ["admin"] } },
    stock: { type: "number", defaultValue: 0, validation: { integer: true, min: 0 } },
    category: { type: "relation", relation: { kind: "belongsTo", target: () => categories } },
  },
});
