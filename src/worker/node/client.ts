// What code uses to reach data and services. Each method passes its arguments to the server.

import { type Job, noJob, type Plain, running } from "./channel.js";

type Id = string | number;

/** JSON would leave an `undefined` out, and with it a condition. */
export function complete<Filter>(filter: Filter): Filter {
  JSON.stringify(filter, (key, value) => {
    if (key && value === undefined) throw new TypeError(`A filter has undefined at "${key}".`);
    return typeof value === "bigint" ? 0 : value;
  });
  return filter;
}

function collection(job: () => Job, name: string, asAdmin: boolean) {
  const call = <Answer>(verb: string, id: Id | undefined, input: Plain = {}) =>
    job().ask<Answer>("data", { verb, collection: name, asAdmin, id, with: input });
  const read = async <Answer>(verb: string, query: Plain = {}) => {
    for (const key of ["where", "or", "and", "not", "logical"]) complete(query[key]);
    return call<Answer>(verb, undefined, query);
  };
  return {
    find: (query?: Plain) => read<{ data: Plain[]; meta: Plain }>("find", query),
    findAll: (query?: Plain) => read<Plain[]>("findAll", query),
    count: async (query?: Plain) => (await read<{ count: number }>("count", query)).count,
    findById: async (id: Id, query?: Plain) =>
      (await call<Plain | null>("findById", id, query)) ?? undefined,
    create: (values: Plain, id?: Id) =>
      call<Plain>("create", undefined, id === undefined ? values : { ...values, id }),
    update: (id: Id, values: Plain) => call<Plain>("update", id, values),
    delete: async (id: Id) => void (await call("delete", id)),
  };
}

/** `data.posts`, or `data.collection("posts")`. */
export function dataOf(job: () => Job, asAdmin: boolean) {
  const named = (name: string) => collection(job, name, asAdmin);
  return new Proxy(
    { collection: named },
    {
      get(_, key) {
        if (typeof key === "symbol" || key === "then" || key === "toJSON") return undefined;
        return key === "collection" ? named : named(key);
      },
    },
  );
}

type Fetch = { path: string; filter?: Plain; orderBy?: unknown; order?: string } & Plain;

/** The caller's data, in the spelling of Rebase's drivers. */
export function driverOf(job: Job) {
  const at = (path: string) => collection(() => job, path, false);
  const queryOf = ({ path: _, collection: __, filter, orderBy, order, ...rest }: Fetch) => ({
    where: filter,
    orderBy: order && typeof orderBy === "string" ? [orderBy, order] : orderBy,
    ...rest,
  });
  return {
    fetchCollection: async (props: Fetch) =>
      (await at(props.path).find({ ...queryOf(props), count: "none" })).data,
    count: (props: Fetch) => at(props.path).count(queryOf(props)),
    fetchOne: ({ path, id }: { path: string; id: Id }) => at(path).findById(id),
    save: ({
      path,
      values,
      id,
      status,
    }: {
      path: string;
      values: Plain;
      id?: Id;
      status?: string;
    }) =>
      id === undefined || status === "new" || status === "copy"
        ? at(path).create(values, id)
        : at(path).update(id, values),
    delete: ({ row }: { row: { id: Id; path: string } }) => at(row.path).delete(row.id),
  };
}

type Upload = { file: Blob; key: string; metadata?: Plain; bucket?: string };

export function clientOf(job: () => Job) {
  return {
    dataAsAdmin: dataOf(job, true),
    sql: (text: string, { params = [] }: { params?: unknown[] } = {}) =>
      job().ask<Plain[]>("sql", { text, params }),
    email: { send: (mail: Plain) => job().ask("email", mail) },
    storage: {
      async putObject({ file, ...place }: Upload) {
        const bytes = Buffer.from(await file.arrayBuffer()).toString("base64");
        return job().ask("storage.put", { ...place, contentType: file.type, bytes });
      },
      getSignedUrl: (key: string, bucket?: string) => job().ask("storage.url", { key, bucket }),
      deleteObject: (key: string, bucket?: string) => job().ask("storage.delete", { key, bucket }),
      listObjects: (prefix: string, options?: Plain) =>
        job().ask("storage.list", { prefix, ...options }),
    },
  };
}

/** The one that modules import. It belongs to whichever job is running. */
export const rebase = clientOf(() => running.getStore() ?? noJob);
