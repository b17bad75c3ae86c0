import assert from "node:assert/strict";
import { test } from "node:test";
import { allFilterCases } from "./cases/filters.js";
import { allIncludeCases } from "./cases/includes.js";
import { allSortCases } from "./cases/sorts.js";
import { idOf, nameRelations, readCatalog, relationTo } from "./support/catalog.js";
import { openChinook } from "./support/chinook.js";
import { compare, countCase, filterCases, listCase } from "./support/compare.js";
import { Psql } from "./support/psql.js";
import * as sql from "./support/sql.js";

const PRIVATE_TABLES = ["customer", "invoice", "invoice_line"];

// Both have a value in every column to filter by. They share a support rep, whose row leads to both.
const CUSTOMERS = ["1", "12"];

const OWNER_POLICIES = `
  create policy own on customer using (customer_id::text = rebase.uid());
  create policy own on invoice using (customer_id::text = rebase.uid());
  create policy own on invoice_line using (invoice_id in (select invoice_id from invoice));`;

test("customers see only their own rows", async (t) => {
  const chinook = await openChinook(t);
  turnOnRowSecurity(chinook);
  const first = await signIn(chinook, CUSTOMERS[0]);
  const second = await signIn(chinook, CUSTOMERS[1]);

  for (const [user, other] of [
    [first, second],
    [second, first],
  ]) {
    await t.test(`customer ${user.uid}`, async (t) => {
      const agrees = (cases) => (t) => compare(t, user.agent, user.psql, cases);
      for (const name of PRIVATE_TABLES) {
        await t.test(`${name}: own rows`, agrees(ownRowCases(user.tables[name])));
        await t.test(`${name}: the other's rows`, (t) =>
          checkHidden(t, chinook, user, other, name),
        );
      }
      const { employee, track } = user.tables;
      await t.test(
        "public rows lead only to own rows",
        agrees(
          [employee, track].flatMap((table) => [...allIncludeCases(table), ...allSortCases(table)]),
        ),
      );
    });
  }
});

function turnOnRowSecurity({ psql, tables, setUp }) {
  const names = Object.keys(tables);
  const publicPolicies = names
    .filter((name) => !PRIVATE_TABLES.includes(name))
    .map((name) => `create policy everyone on ${name} for select using (true);`);
  const switches = names.map((name) => `alter table ${name} enable row level security;`);
  psql.run([OWNER_POLICIES, ...publicPolicies, ...switches].join("\n"));
  setUp();
}

/** A customer's agent, and a psql that is limited to their rows by plain views, not by policies. */
async function signIn(chinook, uid) {
  const schema = `customer_${uid}`;
  chinook.psql.run(`
    create schema ${schema};
    create view ${schema}.customer as select * from customer where customer_id = ${uid};
    create view ${schema}.invoice as select * from invoice where customer_id = ${uid};
    create view ${schema}.invoice_line as
      select invoice_line.* from invoice_line join invoice using (invoice_id)
      where customer_id = ${uid};`);
  const psql = new Psql(chinook.psql.url, schema);
  const agent = await chinook.connect({ uid });
  const tables = readCatalog(psql);
  await nameRelations(tables, agent);
  return { uid, agent, psql, tables };
}

const ownRowCases = (table) => [
  countCase(table, {}),
  listCase(table, {}, {}),
  ...allFilterCases(table),
  ...allSortCases(table),
  ...allIncludeCases(table),
];

async function checkHidden(t, chinook, { agent, tables }, other, collection) {
  const table = tables[collection];
  const theirs = other.psql.value(sql.rows(table));
  const [{ field }] = table.key;
  const isTheirs = ["in", theirs.map((document) => document[field])];

  const searches = [
    [table, { [field]: isTheirs }],
    ...table.relations.map(({ target }) => [
      target,
      { [`${relationTo(target, table).name}.${field}`]: isTheirs },
    ]),
  ];
  for (const [start, where] of searches) {
    // The owner finds rows this way, so finding none is the policy's doing.
    const { count } = await other.agent.data("count_documents", { collection: start.name, where });
    assert.ok(count > 0);
  }
  const findNothing = searches.flatMap(([start, where]) =>
    filterCases(start, [{ where }, "false"]),
  );
  await compare(t, agent, chinook.psql, findNothing);

  for (const data of theirs) {
    const id = idOf(table, data);
    assert.deepEqual(await other.agent.data("get_document", { collection, id }), data);
    assert.equal(
      await agent.text("get_document", { collection, id }),
      `Document ${id} not found in ${collection}`,
    );
    assert.equal(await agent.errorCode("update_document", { collection, id, data }), "NOT_FOUND");
    assert.equal(await agent.errorCode("delete_document", { collection, id }), "NOT_FOUND");
  }
  assert.deepEqual(other.psql.value(sql.rows(table)), theirs);
}
