// What the commands write: it passes tsc, and on Chinook it describes the database exactly.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import {
  createTableRelationsHelpers,
  extractTablesRelationalConfig,
  normalizeRelation,
} from "drizzle-orm";
import { openChinook } from "./support/chinook.js";
import { environment, REBASE } from "./support/environment.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

const USAGE = `
import { myThings } from "./backend/src/schema.generated.js";
import { collectionsDictionary, type Database } from "./generated/sdk/database.types.js";

type Things = Database["myThings"];
export const slug: "my-things" = collectionsDictionary.myThings;
export const created: Things["Insert"] = { title: "a", state: "new", parent: { id: 1 }, labels: ["k"] };
export const zip = (row: Things["Row"]): string | undefined => row.parent?.address?.zip;
export const inserted: typeof myThings.$inferInsert = { title: "a", words: ["b"] };
// @ts-expect-error
export const untitled: Things["Insert"] = {};
// @ts-expect-error
export const misspelled: Things["Update"] = { state: "old" };
// @ts-expect-error
export const secret = (row: Things["Row"]) => row.secret;
// @ts-expect-error
export const mistyped: typeof myThings.$inferInsert = { title: 1 };
`;

/** Compiles both generated files and `others`, and has Drizzle resolve every relation. */
async function compile(project, others = []) {
  symlinkSync(here("node_modules"), join(project, "node_modules"));
  writeFileSync(join(project, "package.json"), '{"type": "module"}');
  const files = ["backend/src/schema.generated.ts", "generated/sdk/database.types.ts", ...others];
  const flags = "--strict --skipLibCheck --target es2022 --module nodenext".split(" ");
  const tsc = spawnSync(here("node_modules/.bin/tsc"), [...flags, ...files], {
    cwd: project,
    encoding: "utf8",
  });
  assert.equal(tsc.status, 0, tsc.stdout);

  const schema = await import(pathToFileURL(join(project, "backend/src/schema.generated.js")));
  const { tables, tableNamesMap } = extractTablesRelationalConfig(
    { ...schema.tables, ...schema.relations },
    createTableRelationsHelpers,
  );
  const relations = Object.values(tables).flatMap((table) => Object.values(table.relations));
  return relations.map((relation) => normalizeRelation(tables, tableNamesMap, relation)).length;
}

test("the schema and the types of every kind of property pass tsc", async (t) => {
  const project = mkdtempSync(join(tmpdir(), "rebase-sdk-"));
  t.after(() => rmSync(project, { recursive: true }));
  for (const command of [["schema", "generate"], ["generate-sdk"]]) {
    execFileSync(REBASE, [...command, "-c", here("fixtures/every-kind.js")], {
      env: environment,
      cwd: project,
    });
  }
  writeFileSync(join(project, "usage.ts"), USAGE);
  assert.equal(await compile(project, ["usage.ts"]), 7);
});

test("Chinook, introspected and pushed, gains row-level security and nothing else", async (t) => {
  const { psql, tables, admin, project, rebase } = await openChinook(t);
  const dump = () => {
    const script = execFileSync("pg_dump", ["--schema=public", "--no-privileges", psql.url], {
      env: environment,
      encoding: "utf8",
      maxBuffer: 1 << 26,
    });
    return script.split("\n").filter((line) => !/^(--|\\(un)?restrict|$)/.test(line));
  };
  const everything = () =>
    Promise.all(
      Object.values(tables).map(({ name }) =>
        admin.data("list_documents", {
          collection: name,
          limit: 3,
          include: { "*": { limit: 2 } },
        }),
      ),
    );
  const [before, served] = [dump(), await everything()];

  rebase("schema", "introspect");
  rebase("db", "push");
  const isSecurity = (line) =>
    /^CREATE POLICY \w+_default_admin_|ENABLE ROW LEVEL SECURITY;$/.test(line);
  assert.deepEqual(
    dump().filter((line) => !isSecurity(line)),
    before,
  );
  assert.equal(dump().filter(isSecurity).length, 11 * 5);
  assert.match(rebase("db", "push"), /^Nothing to do/);
  assert.deepEqual(await everything(), served);

  rebase("schema", "generate");
  rebase("generate-sdk");
  assert.ok((await compile(project)) >= 22);
  assert.doesNotMatch(rebase("doctor"), /ERROR|warning|skipped/);
});
