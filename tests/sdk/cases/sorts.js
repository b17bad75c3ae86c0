import { keysCase } from "../support/compare.js";
import { related } from "../support/sql.js";

const ORDERINGS = [
  ["", "asc nulls last"],
  [":desc", "desc nulls first"],
  [":asc:first", "asc nulls first"],
  [":desc:last", "desc nulls last"],
];

/** Pairs of an `orderBy` and its SQL: both directions, with NULLs at either end. */
export const columnSorts = ({ field, name }) =>
  ORDERINGS.map(([suffix, sql]) => [field + suffix, `t.${name} ${sql}`]);

export function allSortCases(table) {
  const sorts = [
    ...table.columns.flatMap(columnSorts),
    twoColumnSort(table),
    ...table.relations.filter(({ kind }) => kind !== "belongsTo").flatMap(aggregateSorts),
  ];
  return sorts.map(([orderBy, sql]) => keysCase(table, { orderBy }, { sorts: [sql] }));
}

function twoColumnSort({ columns }) {
  const [minor, major] = columns.slice(-2);
  return [
    JSON.stringify([`${major.field}:desc`, minor.field]),
    `t.${major.name} desc, t.${minor.name}`,
  ];
}

function aggregateSorts(relation) {
  const { field, name } = relation.target.columns.at(-1);
  const source = related(relation, "t", "r");
  return [
    [`count(${relation.name}):desc`, `(select count(*) ${source}) desc`],
    [`min(${relation.name}.${field})`, `(select min(r.${name}) ${source})`],
  ];
}
