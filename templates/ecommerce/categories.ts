import { defineCollection } from "@rebasepro/cms-types";

export default defineCollection({
  slug: "categories",
  name: "Categories",
  properties: {
    id: { type: "number", isId: "increment" },
    name: { type: "string", validation: { required: true, unique: true, max: 60 } },
  },
});
