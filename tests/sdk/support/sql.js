// SQL for the replies that the tools should give. A query's own table is always called `t`.

export const literal = (value) =>
  value === null ? "null" : `'${String(value).replaceAll("'", "''")}'`;

/** A JSON object, from names and SQL expressions. */
export function object(members) {
  const pairs = Object.entries(members).map(([name, sql]) => `${literal(name)}, (${sql})`);
  return `jsonb_build_object(${pairs.join(", ")})`;
}

export function cell(column, alias = "t") {
  const value = `${alias}.${column.name}`;
  return column.kind === "time" ? `to_char(${value}, 'YYYY-MM-DD"T"HH24:MI:SS.MS')` : value;
}

export const row = (columns, alias = "t") =>
  object(Object.fromEntries(columns.map((column) => [column.field, cell(column, alias)])));

export const byKey = (table, direction, alias = "t") =>
  table.key.map((column) => `${alias}.${column.name} ${direction}`).join(", ");

export const count = (table, where = "true") =>
  `select count(*) from ${table.name} t where ${where}`;

/** Rows in the order that `list_documents` promises: by `sorts`, then by key, descending. */
export function rows(table, options = {}) {
  const { select = row(table.columns), where = "true", sorts = [], limit = "all" } = options;
  const order = [...sorts, byKey(table, "desc")].join(", ");
  return `array(select ${select} from ${table.name} t where ${where} order by ${order} limit ${limit})`;
}

export const hasKeyOf = (table, document) =>
  table.key.map((column) => `t.${column.name} = ${literal(document[column.field])}`).join(" and ");

/** One row as a document, or NULL. */
export const stored = (table, document) =>
  `select ${row(table.columns)} from ${table.name} t where ${hasKeyOf(table, document)}`;

/** The FROM and WHERE clauses that reach a relation's rows from one row of its owner. */
export const related = ({ target, join, on }, owner, alias) =>
  `from ${target.name} ${alias} ${join?.(alias) ?? ""} where ${on(owner, alias)}`;
