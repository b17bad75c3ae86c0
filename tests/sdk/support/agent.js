// An official SDK client, connected to its own rebase-mcp process or over a given transport.

import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const CLIENT_INFO = { name: "rebase-mcp-sdk-tests", version: "1.0.0" };

export const CURRENT_PROTOCOL = "2026-07-28";

export const connectCurrentSdk = (server) => currentSdkOver(new StdioClientTransport(server));

// The older SDK is loaded on demand, since most test files would pay for it and never use it.
export async function connectOlderSdk(server) {
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  return olderSdkOver(new StdioClientTransport(server));
}

export async function currentSdkOver(transport) {
  const client = new Client(CLIENT_INFO, {
    versionNegotiation: { mode: { pin: CURRENT_PROTOCOL } },
  });
  await client.connect(transport);
  return new Agent(client, (call, options) => client.callTool(call, options));
}

export async function olderSdkOver(transport) {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const client = new Client(CLIENT_INFO);
  await client.connect(transport);
  return new Agent(client, (call, options) => client.callTool(call, undefined, options));
}

class Agent {
  #callTool;

  constructor(client, callTool) {
    this.client = client;
    this.#callTool = callTool;
  }

  /** The text of a call that must succeed. */
  async text(tool, args, options) {
    const { content, isError } = await this.#callTool({ name: tool, arguments: args }, options);
    assert.ok(!isError, `${tool} ${JSON.stringify(args)}\n${content[0].text}`);
    return content[0].text;
  }

  /** The JSON inside the untrusted-data envelope of a call that must succeed. */
  async data(tool, args) {
    const text = await this.text(tool, args);
    const [, opening, json, ...rest] = text.split("\n");
    const id = opening?.match(`^<<<UNTRUSTED_DATA source="${tool}" id="(.+)">>>$`)?.[1];
    assert.ok(id, `${tool} ${JSON.stringify(args)} has no envelope:\n${text}`);
    assert.deepEqual(rest, [`<<<END_UNTRUSTED_DATA id="${id}">>>`]);
    return JSON.parse(json);
  }

  /** The error code of a call that must fail. */
  async errorCode(tool, args) {
    const { content, isError } = await this.#callTool({ name: tool, arguments: args });
    assert.ok(isError, `${tool} ${JSON.stringify(args)} succeeded:\n${content[0].text}`);
    return content[0].text.match(/\(code: (\w+)\)$/)?.[1];
  }
}
