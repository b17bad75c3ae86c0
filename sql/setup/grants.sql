-- The grants that the role $1 lacks in order to use the tables and views $2: on those themselves,
-- and on whatever their policies, defaults, checks and triggers reach with the caller's rights.
-- $3 lists the partial grants that an earlier set-up made.
WITH RECURSIVE grantee AS (
  -- A role that does not exist yet will start with what everybody has.
  SELECT coalesce(min(rolname::text), 'public') AS name, min(oid) AS role
  FROM pg_roles WHERE rolname = $1::text
), relations AS MATERIALIZED (
  SELECT c.oid, c.relname, c.relkind, c.relnamespace, c.relacl, n.nspname
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
    AND c.relpersistence <> 't' AND (n.nspname <> 'rebase' OR c.oid = ANY ($2::oid[]))
), login_path AS MATERIALIZED (
  SELECT reset_val FROM pg_settings WHERE name = 'search_path'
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
      SELECT 'pg_class'::regclass, indexrelid, false FROM pg_index
      WHERE indrelid = needs.oid AND needs.privilege = 'INSERT'
      UNION ALL
      -- The defaults and checks of the columns' domains.
      SELECT of_domain.*
      FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid AND t.typtype = 'd', LATERAL (
        SELECT 'pg_type'::regclass, t.oid, true
        UNION ALL SELECT 'pg_constraint'::regclass, oid, false FROM pg_constraint WHERE contypid IN (t.oid, t.typbasetype)
      ) AS of_domain
      WHERE a.attrelid = needs.oid AND needs.privilege = 'INSERT'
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
    WHERE needs.privilege IN ('INSERT', 'UPDATE', 'DELETE') AND NOT tgisinternal
      AND (tgrelid = needs.oid OR tgrelid IN (
        SELECT relid FROM pg_class c, pg_partition_tree(c.oid) WHERE c.oid = needs.oid AND c.relkind = 'p'
      ))
    UNION ALL
    -- Postgres records nothing about a function's body, so that is read for names.
    SELECT named.oid, named.privilege
    FROM (
      SELECT
        -- Comments go, but not what looks like one inside a string.
        regexp_replace(
          coalesce(pg_get_function_sqlbody(oid), prosrc), $$('[^']*')|--[^\n]*|/\*(?:[^*]|\*+[^*/])*\*+/$$, '\1 ', 'g'
        ) AS text,
        regexp_split_to_array(replace(coalesce(
          (SELECT option_value FROM pg_options_to_table(proconfig) WHERE option_name = 'search_path'),
          (SELECT reset_val FROM login_path)
        ), '"', ''), '\s*,\s*') AS path
      FROM pg_proc
      WHERE oid = needs.oid AND oid >= 16384 AND NOT prosecdef AND needs.privilege IN ('EXECUTE', 'RUN')
    ) AS body, LATERAL (
      SELECT f.oid, 'EXECUTE'
      FROM regexp_matches(body.text, '(?:(\w+)\.)?(\w+)\s*\(', 'g') AS call(part)
      JOIN pg_proc f ON f.proname = lower(call.part[2])::name AND f.oid >= 16384
      JOIN pg_namespace n ON n.oid = f.pronamespace
        AND coalesce(n.nspname = lower(call.part[1]), n.nspname = ANY (body.path))
      UNION ALL
      SELECT r.oid, privilege
      -- A verb, and the list of tables with their aliases that follows it.
      FROM regexp_matches(
        body.text,
        $$\m((?:insert|merge)\s+into\s|update\s|delete\s+from\s|from\s|join\s|using\s|nextval\s*\(\s*')[\s(]*(?:only\s+)?$$
          || $$((?:(?:"[^"]+"|[\w.])+(?:\s+(?:as\s+)?(?!into\M)\w+)?\s*,\s*)*(?:"[^"]+"|[\w.])+)$$,
        'gi'
      ) AS found(part)
      CROSS JOIN regexp_matches(found.part[2], '(?:^|,)\s*(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)', 'g') AS item(name)
      CROSS JOIN LATERAL (
        SELECT oid, relkind FROM relations
        WHERE relname = CASE WHEN item.name[2] ~ '^"' THEN btrim(item.name[2], '"') ELSE lower(item.name[2]) END
          AND coalesce(lower(nspname) = lower(btrim(item.name[1], '"')), nspname = ANY (body.path))
        ORDER BY array_position(body.path, nspname::text)
        LIMIT 1
      ) AS r
      CROSS JOIN unnest(CASE
        WHEN r.relkind = 'S' THEN ARRAY['USAGE']
        WHEN found.part[1] ~* '^insert' THEN ARRAY[
          'INSERT',
          CASE WHEN body.text ~* '\m(returning|conflict)\M' THEN 'SELECT' END,
          CASE WHEN body.text ~* '\mdo\s+update\M' THEN 'UPDATE' END
        ]
        WHEN found.part[1] ~* '^merge' THEN ARRAY[
          'SELECT', 'INSERT', 'UPDATE', CASE WHEN body.text ~* '\mthen\s+delete\M' THEN 'DELETE' END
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
  -- Filters on some types have to name them, or their operators.
  UNION SELECT typnamespace FROM pg_type WHERE typtype IN ('b', 'c', 'd') AND typcategory <> 'A' AND oid IN (
    SELECT unnest(ARRAY[t.oid, t.typbasetype]) FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = ANY ($2::oid[])
  )
), missing(rank, kind, object, privilege, is_allowed, is_chosen, is_supporting) AS (
  SELECT 1, 'SCHEMA', oid::regnamespace::text, 'USAGE',
    has_schema_privilege(oid, 'USAGE WITH GRANT OPTION'), false, false
  FROM schemas, grantee
  WHERE NOT has_schema_privilege(grantee.name, oid, 'USAGE')
  UNION ALL
  SELECT 2, 'TABLE', r.oid::regclass::text, privilege,
    has_table_privilege(r.oid, privilege || ' WITH GRANT OPTION'),
    -- Somebody granted only some columns, or took some privileges away again.
    EXISTS (
      SELECT FROM pg_attribute a, aclexplode(a.attacl) AS held WHERE a.attrelid = r.oid AND held.grantee = role
    ) OR concat($1::text, ' ', r.oid::regclass) <> ALL ($3::text[]) AND EXISTS (
      SELECT FROM aclexplode(r.relacl) AS held WHERE held.grantee = role
    ),
    r.oid <> ALL ($2::oid[])
  FROM needs JOIN relations r USING (oid), grantee
  WHERE CASE WHEN r.relkind <> 'S' AND privilege IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE') THEN
    NOT has_table_privilege(grantee.name, r.oid, privilege)
  END
  UNION ALL
  SELECT 3, 'SEQUENCE', r.oid::regclass::text, 'USAGE',
    has_sequence_privilege(r.oid, 'USAGE WITH GRANT OPTION'), false, false
  FROM needs JOIN relations r USING (oid), grantee
  WHERE CASE WHEN r.relkind = 'S' THEN NOT has_sequence_privilege(grantee.name, r.oid, 'USAGE') END
  UNION ALL
  SELECT 4, 'ROUTINE', oid::regprocedure::text, 'EXECUTE',
    has_function_privilege(oid, 'EXECUTE WITH GRANT OPTION'), false, false
  FROM needs, grantee
  WHERE CASE WHEN privilege = 'EXECUTE' THEN NOT has_function_privilege(grantee.name, oid, 'EXECUTE') END
), grants AS (
  SELECT rank, object, json_build_object(
    'statement', format('GRANT %s ON %s %s TO %I', string_agg(DISTINCT privilege, ', '), kind, object, $1),
    'holder', concat($1::text, ' ', object),
    'object', object,
    'verdict', CASE WHEN is_chosen THEN 'chosen_by_hand' WHEN is_allowed THEN 'grant' ELSE 'not_owner' END,
    'is_supporting', is_supporting
  ) AS entry
  FROM missing
  GROUP BY rank, kind, object, is_allowed, is_chosen, is_supporting
)
SELECT coalesce(json_agg(entry ORDER BY rank, object), '[]') FROM grants
