-- Functions beside the tables $1 that anybody may call, and that read one with their owner's rights.
SELECT
  f.oid::regprocedure::text AS subject,
  format('is SECURITY DEFINER, and so reads %s past row-level security for whoever calls it',
    string_agg(DISTINCT c.oid::regclass::text, ', ')) AS problem,
  CASE WHEN EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_policy'::regclass AND refclassid = 'pg_proc'::regclass AND refobjid = f.oid
  ) THEN format('a policy needs it, so move it out of reach: CREATE SCHEMA IF NOT EXISTS private; ALTER ROUTINE %s SET SCHEMA private; and name it with that schema in each function that calls it', f.oid::regprocedure)
  ELSE format('ALTER ROUTINE %s SECURITY INVOKER', f.oid::regprocedure) END AS fix
FROM pg_proc f
JOIN pg_roles owner ON owner.oid = f.proowner
JOIN pg_class c ON c.oid = ANY ($1::oid[]) AND c.relrowsecurity
  AND (owner.rolsuper OR owner.rolbypassrls OR NOT c.relforcerowsecurity AND pg_has_role(owner.oid, c.relowner, 'USAGE'))
WHERE f.prosecdef AND f.prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
  AND f.pronamespace IN (SELECT relnamespace FROM pg_class WHERE oid = ANY ($1::oid[]))
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = f.oid AND deptype = 'e')
  AND EXISTS (SELECT FROM aclexplode(coalesce(f.proacl, acldefault('f', f.proowner))) WHERE grantee <> f.proowner)
  AND lower(coalesce(pg_get_function_sqlbody(f.oid), f.prosrc)) ~ ('\m' || regexp_replace(lower(c.relname), '\W', '.', 'g') || '\M')
GROUP BY f.oid
