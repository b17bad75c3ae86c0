import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CURRENT_PROTOCOL, connectCurrentSdk, connectOlderSdk } from "./support/agent.js";
import { openChinook } from "./support/chinook.js";
import { compare, countCase, listCase } from "./support/compare.js";

const SDKS = { "SDK 2.x": connectCurrentSdk, "SDK 1.x": connectOlderSdk };

const DOCUMENT_TOOLS = [
  "list_collections",
  "describe_collection",
  "list_documents",
  "count_documents",
  "get_document",
  "create_document",
  "update_document",
  "delete_document",
];

/** Well under the statement timeout, which would otherwise pass for a cancellation. */
const PATIENCE_MS = 5000;

test("the protocol", async (t) => {
  const { admin, connect, psql, setUp, tables } = await openChinook(t);
  psql.run(`
    alter table genre enable row level security;
    create policy slow on genre using (pg_sleep(60) is not null);
    alter table artist enable row level security;
    create policy everyone on artist using (true);`);
  setUp();

  await t.test(`SDK 2.x speaks ${CURRENT_PROTOCOL}`, () => {
    assert.equal(admin.client.getNegotiatedProtocolVersion(), CURRENT_PROTOCOL);
  });

  for (const [name, sdk] of Object.entries(SDKS)) {
    const agent = await connect({ sdk, uid: "listener" });
    const checkCalls = (t) =>
      compare(t, agent, psql, [listCase(tables.artist, {}, {}), countCase(tables.artist, {})]);

    await t.test(`${name} connects, lists tools and calls them`, async (t) => {
      assert.equal(agent.client.getServerVersion().name, "rebase-mcp-server");
      const offered = (await agent.client.listTools()).tools.map((tool) => tool.name);
      assert.deepEqual(
        DOCUMENT_TOOLS.filter((tool) => !offered.includes(tool)),
        [],
      );
      await checkCalls(t);
      const misspelt = { collection: "artists" };
      assert.equal(await agent.errorCode("list_documents", misspelt), "UNKNOWN_COLLECTION");
    });

    await t.test(`${name} stops a query by aborting its call, and carries on`, async (t) => {
      const controller = new AbortController();
      const { signal } = controller;
      const call = agent.text("list_documents", { collection: "genre" }, { signal });
      const rejected = assert.rejects(call, /no longer needed/);
      await waitForSleepingQueries(psql, 1);
      controller.abort("no longer needed");
      await rejected;
      await waitForSleepingQueries(psql, 0);
      await checkCalls(t);
    });
  }
});

async function waitForSleepingQueries(psql, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  const sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
  while (psql.value(sleeping) !== expected) {
    assert.ok(Date.now() < deadline, `pg_stat_activity never showed ${expected} sleeping queries.`);
    await sleep(20);
  }
}
