-- For each of the tables $1, the condition that its policies put on the command $3 for the role $2,
-- and a version that changes with them.
WITH binding AS (
  SELECT p.polrelid, p.polpermissive, format('(%s)', pg_get_expr(p.polqual, p.polrelid)) AS condition
  FROM pg_policy p
  WHERE p.polrelid = ANY ($1::oid[]) AND p.polcmd IN ($3, '*') AND p.polqual IS NOT NULL
    AND (0 = ANY (p.polroles) OR EXISTS (
      SELECT FROM unnest(p.polroles) AS target WHERE pg_has_role($2, nullif(target, 0), 'USAGE')
    ))
)
SELECT coalesce(json_object_agg(c.oid::bigint, json_build_object(
  'condition', CASE WHEN NOT c.relrowsecurity THEN 'true' ELSE concat_ws(' AND ',
    (SELECT format('(%s)', coalesce(string_agg(condition, ' OR '), 'false')) FROM binding WHERE polrelid = c.oid AND polpermissive),
    (SELECT string_agg(condition, ' AND ') FROM binding WHERE polrelid = c.oid AND NOT polpermissive)
  ) END,
  'version', concat(c.relrowsecurity, ARRAY(SELECT xmin::text FROM pg_policy WHERE polrelid = c.oid ORDER BY oid))
)), '{}')
FROM pg_class c
WHERE c.oid = ANY ($1::oid[])
