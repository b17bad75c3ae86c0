import assert from "node:assert/strict";
import { test } from "node:test";
import { allFilterCases } from "./cases/filters.js";
import { allIncludeCases, pathCase } from "./cases/includes.js";
import { allSortCases, columnSorts } from "./cases/sorts.js";
import { fieldsOf, idOf, relationTo, signature } from "./support/catalog.js";
import { openChinook } from "./support/chinook.js";
import { compare, countCase, MAX_LIMIT } from "./support/compare.js";
import { readByCursor, readByOffset } from "./support/pages.js";
import * as sql from "./support/sql.js";

test("reads agree with psql", async (t) => {
  const chinook = await openChinook(t);
  const { admin, psql, tables } = chinook;
  const agrees = (cases) => (t) => compare(t, admin, psql, cases);

  await t.test("all 11 tables are collections", async () => {
    const { collections } = await admin.data("list_collections", {});
    assert.deepEqual(
      collections.map(({ name }) => name),
      Object.keys(tables),
    );
    assert.equal(collections.length, 11);
  });

  for (const table of Object.values(tables)) {
    await t.test(table.name, async (t) => {
      await t.test("description", () => checkDescription(chinook, table));
      await t.test("count and get", agrees([countCase(table, {}), ...getCases(psql, table)]));
      await t.test("every row, page by page", (t) => checkPaging(t, chinook, table));
      await t.test("filters", agrees(allFilterCases(table)));
      await t.test("sorts", agrees(allSortCases(table)));
      await t.test("includes", agrees(allIncludeCases(table)));
    });
  }

  const { artist, album, track, playlist, invoice_line, invoice, customer, employee } = tables;
  const route = (...stops) =>
    pathCase(
      stops[0],
      stops.slice(1).map((stop, index) => relationTo(stops[index], stop)),
    );
  await t.test(
    "includes three deep",
    agrees([
      route(artist, album, track, playlist),
      route(invoice_line, invoice, customer, employee),
    ]),
  );
});

async function checkDescription({ admin }, table) {
  const { key, row, relations } = await admin.data("describe_collection", {
    collection: table.name,
  });
  assert.deepEqual(key, fieldsOf(table.key));
  assert.deepEqual(
    Object.entries(row.properties).map(([field, { nullable = false }]) => [field, nullable]),
    table.columns.map(({ field, isNullable }) => [field, isNullable]),
  );
  assert.deepEqual(
    relations.map(({ kind, target }) => signature(kind, target)).sort(),
    table.relations.map(({ kind, target }) => signature(kind, target.name)).sort(),
  );
}

function getCases(psql, table) {
  return psql.value(sql.rows(table, { limit: 5 })).map((document) => ({
    tool: "get_document",
    args: { collection: table.name, id: idOf(table, document) },
    expected: sql.stored(table, document),
    pick: (reply) => reply,
  }));
}

async function checkPaging(t, { admin, psql }, table) {
  const [total, everyRow] = psql.values([sql.count(table), sql.rows(table)]);
  // Several pages even for a small table, so that some end among ties and among NULLs.
  const args = { collection: table.name, limit: Math.min(Math.ceil(total / 5), MAX_LIMIT) };
  assert.deepEqual(await readByCursor(admin, args), everyRow);
  assert.deepEqual(await readByOffset(admin, args), everyRow);

  for (const column of table.columns) {
    const columns = [...table.key, column];
    const sorts = columnSorts(column);
    const answers = psql.values(
      sorts.map(([, order]) => sql.rows(table, { select: sql.row(columns), sorts: [order] })),
    );
    for (const [index, [orderBy]] of sorts.entries()) {
      const actual = await readByCursor(admin, { ...args, orderBy, fields: [column.field] });
      assert.deepEqual(actual, answers[index], `The pages of ${orderBy} disagree with psql.`);
    }
  }
  t.diagnostic(`${2 + table.columns.flatMap(columnSorts).length} comparisons`);
}
