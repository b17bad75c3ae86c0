// What the project's code gets when it imports from `@rebasepro/*`.

import * as ours from "./packages.js";

export {
  bucket,
  database,
  defineCollection,
  defineCollection as buildCollection,
  policy,
} from "../../loader/runtime.js";
export { rebase } from "./client.js";
export {
  ApiError,
  ApiError as RebaseApiError,
  defineFunction,
  env,
  getApiKey,
  getDriver,
  getEnv,
  getRequestId,
  getRoles,
  getScopes,
  getUser,
  getUserId,
  hasRole,
  hasScope,
  isAdmin,
  isAuthenticated,
  lazyResource,
  requireAdmin,
  requireAuth,
  requireDriver,
  requireEnv,
  requireRole,
  requireScope,
  waitUntil,
} from "./functions.js";

export const defineCron = <Cron>(cron: Cron): Cron => cron;
export const isPublicStoragePath = (key: string) =>
  /^\/*public\//.test(key) && !key.split("/").includes("..");

/** A name that we lack can be imported, as the admin panel's are, but not called. */
export function provide(specifier: string, name: string): unknown {
  const lacking = () => {
    throw new TypeError(`${name} from "${specifier}" is not provided by this server.`);
  };
  return (ours as Record<string, unknown>)[name] ?? lacking;
}
