import { defineCollection } from "@rebasepro/cms-types";
import { policy } from "@rebasepro/types";
import authors from "./authors.js";
import tags from "./tags.js";

export default defineCollection({
  slug: "posts",
  name: "Posts",
  description: "Articles. A draft is seen only by whoever wrote it.",
  softDelete: true,
  search: { language: "english", fields: [{ path: "title", weight: "A" }, "content"] },
  properties: {
    id: { type: "number", isId: "increment" },
    title: { type: "string", validation: { required: true, max: 200 } },
    content: { type: "string" },
    status: {
      type: "string",
      enum: ["draft", "review", "published"],
      defaultValue: "draft",
      validation: { required: true },
    },
    author: { type: "relation", relation: { kind: "belongsTo", target: () => authors } },
    tags: { type: "relation", relation: { kind: "manyToMany", target: () => tags } },
    ownerId: { type: "string", autoValue: "user_on_create" },
    createdAt: { type: "date", autoValue: "on_create" },
    updatedAt: { type: "date", autoValue: "on_update" },
    deletedAt: { type: "date" },
  },
  indexes: [{ on: ["ownerId"], reason: "A person's own posts." }],
  securityRules: [
    { name: "posts_own", ownerField: "ownerId" },
    {
      name: "posts_published",
      operation: "select",
      condition: policy.and(
        policy.compare(policy.field("status"), "eq", policy.literal("published")),
        policy.compare(policy.field("deletedAt"), "eq", policy.literal(null)),
      ),
    },
  ],
});
