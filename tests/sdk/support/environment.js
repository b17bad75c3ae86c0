import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const directory =
  process.env.REBASE_BIN_DIR ?? fileURLToPath(new URL("../../../target/debug", import.meta.url));

export const REBASE = resolve(directory, "rebase");
export const REBASE_MCP = resolve(directory, "rebase-mcp");

// Loading Chinook drops a database, so no setting may lead a child process to a real server.
// REBASE_PG_* only says where Postgres's programs are.
const LEADS_ELSEWHERE = /^(DATABASE_URL$|PG|REBASE_(?!PG_))/;

export const environment = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !LEADS_ELSEWHERE.test(name)),
);
