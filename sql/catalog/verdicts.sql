-- For each of the tables $1: its policies, whether they bind the role $2, what that role is granted,
-- and a version that changes with the policies.
SELECT coalesce(json_object_agg(c.oid::bigint, json_build_object(
  'is_enforced', c.relrowsecurity,
  'version', concat(c.relrowsecurity, ARRAY(SELECT xmin::text FROM pg_policy WHERE polrelid = c.oid ORDER BY oid)),
  'granted', ARRAY(
    SELECT command FROM unnest(ARRAY['select', 'insert', 'update', 'delete']) AS command
    WHERE CASE command WHEN 'delete' THEN has_table_privilege($2, c.oid, command) ELSE has_any_column_privilege($2, c.oid, command) END
  ),
  'policies', ARRAY(
    SELECT json_build_object(
      'name', p.polname,
      'operation', CASE p.polcmd WHEN 'r' THEN 'select' WHEN 'a' THEN 'insert' WHEN 'w' THEN 'update' WHEN 'd' THEN 'delete' ELSE 'all' END,
      'is_restrictive', NOT p.polpermissive,
      'roles', ARRAY(SELECT CASE role WHEN 0 THEN 'public' ELSE pg_get_userbyid(role)::text END FROM unnest(p.polroles) AS role),
      'binds', 0 = ANY (p.polroles) OR EXISTS (
        SELECT FROM unnest(p.polroles) AS role WHERE pg_has_role($2, nullif(role, 0), 'USAGE')
      ),
      'using', pg_get_expr(p.polqual, c.oid),
      'check', pg_get_expr(p.polwithcheck, c.oid)
    )
    FROM pg_policy p WHERE p.polrelid = c.oid ORDER BY p.polname
  )
)), '{}')
FROM pg_class c
WHERE c.oid = ANY ($1::oid[])
