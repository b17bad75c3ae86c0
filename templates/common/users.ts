import { defineCollection } from "@rebasepro/cms-types";

export default defineCollection({
  slug: "users",
  name: "Users",
  description: "The people who have an account.",
  schema: "rebase",
  auth: true,
  properties: {
    id: { type: "string", isId: "uuid" },
    email: { type: "string", email: true, validation: { required: true, unique: true } },
    displayName: { type: "string" },
    photoURL: { type: "string", url: true },
    roles: { type: "array", of: { type: "string" }, defaultValue: [] },
    passwordHash: { type: "string", excludeFromApi: true },
    createdAt: { type: "date", autoValue: "on_create" },
    updatedAt: { type: "date", autoValue: "on_update" },
  },
  // The built-in policies are enough: people read their own account, and admins manage all.
  securityRules: [],
});
