import assert from "node:assert/strict";
import { test } from "node:test";
import { idOf } from "./support/catalog.js";
import { openChinook } from "./support/chinook.js";
import { MAX_LIMIT } from "./support/compare.js";
import { readByCursor } from "./support/pages.js";
import * as sql from "./support/sql.js";

/** A large table gives an even spread of about this many rows, and a small one all it has. */
const ROWS_WRITTEN_BACK = 300;

/** Short enough for the narrowest column. */
const AWKWARD_TEXT = `'"\\%é\n🎵 `;

test("writes agree with psql", async (t) => {
  const chinook = await openChinook(t);
  for (const table of Object.values(chinook.tables)) {
    await t.test(table.name, async (t) => {
      await t.test("rows sent back change nothing", (t) => checkWriteBack(t, chinook, table));
      await t.test("create, update and delete", () => checkLifeOfARow(chinook, table));
    });
  }
});

const dump = (psql, table) =>
  psql.run(`copy (select * from ${table.name} t order by ${sql.byKey(table, "asc")}) to stdout`);

async function checkWriteBack(t, { admin, psql }, table) {
  const collection = table.name;
  const before = dump(psql, table);
  const lastWriter = psql.value(`select max(xmin::text::bigint) from ${table.name}`);

  const documents = await readByCursor(admin, { collection, limit: MAX_LIMIT });
  const stride = Math.max(1, Math.floor(documents.length / ROWS_WRITTEN_BACK));
  const chosen = documents.filter((_, index) => index % stride === 0);
  for (const data of chosen) {
    const id = idOf(table, data);
    assert.deepEqual(await admin.data("update_document", { collection, id, data }), data);
  }

  assert.equal(dump(psql, table), before);
  // A server that wrote nothing would pass too, so look for new versions of the rows.
  if (table.columns.length > table.key.length) {
    assert.equal(psql.value(sql.count(table, `xmin::text::bigint > ${lastWriter}`)), chosen.length);
  }
  t.diagnostic(`${chosen.length} rows written back`);
}

async function checkLifeOfARow({ admin, psql }, table) {
  const collection = table.name;
  const before = dump(psql, table);
  const data = {
    ...valuesFor(table.columns, ({ sample }) => sample.low),
    ...unusedKey(psql, table),
  };
  const id = idOf(table, data);
  const stored = () => psql.value(sql.stored(table, data));

  assert.deepEqual(await admin.data("create_document", { collection, data }), data);
  assert.deepEqual(stored(), data);
  assert.equal(await admin.errorCode("create_document", { collection, data }), "PG_23505");

  let expected = data;
  for (const change of changesFor(table)) {
    expected = { ...expected, ...change };
    assert.deepEqual(
      await admin.data("update_document", { collection, id, data: change }),
      expected,
    );
    assert.deepEqual(stored(), expected);
  }

  await admin.text("delete_document", { collection, id });
  assert.equal(dump(psql, table), before);
  assert.equal(await admin.errorCode("delete_document", { collection, id }), "NOT_FOUND");
}

const valuesFor = (columns, value) =>
  Object.fromEntries(columns.map((column) => [column.field, value(column)]));

function changesFor(table) {
  const columns = table.columns.filter(({ isKey }) => !isKey);
  return [
    valuesFor(columns, ({ sample }) => sample.high),
    valuesFor(
      columns.filter(({ kind }) => kind === "text"),
      () => AWKWARD_TEXT,
    ),
    valuesFor(
      columns.filter(({ isNullable }) => isNullable),
      () => null,
    ),
  ].filter((change) => Object.keys(change).length > 0);
}

function unusedKey(psql, table) {
  const [first, second] = table.key;
  if (!second) {
    return { [first.field]: psql.value(`select max(${first.name}) + 1 from ${table.name}`) };
  }
  // A junction's key must point at rows that exist, and are not yet linked.
  return psql.value(`
    select ${sql.row(table.key)} from (
      select ${first.name}, ${second.name} from ${first.references}, ${second.references}
      except select ${first.name}, ${second.name} from ${table.name}
    ) t order by ${sql.byKey(table, "asc")} limit 1`);
}
