-- Columns by which a read policy looks rows up, and that no index starts with. In another table
-- than the policy's own, the lookup is by several columns, so any place in an index counts.
SELECT
  format('%s.%I', attrelid::regclass, attname) AS subject,
  format('has no index, so each read under %s scans the table', string_agg(DISTINCT quote_ident(polname), ', ')) AS problem,
  format('CREATE INDEX ON %s (%I)', attrelid::regclass, attname) AS fix
FROM policy_columns
WHERE is_looked_up AND polcmd IN ('r', '*') AND NOT EXISTS (
  SELECT FROM pg_index
  WHERE indrelid = attrelid AND indisvalid AND (indkey[0] = attnum OR attrelid <> polrelid AND attnum = ANY (indkey))
)
GROUP BY attrelid, attname
