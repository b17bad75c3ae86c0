import { defineCollection } from "@rebasepro/cms-types";

export default defineCollection({
  slug: "authors",
  name: "Authors",
  description: "The bylines that posts appear under.",
  properties: {
    id: { type: "number", isId: "increment" },
    name: { type: "string", validation: { required: true, max: 100 } },
    bio: { type: "string" },
    // Everybody reads an author, but only editors and admins see this field.
    email: { type: "string", email: true, access: { read: ["editor"] } },
  },
});
