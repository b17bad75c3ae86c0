// The callbacks of collections and of their properties.

import { isDeepStrictEqual } from "node:util";
import { collectionsIn } from "../../loader/runtime.js";
import { type Job, type Plain, RebaseError } from "./channel.js";
import { clientOf, complete, dataOf } from "./client.js";
import { exportsOf, Refusal } from "./jobs.js";

type Callbacks = Record<string, ((props: Plain) => unknown) | undefined>;
type Properties = Record<string, Property>;
type Property = {
  callbacks?: Callbacks;
  properties?: Properties;
  of?: Property;
  oneOf?: { typeField?: string; valueField?: string; properties: Properties };
};
type Collection = { slug: string; properties: Properties; callbacks?: Callbacks };
type Place = { slug: string; file: string };
type Plan = { collection: Place | null; surplus: string[]; relations: [string, Plan][] };

const isObject = (value: unknown): value is Plain => typeof value === "object" && value !== null;

async function commonProps(job: Job, { slug, file }: Place) {
  const all = [collectionsIn(await exportsOf(file))].flat() as Collection[];
  const collection = all.find((candidate) => candidate?.slug === slug);
  if (!collection) throw new Error(`In Node, ${file} exports no collection "${slug}".`);
  const client = clientOf(() => job);
  const context = {
    user: job.user,
    data: dataOf(() => job, false),
    client,
    storageSource: client.storage,
  };
  return { collection, path: slug, context };
}

const reaches = (property: Property | undefined, hook: string): boolean =>
  isObject(property) &&
  (Boolean(property.callbacks?.[hook]) ||
    [property.of, ...Object.values(property.properties ?? property.oneOf?.properties ?? {})].some(
      (part) => reaches(part, hook),
    ));

/** Passes each value that is there through its property's callbacks, at any depth. */
async function throughProperties(
  properties: Properties,
  hook: string,
  values: Plain,
  before: unknown,
  props: Plain,
): Promise<Plain> {
  const result = { ...values };
  for (const [key, property] of Object.entries(properties)) {
    if (key in values && reaches(property, hook)) {
      result[key] = await throughProperty(
        property,
        hook,
        values[key],
        (before as Plain | undefined)?.[key],
        props,
      );
    }
  }
  return result;
}

async function throughProperty(
  property: Property,
  hook: string,
  given: unknown,
  previousValue: unknown,
  props: Plain,
): Promise<unknown> {
  const { of, oneOf, properties, callbacks } = property;
  let value = given;
  if (
    hook === "beforeSave" &&
    isObject(value) &&
    ["$inc", "$push", "$pull", "$merge"].some((name) => name in (value as Plain))
  ) {
    throw new Refusal(
      "A field with a beforeSave callback takes its new value, and no operation.",
      400,
    );
  }
  if (Array.isArray(value)) {
    const items = [];
    for (const item of value) {
      const variant = oneOf?.properties[item?.[oneOf.typeField ?? "type"]];
      if (variant)
        items.push(
          await throughProperties(
            { [oneOf.valueField ?? "value"]: variant },
            hook,
            item,
            undefined,
            props,
          ),
        );
      else items.push(of ? await throughProperty(of, hook, item, undefined, props) : item);
    }
    value = items;
  } else if (properties && isObject(value)) {
    value = await throughProperties(properties, hook, value, previousValue, props);
  }
  return callbacks?.[hook] ? callbacks[hook]({ ...props, value, previousValue }) : value;
}

async function beforeSave(collection: Collection, props: Plain) {
  const sent = structuredClone(props.values) as Plain;
  const returned = (await collection.callbacks?.beforeSave?.(props)) ?? props.values;
  if (!isObject(returned)) return null;
  const values = await throughProperties(
    collection.properties,
    "beforeSave",
    returned,
    props.previousValues,
    { ...props, values: returned },
  );
  return {
    values,
    changed: Object.keys(values).filter((key) => !isDeepStrictEqual(values[key], sent[key])),
  };
}

export async function hook(job: Job, call: { collection: Place; hook: string; props: Plain }) {
  const common = await commonProps(job, call.collection);
  const props = { ...call.props, ...common };
  try {
    if (call.hook === "beforeSave") return await beforeSave(common.collection, props);
    const returned = await common.collection.callbacks?.[call.hook]?.(props);
    if (call.hook !== "beforeQuery") return returned !== false;
    for (const part of Object.values(returned ?? {})) complete(part);
    return returned;
  } catch (error) {
    throw asRefusal(error);
  }
}

/** A bug, or a refusal that the code met as somebody else, is not for its caller to read. */
function asRefusal(error: unknown): unknown {
  const isFault = [RebaseError, TypeError, ReferenceError, RangeError, SyntaxError].some(
    (kind) => error instanceof kind,
  );
  if (isFault) return error;
  const { message = `${error}`, status } = isObject(error) ? error : ({} as Plain);
  return new Refusal(
    `${message}`,
    Number.isInteger(status) && Number(status) >= 400 && Number(status) < 500
      ? Number(status)
      : 400,
  );
}

async function maskerOf(job: Job, plan: Plan): Promise<(row: Plain) => Promise<Plain>> {
  const common = plan.collection && (await commonProps(job, plan.collection));
  const relations = await Promise.all(
    plan.relations.map(async ([name, inner]) => [name, await maskerOf(job, inner)] as const),
  );
  const properties = Object.fromEntries(
    Object.entries(common?.collection.properties ?? {}).filter(([, property]) =>
      reaches(property, "afterRead"),
    ),
  );
  return async (given) => {
    let row = given;
    for (const [name, maskOne] of relations) {
      const related = row[name] as Plain | Plain[] | null;
      row[name] = Array.isArray(related)
        ? await Promise.all(related.map(maskOne))
        : related && (await maskOne(related));
    }
    if (common) {
      const { callbacks } = common.collection;
      const returned = callbacks?.afterRead ? await callbacks.afterRead({ ...common, row }) : row;
      if (!isObject(returned))
        throw new TypeError(`The afterRead of "${common.path}" must return the row.`);
      row = await throughProperties(properties, "afterRead", returned, undefined, {
        ...common,
        row: returned,
      });
    }
    for (const name of plan.surplus) delete row[name];
    return row;
  };
}

export async function mask(
  job: Job,
  { plan, isPage, rows }: { plan: Plan; isPage: boolean; rows: Plain },
) {
  const maskOne = await maskerOf(job, plan);
  try {
    return isPage
      ? { ...rows, data: await Promise.all((rows.data as Plain[]).map(maskOne)) }
      : await maskOne(rows);
  } catch (cause) {
    // Its own words may quote what it was to hide.
    throw new Error("An afterRead callback failed. The server's log has the cause.", { cause });
  }
}
