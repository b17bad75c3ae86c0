-- Large tables whose totals must visit each matching row. An index that holds what the read
-- policies test, the trash's stamp ($3) and the columns with few values, which are the likely
-- filters, answers them by itself.
SELECT DISTINCT
  t.oid::regclass::text AS subject,
  format('has about %s rows, and a page''s total reads each one that matches', t.reltuples::bigint) AS problem,
  format('CREATE INDEX ON %s (%I) INCLUDE (%s)', t.oid::regclass, lead.attname, needed.names) AS fix
FROM policy_columns lead
JOIN pg_class t ON t.oid = lead.polrelid AND t.oid = lead.attrelid AND t.reltuples >= 10000
JOIN pg_namespace n ON n.oid = t.relnamespace
CROSS JOIN LATERAL (
  SELECT array_agg(a.attnum) AS numbers, string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum) AS names
  FROM pg_attribute a
  WHERE a.attrelid = t.oid AND a.attnum <> lead.attnum AND (
    a.attnum IN (SELECT attnum FROM policy_columns WHERE polrelid = t.oid AND attrelid = t.oid AND polcmd IN ('r', '*'))
    OR concat_ws('.', n.nspname, t.relname, a.attname) = ANY ($3::text[])
    OR a.attname IN (
      SELECT attname FROM pg_stats
      WHERE schemaname = n.nspname AND tablename = t.relname AND n_distinct BETWEEN 2 AND 12 AND avg_width <= 24
    )
  )
) AS needed
WHERE lead.is_looked_up AND lead.polcmd IN ('r', '*') AND needed.names IS NOT NULL
  AND (SELECT NOT bool_or(needed.numbers <@ indkey::int2[]) FROM pg_index WHERE indrelid = t.oid AND indisvalid AND indkey[0] = lead.attnum)
