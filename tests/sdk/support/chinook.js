// A Postgres server with Chinook in it, that lasts as long as one test.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { connectCurrentSdk } from "./agent.js";
import { nameRelations, readCatalog } from "./catalog.js";
import { environment, REBASE, REBASE_MCP } from "./environment.js";
import { Psql } from "./psql.js";

export async function openChinook(t) {
  const cleanups = [];
  t.after(async () => {
    for (const cleanup of cleanups.toReversed()) await cleanup();
  });

  const project = mkdtempSync(join(tmpdir(), "rebase-sdk-"));
  cleanups.push(() => rmSync(project, { recursive: true }));

  const env = { ...environment, REBASE_PROJECT_DIR: project };
  const url = loadChinook(await startPostgres({ env, cwd: project }, cleanups));
  const launch = { env: { ...env, DATABASE_URL: url }, cwd: project };

  const rebase = (...words) => execFileSync(REBASE, words, { ...launch, encoding: "utf8" });

  /** Prepares the database. It must run again whenever row-level security is turned on. */
  const setUp = () => rebase("db", "setup");

  /** Connects as the user `uid`, or else as the service identity. */
  async function connect({ uid, sdk = connectCurrentSdk } = {}) {
    const agent = await sdk({ ...launch, command: REBASE_MCP, args: uid ? ["--as", uid] : [] });
    cleanups.push(() => agent.client.close());
    return agent;
  }

  setUp();
  const psql = new Psql(url);
  const tables = readCatalog(psql);
  const admin = await connect();
  await nameRelations(tables, admin);
  return { psql, tables, admin, connect, setUp, project, rebase };
}

async function startPostgres(launch, cleanups) {
  const server = spawn(REBASE, ["db", "start"], launch);
  await once(server, "spawn");
  const [exited, notices] = [once(server, "exit"), text(server.stderr)];
  cleanups.push(() => {
    server.kill();
    return exited;
  });
  for await (const url of createInterface(server.stdout)) return url;
  throw new Error(`rebase db start failed: ${await notices}`);
}

function loadChinook(serverUrl) {
  const script = gunzipSync(readFileSync(new URL("../chinook.sql.gz", import.meta.url)));
  new Psql(serverUrl).run(`${script}\nanalyze;`);
  const url = new URL(serverUrl);
  url.pathname = "/chinook";
  return url.href;
}
