// `rebase dev` on the blog scaffold, and plain HTTP servers, that last as long as one test.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { environment, REBASE } from "./environment.js";

export async function openServer(t) {
  const project = mkdtempSync(join(tmpdir(), "rebase-sdk-"));
  let stop;
  t.after(async () => {
    await stop?.();
    rmSync(project, { recursive: true });
  });

  const env = {
    ...environment,
    REBASE_PROJECT_DIR: project,
    REBASE_MCP_ENABLED: "true",
    // Every client here comes from one address.
    REBASE_RATE_LIMIT_ADDRESS_FACTOR: "100",
  };
  execFileSync(REBASE, ["init", "--yes"], { env, cwd: project });
  const server = spawn(REBASE, ["dev", "--port", "0"], { env, cwd: project });
  await once(server, "spawn");
  const [exited, log] = [once(server, "exit"), text(server.stderr)];
  stop = () => {
    server.kill();
    return exited;
  };
  for await (const line of createInterface(server.stdout)) {
    if (!line.startsWith("Listening on ")) continue;
    return new Server(JSON.parse(readFileSync(join(project, ".rebase/state.json"), "utf8")));
  }
  throw new Error(`rebase dev failed: ${await log}`);
}

class Server {
  constructor({ baseUrl, serviceKey }) {
    this.origin = baseUrl;
    this.mcpUrl = new URL("/mcp", baseUrl);
    this.serviceKey = serviceKey;
  }

  /** The reply to a request that must succeed. With a `body` it is a POST. */
  async api(path, { body, token = this.serviceKey } = {}) {
    const response = await fetch(new URL(path, this.origin), {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    const reply = await response.text();
    assert.ok(response.ok, `${path} answered ${response.status}: ${reply}`);
    return JSON.parse(reply);
  }
}

/** Serves `handle` on a free loopback port, and returns the origin. */
export async function listen(t, handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
