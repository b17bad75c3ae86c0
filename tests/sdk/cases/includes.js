import { fieldsOf } from "../support/catalog.js";
import { listCase } from "../support/compare.js";
import { byKey, literal, object, related, row } from "../support/sql.js";

export function allIncludeCases(table) {
  const toMany = table.relations.filter(({ kind }) => kind !== "belongsTo");
  return [
    ...table.relations.map((relation) => pathCase(table, [relation])),
    ...toMany.map((relation) => optionsCase(table, relation)),
    everyRelationCase(table),
  ];
}

/** `include: "a.b.c"`, for a list of relations that lead on from each other. */
export function pathCase(table, path) {
  const include = path.map(({ name }) => name).join(".");
  return listCase(table, { include }, { select: rowWithPath(table, path, "t") });
}

function rowWithPath(table, [relation, ...rest], alias) {
  const own = row(table.columns, alias);
  return relation ? `${own} || ${embedded(relation, rest, alias)}` : own;
}

function embedded(relation, rest, owner) {
  const alias = `${owner}_r`;
  const query = `select ${rowWithPath(relation.target, rest, alias)}
    ${related(relation, owner, alias)} order by ${byKey(relation.target, "asc", alias)}`;
  return object({ [relation.name]: relation.kind === "belongsTo" ? query : `array(${query})` });
}

function everyRelationCase(table) {
  const parts = [row(table.columns), ...table.relations.map((each) => embedded(each, [], "t"))];
  return listCase(table, { include: "*", limit: 20 }, { select: parts.join(" || ") });
}

function optionsCase(table, relation) {
  const { target } = relation;
  const [filtered, sorted] = [target.key[0], target.columns.at(-1)];
  const options = {
    where: { [filtered.field]: [">", filtered.sample.low] },
    orderBy: `${sorted.field}:desc`,
    limit: 2,
    fields: fieldsOf([sorted]),
    count: true,
  };
  const source = `${related(relation, "t", "r")} and r.${filtered.name} > ${literal(filtered.sample.low)}`;
  const additions = object({
    [relation.name]: `array(select ${row([...target.key, sorted], "r")} ${source}
      order by r.${sorted.name} desc, ${byKey(target, "asc", "r")} limit ${options.limit})`,
    _count: object({ [relation.name]: `select count(*) ${source}` }),
  });
  const include = JSON.stringify({ [relation.name]: options });
  return listCase(table, { include }, { select: `${row(table.columns)} || ${additions}` });
}
