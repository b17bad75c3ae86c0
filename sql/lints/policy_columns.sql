-- The columns that the policies of the tables $1 name. Each lint about indexes starts from this.
SELECT DISTINCT
  p.polname, p.polrelid, p.polcmd, a.attrelid, a.attnum, a.attname,
  -- Compared with the caller, or with anything else that is not a constant.
  qual ~ format('%s\)?(::[\w ]+)? (= ANY|=|IN) \(*\s*(SELECT\M|ARRAY\(|[\w.]+\(|CURRENT_USER)', name)
    OR qual ~ format('(\)|CURRENT_USER)(::[\w ]+)? = \(?%s[)]', name) AS is_looked_up,
  a.atttypid NOT IN ('text'::regtype, 'varchar'::regtype) AND qual ~ format('\(%s\)::text = ', name) AS is_cast
FROM pg_policy p
JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_class'::regclass
JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p')
CROSS JOIN pg_get_expr(p.polqual, p.polrelid) AS qual
-- Postgres prints another table's column with a prefix, and the policy's own only inside a subquery.
CROSS JOIN format('(?<![\w$.])%s%s',
  CASE a.attrelid WHEN p.polrelid THEN format('("?%s"?\.)?', regexp_replace(c.relname, '\W', '.', 'g')) ELSE '"?\w+"?\.' END,
  regexp_replace(quote_ident(a.attname), '\W', '.', 'g')
) AS name
WHERE p.polrelid = ANY ($1::oid[]) AND qual IS NOT NULL
