// Functions: Hono apps, and what their handlers can ask about a request.

import { createRequire } from "node:module";
import type { Context, Hono, MiddlewareHandler } from "hono";
import { type Job, type Plain, running, type User } from "./channel.js";
import { driverOf, rebase } from "./client.js";
import { exportsOf } from "./jobs.js";

type Call = {
  file: string;
  base: string;
  method: string;
  url: string;
  headers: [string, string][];
  body: string;
  variables: Plain;
};

const MAX_BODY_BYTES = 16 << 20;

/** The project's own copy. */
let App: typeof Hono | undefined;
const mounted = new Map<string, Promise<Hono>>();
const variablesOf = new WeakMap<Job, Plain>();

export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    readonly details?: unknown,
  ) {
    super(message);
  }
}

export function defineFunction(build: (app: Hono, context: Plain) => Hono | undefined): Hono {
  if (!App) throw new Error("defineFunction needs Hono. Run `npm install hono` in the project.");
  const app = new App();
  const built = build(app, { rebase });
  return isApp(built) ? built : app;
}

const isApp = (value: unknown): value is Hono => Array.isArray((value as Hono | undefined)?.routes);

export async function appIn(file: string): Promise<Hono> {
  try {
    App ??= createRequire(file)("hono").Hono;
  } catch {
    // defineFunction says so, if it is used.
  }
  const exported = (await exportsOf(file)).default;
  const app = typeof exported === "function" ? await exported() : exported;
  if (!isApp(app))
    throw new Error("It must export a Hono app by default, or a function that makes one.");
  return app;
}

function refusal(
  c: Context,
  {
    status,
    code,
    message,
    details,
  }: { status: number; code: string; message: string; details?: unknown },
): Response {
  return Response.json(
    { error: { message, code, details, requestId: getRequestId(c) } },
    { status },
  );
}

async function mount({ file, base }: Call): Promise<Hono> {
  const app = await appIn(file);
  const outer = new (app.constructor as typeof Hono)({ strict: false });
  outer.use(async (c, next) => {
    const job = running.getStore() as Job;
    const given = { ...variablesOf.get(job), user: job.user, driver: driverOf(job) };
    for (const [name, value] of Object.entries(given))
      c.set(name as never, (value ?? undefined) as never);
    await next();
  });
  outer.notFound((c) =>
    refusal(c, {
      status: 404,
      code: "FUNCTION_NOT_FOUND",
      message: "This function has no such route.",
    }),
  );
  outer.onError((error, c) => {
    if (error instanceof ApiError) return refusal(c, error);
    if ("getResponse" in error) return error.getResponse();
    console.error(error);
    return refusal(c, {
      status: 500,
      code: "INTERNAL_ERROR",
      message: "The function failed. The server's log has the cause.",
    });
  });
  return outer.route(base, app);
}

export async function serve(job: Job, call: Call) {
  const app = mounted.get(call.file) ?? mount(call);
  mounted.set(call.file, app);
  variablesOf.set(job, call.variables);
  const { method, headers } = call;
  const body =
    call.body && method !== "GET" && method !== "HEAD"
      ? Buffer.from(call.body, "base64")
      : undefined;
  const response = await (await app).fetch(
    new Request(call.url, { method, headers, body, signal: job.aborter.signal }),
    process.env,
    { waitUntil: (work) => waitUntil(undefined, work), passThroughOnException() {}, props: {} },
  );
  const chunks = [];
  let bytes = 0;
  for await (const chunk of response.body ?? []) {
    bytes += chunk.length;
    if (bytes > MAX_BODY_BYTES) throw new Error("The function's response is over 16 MiB.");
    chunks.push(chunk);
  }
  return {
    status: response.status,
    headers: [...response.headers],
    body: Buffer.concat(chunks).toString("base64"),
  };
}

export const getUser = (c: Context): User | undefined => c.get("user");
export const getUserId = (c: Context) => getUser(c)?.uid;
export const getRoles = (c: Context) => getUser(c)?.roles ?? [];
export const hasRole = (c: Context, ...roles: string[]) =>
  roles.some((role) => getRoles(c).includes(role));
export const isAdmin = (c: Context) => hasRole(c, "admin");
export const isAuthenticated = (c: Context) => getUser(c) !== undefined;
export const getScopes = (c: Context): string[] => c.get("scopes");
export const hasScope = (c: Context, scope: string, target?: string) =>
  getScopes(c).some(
    (held) => held === scope || (target !== undefined && held === `${scope}:${target}`),
  );
export const getApiKey = (c: Context): Plain | undefined => c.get("apiKey");
export const getRequestId = (c: Context): string => c.get("requestId");
export const getDriver = (c: Context): ReturnType<typeof driverOf> => c.get("driver");
export const requireDriver = getDriver;

const guard =
  (
    holds: (c: Context) => boolean,
    code: string,
    message: string,
    details?: Plain,
  ): MiddlewareHandler =>
  async (c, next) => {
    if (!isAuthenticated(c))
      return refusal(c, { status: 401, code: "UNAUTHORIZED", message: "This needs a credential." });
    return holds(c) ? next() : refusal(c, { status: 403, code, message, details });
  };

export const requireAuth = guard(() => true, "", "");
export const requireRole = (...roles: string[]) =>
  guard((c) => hasRole(c, ...roles), "FORBIDDEN", `This needs the role ${roles.join(" or ")}.`);
export const requireAdmin = requireRole("admin");
export const requireScope = (scope: string, target?: string | ((c: Context) => string)) =>
  guard(
    (c) => hasScope(c, scope, typeof target === "function" ? target(c) : target),
    "SCOPE_MISSING",
    `This needs the scope ${scope}.`,
    { requiredScope: scope },
  );

export const getEnv = (_: Context) => process.env;
export const env = (c: Context, name: string) => getEnv(c)[name]?.trim() || undefined;

export function requireEnv(c: Context, name: string): string {
  const value = env(c, name);
  if (value === undefined) throw new Error(`${name} is not set. Add it to .env.`);
  return value;
}

export function lazyResource<Resource>(make: (variables: NodeJS.ProcessEnv) => Resource) {
  let made: [Resource] | undefined;
  return (c: Context): Resource => {
    made ??= [make(getEnv(c))];
    return made[0];
  };
}

export function waitUntil(
  _: Context | undefined,
  work: Promise<unknown> | (() => Promise<unknown>),
): void {
  const finishing = Promise.resolve(typeof work === "function" ? work() : work);
  running.getStore()?.lingering.push(finishing.catch((error) => console.error(error)));
}
