// Node's hooks for imports, which run on a thread of their own. The server resolves and compiles
// the project's files, as it does for its own engine. Installed packages are left to Node.

import { createRequire, type InitializeHook, type LoadHook, type ResolveHook } from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { MessagePort } from "node:worker_threads";

const OURS = new URL("../..", import.meta.url).href;
const STAND_IN = "package:";

let port: MessagePort;
const waiting = new Map<number, (reply: { value: string; error?: string }) => void>();
let nextId = 0;

export const initialize: InitializeHook<{ port: MessagePort }> = (data) => {
  port = data.port;
  port.on("message", (reply) => waiting.get(reply.id)?.(reply));
  // If the main thread is stuck, it cannot notice that the server is gone.
  const server = process.ppid;
  setInterval(() => process.ppid === server || process.kill(-process.pid, "SIGKILL"), 1000);
};

function ask(op: string, value: unknown): Promise<string> {
  const id = nextId++;
  port.postMessage({ id, op, value });
  return new Promise((resolve, reject) => {
    waiting.set(id, ({ value, error }) => {
      waiting.delete(id);
      if (error) reject(new Error(error));
      else resolve(value);
    });
  });
}

const isOwn = (url = "") =>
  url.startsWith("file:") &&
  !url.startsWith(OURS) &&
  !url.includes("/node_modules/") &&
  !url.endsWith(".cjs");

export const resolve: ResolveHook = async (specifier, context, next) => {
  if (specifier === "rebase:runtime") {
    return { url: new URL("packages.js", import.meta.url).href, shortCircuit: true };
  }
  if (!isOwn(context.parentURL)) return next(specifier, context);
  const byServer = async () => {
    const name = await ask("resolve", {
      importer: fileURLToPath(context.parentURL ?? ""),
      specifier,
    });
    const url = name.startsWith(STAND_IN)
      ? STAND_IN + encodeURIComponent(name)
      : pathToFileURL(name).href;
    return { url, importAttributes: {}, shortCircuit: true };
  };
  const byNode = async (name: string) => {
    const found = await next(name, context);
    return found.url.endsWith(".json") ? { ...found, importAttributes: { type: "json" } } : found;
  };
  if (/^(\.|\/|@rebasepro\/)/.test(specifier)) return byServer();
  try {
    return await byNode(specifier);
  } catch (missing) {
    // It may be one of the paths of tsconfig.json.
    const found = await byServer();
    if (!found.url.startsWith(STAND_IN)) return found;
    try {
      // Bundlers, and so people, leave the ending off a file in a package.
      return await byNode(
        pathToFileURL(createRequire(context.parentURL ?? "").resolve(specifier)).href,
      );
    } catch {
      throw missing;
    }
  }
};

export const load: LoadHook = async (url, context, next) => {
  const module = (source: string) => ({ format: "module" as const, source, shortCircuit: true });
  if (isOwn(url)) {
    const code = await ask("code", fileURLToPath(url));
    const isCommonJs = url.endsWith(".js") && !/^(import|export)\b/m.test(code);
    return isCommonJs ? next(url, context) : module(code);
  }
  if (!url.startsWith(STAND_IN)) return next(url, context);
  const code = await ask("code", decodeURIComponent(url.slice(STAND_IN.length)));
  return module(`${code} export * from "rebase:runtime";`);
};
