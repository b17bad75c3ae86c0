// An MCP app that knows only the URL of /mcp. The SDK does all of OAuth but the person's part.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import * as current from "@modelcontextprotocol/client";
import * as olderAuth from "@modelcontextprotocol/sdk/client/auth.js";
import * as older from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { currentSdkOver, olderSdkOver } from "./agent.js";
import { listen } from "./server.js";

export const CURRENT_SDK = {
  Transport: current.StreamableHTTPClientTransport,
  Unauthorized: current.UnauthorizedError,
  connectOver: currentSdkOver,
  // Given the whole answer, it checks the issuer too.
  finish: (transport, answer) => transport.finishAuth(answer),
};

export const OLDER_SDK = {
  Transport: older.StreamableHTTPClientTransport,
  Unauthorized: olderAuth.UnauthorizedError,
  connectOver: olderSdkOver,
  finish: (transport, answer) => transport.finishAuth(answer.get("code")),
};

/** An app that was refused, has registered itself, and has an `authorizationUrl` for its person. */
export async function startApp(t, server, { sdk = CURRENT_SDK, ...metadata } = {}) {
  const home = await listen(t, (_, response) => response.end("Back in the app."));
  const app = new App(t, server, sdk, {
    client_name: "Notebook",
    redirect_uris: [`${home}/callback`],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
    ...metadata,
  });
  await assert.rejects(app.connect(), sdk.Unauthorized);
  return app;
}

class App {
  /** Each of the SDK's requests, as "METHOD /path STATUS". */
  requests = [];
  /** What the SDK has asked the app to keep. */
  kept = { state: randomUUID() };

  #t;
  #sdk;
  #newTransport;
  #transport;

  constructor(t, server, sdk, metadata) {
    [this.#t, this.#sdk, this.redirectUrl] = [t, sdk, metadata.redirect_uris[0]];
    const recording = async (url, init) => {
      const response = await fetch(url, init);
      this.requests.push(`${init?.method ?? "GET"} ${new URL(url).pathname} ${response.status}`);
      return response;
    };
    const options = { authProvider: provider(metadata, this.kept), fetch: recording };
    this.#newTransport = () => new sdk.Transport(server.mcpUrl, options);
  }

  get authorizationUrl() {
    return this.kept.authorizationUrl.href;
  }

  async connect() {
    this.#transport = this.#newTransport();
    const agent = await this.#sdk.connectOver(this.#transport);
    this.#t.after(() => agent.client.close());
    return agent;
  }

  /** The parameters with which the server sent `page` back to the app. */
  async answerIn(page) {
    await page.waitForURL(`${this.redirectUrl}?*`);
    const answer = new URL(page.url()).searchParams;
    assert.equal(answer.get("state"), this.kept.state);
    return answer;
  }

  /** Exchanges the code that `page` came back with, and connects. */
  async finish(page) {
    await this.#sdk.finish(this.#transport, await this.answerIn(page));
    return this.connect();
  }
}

/** The SDKs' `OAuthClientProvider`. */
function provider(clientMetadata, kept) {
  const keep = (name) => (value) => {
    kept[name] = value;
  };
  return {
    clientMetadata,
    redirectUrl: clientMetadata.redirect_uris[0],
    state: () => kept.state,
    clientInformation: () => kept.client,
    saveClientInformation: keep("client"),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: keep("discovery"),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep("verifier"),
    tokens: () => kept.tokens,
    saveTokens: keep("tokens"),
    invalidateCredentials: () => keep("tokens")(undefined),
    redirectToAuthorization: keep("authorizationUrl"),
  };
}
