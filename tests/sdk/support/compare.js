// A case is one question, put twice: as a tool call (`tool`, `args`) and as SQL (`expected`).
// `pick` takes from the reply the part that the SQL describes.

import assert from "node:assert/strict";
import { fieldsOf } from "./catalog.js";
import * as sql from "./sql.js";

export const MAX_LIMIT = 1000;

export async function compare(t, agent, psql, cases) {
  assert.ok(cases.length > 0, "There is nothing to compare.");
  const answers = psql.values(cases.map(({ expected }) => expected));
  for (const [index, { tool, args, expected, pick }] of cases.entries()) {
    const actual = pick(await agent.data(tool, args));
    try {
      assert.deepEqual(actual, answers[index]);
    } catch (cause) {
      throw new Error(`${tool} ${JSON.stringify(args)}\ndisagrees with ${expected}`, { cause });
    }
  }
  t.diagnostic(`${cases.length} comparisons`);
}

/** The first page and the total. `query` is as in `sql.rows`. */
export function listCase(table, args, query) {
  const { limit = MAX_LIMIT } = args;
  return {
    tool: "list_documents",
    args: { collection: table.name, ...args, limit },
    expected: sql.object({
      data: sql.rows(table, { ...query, limit }),
      total: sql.count(table, query.where),
    }),
    pick: ({ data, meta }) => ({ data, total: meta.total }),
  };
}

/** Which rows match, and in what order. Keys say that much, and are quick to send. */
export const keysCase = (table, args, query) =>
  listCase(
    table,
    { ...args, fields: fieldsOf(table.key) },
    { ...query, select: sql.row(table.key) },
  );

export const countCase = (table, args, where) => ({
  tool: "count_documents",
  args: { collection: table.name, ...args },
  expected: sql.count(table, where),
  pick: ({ count }) => count,
});

/** A filter, through both of the tools that take one. */
export const filterCases = (table, [args, where]) => [
  keysCase(table, args, { where }),
  countCase(table, args, where),
];
