-- The grants that the role $1 lacks in order to use the tables and views $2: on those themselves,
-- and on whatever their policies, defaults, checks and triggers reach with the caller's rights.
WITH RECURSIVE grantee AS (
  -- A role that does not exist yet will start with what everybody has.
  SELECT coalesce((SELECT rolname FROM pg_roles WHERE rolname = $1), 'public') AS name
), relations AS MATERIALIZED (
  SELECT c.oid, c.relname, c.relkind, c.relnamespace, n.nspname
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
    AND c.relpersistence <> 't' AND n.nspname <> 'rebase'
), needs(oid, privilege) AS (
  -- RUN is for a trigger's function, which needs no grant itself.
  SELECT oid, privilege
  FROM relations, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
  WHERE oid = ANY ($2::oid[]) AND (privilege = 'SELECT' OR relkind NOT IN ('v', 'm'))
  UNION
  SELECT next.oid, next.privilege
  FROM needs, LATERAL (
    -- What Postgres records as a dependency.
    SELECT d.refobjid, CASE
      WHEN d.refclassid = 'pg_proc'::regclass THEN 'EXECUTE'
      WHEN c.relkind = 'S' THEN 'USAGE'
      ELSE 'SELECT'
    END
    FROM (
      SELECT 'pg_policy'::regclass, oid, true FROM pg_policy
      WHERE polrelid = needs.oid AND needs.privilege IN ('SELECT', 'INSERT')
      UNION ALL
      SELECT 'pg_attrdef'::regclass, oid, true FROM pg_attrdef
      WHERE adrelid = needs.oid AND needs.privilege = 'INSERT'
      UNION ALL
      SELECT 'pg_constraint'::regclass, oid, false FROM pg_constraint
      WHERE conrelid = needs.oid AND contype = 'c' AND needs.privilege = 'INSERT'
      UNION ALL
      SELECT 'pg_rewrite'::regclass, r.oid, EXISTS (
        SELECT FROM pg_options_to_table(v.reloptions)
        WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END
      )
      FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'
      WHERE r.ev_class = needs.oid AND needs.privilege = 'SELECT'
    ) AS part(class, oid, reads_as_caller)
    JOIN pg_depend d ON d.classid = part.class AND d.objid = part.oid
    LEFT JOIN pg_class c ON c.oid = d.refobjid AND d.refclassid = 'pg_class'::regclass
    WHERE d.refclassid = 'pg_proc'::regclass OR part.reads_as_caller AND c.oid <> needs.oid
    UNION ALL
    SELECT tgfoid, 'RUN' FROM pg_trigger
    WHERE tgrelid = needs.oid AND NOT tgisinternal AND needs.privilege IN ('INSERT', 'UPDATE', 'DELETE')
    UNION ALL
    -- Postgres records nothing about a function's body, so that is read for names.
    SELECT named.oid, named.privilege
    FROM (
      SELECT coalesce(pg_get_function_sqlbody(oid), prosrc) AS text
      FROM pg_proc
      WHERE oid = needs.oid AND oid >= 16384 AND NOT prosecdef AND needs.privilege IN ('EXECUTE', 'RUN')
    ) AS body, LATERAL (
      SELECT f.oid, 'EXECUTE'
      FROM regexp_matches(body.text, '(\w+)\s*\(', 'g') AS call(name)
      JOIN pg_proc f ON f.proname = lower(call.name[1])::name AND f.oid >= 16384
      UNION ALL
      SELECT r.oid, privilege
      FROM regexp_matches(
        body.text,
        $$\m(insert\s+into\s|update\s|delete\s+from\s|from\s|join\s|nextval\s*\(\s*')[\s(]*(?:only\s+)?(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)$$,
        'gi'
      ) AS found(part)
      JOIN relations r ON lower(r.relname) = lower(btrim(found.part[3], '"'))
        AND lower(r.nspname) = lower(coalesce(btrim(found.part[2], '"'), r.nspname))
      CROSS JOIN unnest(CASE
        WHEN r.relkind = 'S' THEN ARRAY['USAGE']
        WHEN found.part[1] ~* '^insert' THEN ARRAY[
          'INSERT',
          CASE WHEN body.text ~* '\m(returning|conflict)\M' THEN 'SELECT' END,
          CASE WHEN body.text ~* '\mdo\s+update\M' THEN 'UPDATE' END
        ]
        WHEN found.part[1] ~* '^update' THEN ARRAY['UPDATE', 'SELECT']
        WHEN found.part[1] ~* '^delete' THEN ARRAY['DELETE', 'SELECT']
        ELSE ARRAY['SELECT']
      END) AS privilege
      WHERE privilege IS NOT NULL
    ) AS named(oid, privilege)
  ) AS next(oid, privilege)
), schemas AS (
  SELECT relnamespace AS oid FROM relations JOIN needs USING (oid)
  UNION SELECT pronamespace FROM pg_proc JOIN needs USING (oid) WHERE privilege = 'EXECUTE'
  -- Filters on some types have to name them.
  UNION SELECT t.typnamespace FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = ANY ($2::oid[]) AND t.typtype IN ('c', 'd')
), missing(rank, object, privilege, is_allowed) AS (
  SELECT 1, 'SCHEMA ' || oid::regnamespace, 'USAGE', has_schema_privilege(oid, 'USAGE WITH GRANT OPTION')
  FROM schemas, grantee
  WHERE NOT has_schema_privilege(grantee.name, oid, 'USAGE')
  UNION ALL
  SELECT 2, 'TABLE ' || r.oid::regclass, privilege, has_table_privilege(r.oid, privilege || ' WITH GRANT OPTION')
  FROM needs JOIN relations r USING (oid), grantee
  WHERE CASE WHEN r.relkind <> 'S' AND privilege IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE') THEN
    NOT has_table_privilege(grantee.name, r.oid, privilege)
    -- Somebody chose columns for this role. A grant on the table would undo that.
    AND NOT CASE WHEN privilege <> 'DELETE' THEN has_any_column_privilege(grantee.name, r.oid, privilege) ELSE false END
  END
  UNION ALL
  SELECT 3, 'SEQUENCE ' || r.oid::regclass, 'USAGE', has_sequence_privilege(r.oid, 'USAGE WITH GRANT OPTION')
  FROM needs JOIN relations r USING (oid), grantee
  WHERE CASE WHEN r.relkind = 'S' THEN NOT has_sequence_privilege(grantee.name, r.oid, 'USAGE') END
  UNION ALL
  SELECT 4, 'ROUTINE ' || oid::regprocedure, 'EXECUTE', has_function_privilege(oid, 'EXECUTE WITH GRANT OPTION')
  FROM needs, grantee
  WHERE CASE WHEN privilege = 'EXECUTE' THEN NOT has_function_privilege(grantee.name, oid, 'EXECUTE') END
), statements AS (
  SELECT rank, object, is_allowed,
    format('GRANT %s ON %s TO %I', string_agg(DISTINCT privilege, ', '), object, $1) AS statement
  FROM missing
  GROUP BY rank, object, is_allowed
)
SELECT coalesce(json_agg(
  json_build_object('statement', statement, 'is_allowed', is_allowed) ORDER BY rank, object
), '[]')
FROM statements
