// Each filter is a pair: the tool's arguments, and the SQL condition that means the same.

import { filterCases } from "../support/compare.js";
import { literal, related } from "../support/sql.js";

export function allFilterCases(table) {
  const filters = [
    ...table.columns.flatMap(columnFilters),
    ...groupFilters(table),
    ...table.relations.flatMap(relatedFieldFilters),
    ...table.relations.flatMap(membershipFilters),
    ...searches(table),
  ];
  return filters.flatMap((filter) => filterCases(table, filter));
}

function columnFilters(column) {
  const tests = [...valueTests(column), ...(column.kind === "text" ? patternTests(column) : [])];
  return tests.map(([test, sql]) => [
    { where: { [column.field]: test } },
    sql.replaceAll("$column", `t.${column.name}`),
  ]);
}

function valueTests({ sample: { low, middle, high } }) {
  const [lowSql, middleSql, highSql] = [low, middle, high].map(literal);
  return [
    [middle, `$column = ${middleSql}`],
    [["==", low], `$column = ${lowSql}`],
    ...["!=", "<", "<=", ">", ">="].map((op) => [[op, middle], `$column ${op} ${middleSql}`]),
    [`gte.${high}`, `$column >= ${highSql}`],
    [
      [
        [">", low],
        ["<=", high],
      ],
      `$column > ${lowSql} and $column <= ${highSql}`,
    ],
    [["in", [low, high]], `$column in (${lowSql}, ${highSql})`],
    [["not-in", [low, high]], `$column not in (${lowSql}, ${highSql})`],
    [["in", []], "false"],
    [["not-in", []], "true"],
    [null, "$column is null"],
    [["!=", null], "$column is not null"],
    [["is-null", null], "$column is null"],
    [["is-not-null", null], "$column is not null"],
  ];
}

function patternTests({ sample: { middle } }) {
  // The second pattern is in the wrong case, which sets `like` apart from `ilike`.
  const patterns = [`${middle.slice(0, 2)}%`, `_${middle.slice(1, 4).toUpperCase()}%`];
  return ["like", "ilike", "not-like", "not-ilike"].flatMap((op) =>
    patterns.map((pattern) => [
      [op, pattern],
      `$column ${op.replace("-", " ")} ${literal(pattern)}`,
    ]),
  );
}

function groupFilters(table) {
  const leaf = ({ field, name, sample }, op, quartile) => [
    { [field]: [op, sample[quartile]] },
    `t.${name} ${op} ${literal(sample[quartile])}`,
  ];
  // Every column takes a turn, so that NULLs meet `not` wherever the data has them.
  return table.columns.flatMap((column) => {
    const [a, aSql] = leaf(column, ">=", "middle");
    const [b, bSql] = leaf(table.key[0], "<", "high");
    const [c, cSql] = leaf(table.columns.at(-1), "<=", "low");
    return [
      [{ or: [a, c] }, `${aSql} or ${cSql}`],
      [{ and: [a, b] }, `${aSql} and ${bSql}`],
      [{ not: [a, b] }, `not (${aSql} and ${bSql})`],
      [{ and: [b, { or: [c, { not: [a] }] }] }, `${bSql} and (${cSql} or not ${aSql})`],
      [{ where: b, or: [a, c], not: [c] }, `${bSql} and (${aSql} or ${cSql}) and not ${cSql}`],
    ];
  });
}

const someRelated = (relation, condition = "true") =>
  `exists (select ${related(relation, "t", "r")} and ${condition})`;

function relatedFieldFilters(relation) {
  return relation.target.columns.flatMap(({ field, name, sample: { middle } }) => {
    const some = (test) => someRelated(relation, `r.${name} ${test}`);
    return [
      [["==", middle], some(`= ${literal(middle)}`)],
      [[">", middle], some(`> ${literal(middle)}`)],
      // A negative operator means that no related row matches.
      [["!=", middle], `not ${some(`= ${literal(middle)}`)}`],
      [["is-null", null], some("is null")],
    ].map(([test, sql]) => [{ where: { [`${relation.name}.${field}`]: test } }, sql]);
  });
}

/** A relation's bare name stands for its foreign key, or else for the related rows' keys. */
function membershipFilters(relation) {
  if (relation.kind === "belongsTo") {
    return columnFilters({ ...relation.column, field: relation.name });
  }
  const tests = [
    [["is-null", null], `not ${someRelated(relation)}`],
    [["is-not-null", null], someRelated(relation)],
  ];
  if (relation.target.key.length === 1) {
    const [{ name, sample }] = relation.target.key;
    const ids = [sample.low, sample.high];
    const hasOneOfThem = someRelated(relation, `r.${name} in (${ids})`);
    tests.push([["in", ids], hasOneOfThem], [["not-in", ids], `not ${hasOneOfThem}`]);
  }
  return tests.map(([test, sql]) => [{ where: { [relation.name]: test } }, sql]);
}

function searches(table) {
  const texts = table.columns.filter(({ kind }) => kind === "text");
  // strpos has no wildcards, so it also shows that the server escapes those of LIKE.
  const occurs = (term) => {
    const tests = texts.map(({ name }) => `strpos(lower(t.${name}), lower(${literal(term)})) > 0`);
    return `(${tests.join(" or ") || "false"})`;
  };
  const phrases = texts.map(({ sample }) => sample.middle.replaceAll('"', "").toUpperCase());
  return [
    ...phrases.map((phrase) => [`"${phrase}"`, [phrase]]),
    ...[...phrases, "a e", "%", "_", "\\", "'", "é"].map((words) => [words, words.split(" ")]),
  ].map(([searchString, terms]) => [{ searchString }, terms.map(occurs).join(" and ")]);
}
