-- The policies on the tables of the schemas $1, and whether they bind the role $2.
WITH RECURSIVE policies AS (
  SELECT p.*, pg_get_expr(p.polqual, p.polrelid) AS qual
  FROM pg_policy p
  JOIN pg_class c ON c.oid = p.polrelid
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = ANY ($1::text[])
), functions AS (
  SELECT oid, proname, coalesce(pg_get_function_sqlbody(oid), prosrc) AS body
  FROM pg_proc
  WHERE oid >= 16384
    AND prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql'))
), calls(root, oid, body) AS (
  -- Postgres does not record what a function's body calls, so that is matched by name.
  SELECT oid, oid, body FROM functions
  WHERE oid IN (SELECT refobjid FROM pg_depend WHERE classid = 'pg_policy'::regclass)
  UNION
  SELECT calls.root, f.oid, f.body
  FROM calls
  JOIN functions f ON strpos(calls.body, f.proname || '(') > 0
)
SELECT coalesce(json_agg(json_build_object(
  'table', p.polrelid::bigint,
  'name', p.polname,
  'is_permissive', p.polpermissive,
  'covers_reads', p.polcmd IN ('r', '*'),
  'is_always_true', p.qual IS NOT DISTINCT FROM 'true',
  'names_database_user', concat(p.qual, pg_get_expr(p.polwithcheck, p.polrelid))
    ~ '\m(CURRENT_USER|SESSION_USER|CURRENT_ROLE)\M',
  'roles', ARRAY(SELECT rolname FROM pg_roles WHERE oid = ANY (p.polroles) ORDER BY 1),
  'binds_role', 0 = ANY (p.polroles) OR EXISTS (
    SELECT FROM pg_roles r, unnest(p.polroles) AS target
    WHERE r.rolname = $2 AND pg_has_role(r.oid, nullif(target, 0), 'USAGE')
  ),
  'settings', ARRAY(
    SELECT DISTINCT lower(found[1])
    FROM (
      SELECT concat(p.qual, ' ', pg_get_expr(p.polwithcheck, p.polrelid))
      UNION ALL
      SELECT calls.body
      FROM pg_depend d
      JOIN calls ON calls.root = d.refobjid AND d.refclassid = 'pg_proc'::regclass
      WHERE d.classid = 'pg_policy'::regclass AND d.objid = p.oid
    ) AS code(text),
    regexp_matches(code.text, $$current_setting\s*\(\s*'([^'.]+\.[^']+)'$$, 'gi') AS found
    ORDER BY 1
  )
) ORDER BY p.polrelid, p.polname), '[]')
FROM policies p
