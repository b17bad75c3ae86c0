import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const directory =
  process.env.REBASE_BIN_DIR ?? fileURLToPath(new URL("../../../target/debug", import.meta.url));

export const REBASE = resolve(directory, "rebase");
export const REBASE_MCP = resolve(directory, "rebase-mcp");

// Loading Chinook drops a database, so no setting may lead a child process to a real server.
// REBASE_PG_* only says where Postgres's programs are.
const LEADS_ELSEWHERE = /^(DATABASE_URL$|PG|REBASE_(?!PG_))/;
// Nor may a test's HTTP server send real mail, or take another server's settings.
const SHAPES_A_SERVER = /^(SMTP|FRONTEND|JWT|MFA|AUTH|ALLOW|DISABLE_SELF|CORS|APP)_/;

export const environment = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !LEADS_ELSEWHERE.test(name) && !SHAPES_A_SERVER.test(name),
  ),
);

/** A test's `skip` option, for a program that may be missing. Under CI, none may be. */
export function skipWithout(program, reason) {
  if (!program && process.env.CI) throw new Error(reason);
  return !program && reason;
}
