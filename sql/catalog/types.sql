-- The types $1, and the types that they are built from.
WITH RECURSIVE used(oid) AS (
  SELECT unnest($1::oid[])
  UNION
  SELECT part
  FROM used
  JOIN pg_type t ON t.oid = used.oid
  CROSS JOIN unnest(ARRAY[t.typbasetype, t.typelem]) AS part
  WHERE part <> 0
)
SELECT coalesce(json_object_agg(t.oid::bigint, json_build_object(
  'name', format('%s.%I', t.typnamespace::regnamespace, t.typname),
  'domain_of', nullif(t.typbasetype, 0)::bigint,
  -- Some types have elements without being arrays, and `box` separates its own with semicolons.
  'array_of', (
    SELECT e.oid::bigint FROM pg_type e
    WHERE e.oid = t.typelem AND e.typarray = t.oid AND e.typdelim = ','
  ),
  'labels', CASE t.typtype WHEN 'e' THEN to_json(ARRAY(
    SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder
  )) END,
  'not_null', t.typnotnull,
  'has_default', t.typdefault IS NOT NULL,
  'is_composite', t.typtype = 'c',
  'operator_schema', (
    SELECT min(n.nspname::text) FROM pg_operator o JOIN pg_namespace n ON n.oid = o.oprnamespace
    WHERE o.oprname = '=' AND o.oprleft = t.oid AND o.oprright = t.oid AND o.oid >= 16384
  ),
  'is_string', t.typcategory = 'S'
)), '{}')
FROM used
JOIN pg_type t ON t.oid = used.oid
