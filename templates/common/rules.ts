// For each collection that has no `securityRules` of its own: everybody reads, and admins write.
export const defaultSecurityRules = [
  { operation: "select", access: "public" },
  { operations: ["insert", "update", "delete"], roles: ["admin"] },
];
