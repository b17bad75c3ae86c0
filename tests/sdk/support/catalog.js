// Tables, columns and relations as Postgres's own catalog has them.

import { cell } from "./sql.js";

const KINDS = { N: "number", S: "text", D: "time" };

const TABLES = `array(
  select jsonb_build_object(
    'name', c.relname,
    'columns', array(
      select jsonb_build_object(
        'name', a.attname,
        'category', type.typcategory,
        'isNullable', not a.attnotnull,
        'isKey', a.attnum = any(pk.conkey),
        'references', (
          select relname from pg_constraint join pg_class parent on parent.oid = confrelid
          where contype = 'f' and conrelid = c.oid and conkey = array[a.attnum]))
      from pg_attribute a join pg_type type on type.oid = a.atttypid
      where a.attrelid = c.oid and a.attnum > 0
      order by a.attnum))
  from pg_class c join pg_constraint pk on pk.conrelid = c.oid and pk.contype = 'p'
  where c.relnamespace = 'public'::regnamespace
  order by c.relname)`;

const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

/** The tables, by name. */
export function readCatalog(psql) {
  const tables = Object.fromEntries(psql.value(TABLES).map((facts) => [facts.name, table(facts)]));
  for (const each of Object.values(tables)) {
    addForeignKeys(each, tables);
    addJunction(each, tables);
  }
  addSamples(Object.values(tables), psql);
  return tables;
}

function table(facts) {
  const columns = facts.columns.map((column) => ({
    ...column,
    field: camelCase(column.name),
    kind: KINDS[column.category],
  }));
  return { name: facts.name, columns, key: columns.filter(({ isKey }) => isKey), relations: [] };
}

function addForeignKeys(child, tables) {
  for (const column of child.columns.filter(({ references }) => references)) {
    const parent = tables[column.references];
    const on = (from, to) => `${from}.${column.name} = ${to}.${parent.key[0].name}`;
    child.relations.push({ kind: "belongsTo", target: parent, column, on });
    parent.relations.push({ kind: "hasMany", target: child, on: (from, to) => on(to, from) });
  }
}

function addJunction(junction, tables) {
  if (junction.key.length !== 2 || !junction.key.every(({ references }) => references)) return;
  for (const [near, far] of [junction.key, junction.key.toReversed()]) {
    const [owner, target] = [tables[near.references], tables[far.references]];
    const join = (to) => `join ${junction.name} ${to}_link
      on ${to}_link.${far.name} = ${to}.${target.key[0].name}`;
    const on = (from, to) => `${to}_link.${near.name} = ${from}.${owner.key[0].name}`;
    owner.relations.push({ kind: "manyToMany", target, join, on });
  }
}

/** Filters use values that occur in the column, so that `<` and `<=` have different answers. */
function addSamples(tables, psql) {
  const owned = tables.flatMap((owner) => owner.columns.map((column) => ({ owner, column })));
  const quartiles = psql.values(
    owned.map(
      ({ owner, column }) => `
        select percentile_disc(array[0.25, 0.5, 0.75]) within group (order by value)
        from (select distinct ${cell(column)} as value from ${owner.name} t) as found`,
    ),
  );
  for (const [index, { column }] of owned.entries()) {
    const [low, middle, high] = quartiles[index];
    column.sample = { low, middle, high };
  }
}

/** What the by-id tools call a document. */
export const idOf = (table, document) => table.key.map(({ field }) => document[field]).join(":::");

export const fieldsOf = (columns) => columns.map(({ field }) => field);

/** In Chinook, a kind and a target are enough to tell a table's relations apart. */
export const signature = (kind, targetName) => `${kind} ${targetName}`;

/** Postgres has no names for relations, so these alone are taken from the server. */
export async function nameRelations(tables, agent) {
  for (const { name, relations } of Object.values(tables)) {
    const described = await agent.data("describe_collection", { collection: name });
    const names = new Map(described.relations.map((r) => [signature(r.kind, r.target), r.name]));
    for (const relation of relations) {
      relation.name = names.get(signature(relation.kind, relation.target.name));
    }
  }
}

export const relationTo = (owner, target) =>
  owner.relations.find((relation) => relation.target === target);
