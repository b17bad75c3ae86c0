-- The tables and views of the schemas $1, and what the role $2 may do with them.
-- The role need not exist yet: it then holds no privilege.
WITH RECURSIVE role AS (
  SELECT (SELECT oid FROM pg_roles WHERE rolname = $2) AS oid
), served AS (
  SELECT c.*, n.nspname
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = ANY ($1::text[])
    AND c.relkind IN ('r', 'p', 'f', 'v', 'm')
    AND NOT c.relispartition
    AND NOT EXISTS (
      SELECT FROM pg_depend d
      WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'
    )
), reads(root, oid) AS (
  -- Each relation reads itself, and a view also reads whatever its query does.
  SELECT oid, oid FROM served
  UNION
  SELECT reads.root, d.refobjid
  FROM reads
  JOIN pg_class v ON v.oid = reads.oid AND v.relkind = 'v'
  JOIN pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
  JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    AND d.refclassid = 'pg_class'::regclass
), may_read_tables AS (
  -- What a view reads through a function cannot be followed, so only the plainly harmless pass:
  -- an immutable function, an extension's scalar one, or SQL with no table and no further call.
  SELECT f.oid
  FROM pg_proc f
  JOIN pg_language l ON l.oid = f.prolang
  CROSS JOIN coalesce(pg_get_function_sqlbody(f.oid), f.prosrc) AS body
  WHERE f.oid IN (SELECT refobjid FROM pg_depend WHERE classid = 'pg_rewrite'::regclass)
    AND (f.prosecdef OR NOT (
      f.provolatile = 'i'
      OR l.lanname IN ('c', 'internal') AND NOT f.proretset
      OR l.lanname = 'sql' AND body !~* '\m(from|table)\M' AND NOT EXISTS (
        SELECT FROM pg_proc called
        WHERE called.oid >= 16384 AND called.pronamespace::regnamespace::text <> 'rebase'
          AND strpos(lower(body), lower(called.proname)) > 0
      )
    ))
), sources AS (
  SELECT reads.root, json_agg(json_build_object(
    'oid', c.oid::bigint,
    'name', c.oid::regclass::text,
    'view_version', (
      SELECT concat(c.xmin, ':', r.xmin) FROM pg_rewrite r
      WHERE c.relkind = 'v' AND r.ev_class = c.oid AND r.ev_type = '1'
    ),
    'gap', CASE
      WHEN c.relkind = 'm' THEN 'materialized'
      WHEN c.relkind = 'v' THEN CASE WHEN NOT EXISTS (
        SELECT FROM pg_options_to_table(c.reloptions)
        WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END
      ) THEN 'owner_rights'
      WHEN EXISTS (
        SELECT FROM pg_rewrite r
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        JOIN may_read_tables f ON d.refclassid = 'pg_proc'::regclass AND f.oid = d.refobjid
        WHERE r.ev_class = c.oid
      ) THEN 'opaque_function' END
      WHEN NOT c.relrowsecurity THEN 'rls_off'
      WHEN NOT c.relforcerowsecurity AND pg_has_role(role.oid, c.relowner, 'USAGE') THEN 'owned_by_role'
    END
  ) ORDER BY c.oid <> reads.root, c.oid) AS list
  FROM reads
  JOIN pg_class c ON c.oid = reads.oid AND c.relkind IN ('r', 'p', 'f', 'v', 'm')
  CROSS JOIN role
  GROUP BY reads.root
)
SELECT coalesce(json_agg(json_build_object(
  'oid', c.oid::bigint,
  'schema', c.nspname,
  'name', c.relname,
  'is_view', c.relkind IN ('v', 'm'),
  'comment', (
    SELECT description FROM pg_description
    WHERE objoid = c.oid AND classoid = 'pg_class'::regclass AND objsubid = 0
  ),
  'sources', sources.list,
  'is_granted', coalesce(
    has_schema_privilege(role.oid, c.relnamespace, 'USAGE')
      AND has_any_column_privilege(role.oid, c.oid, 'SELECT, INSERT'),
    false
  ),
  'last_column', c.relnatts,
  'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
  'intercepts_deletes', c.oid IN (
    SELECT ev_class FROM pg_rewrite WHERE ev_type = '4'
    UNION ALL
    -- The bits of ROW, BEFORE and DELETE.
    SELECT coalesce(pg_partition_root(tgrelid)::oid, tgrelid) FROM pg_trigger WHERE tgtype & 11 = 11
  ),
  'columns', (
    SELECT coalesce(json_agg(json_build_object(
      'number', a.attnum,
      'name', a.attname,
      'type_oid', a.atttypid::bigint,
      'type_name', format_type(a.atttypid, a.atttypmod),
      'not_null', a.attnotnull,
      'has_default', a.atthasdef OR a.attidentity <> '',
      'is_generated', a.attgenerated <> '' OR a.attidentity = 'a',
      'is_computed', a.attgenerated <> '',
      'can_select', coalesce(has_column_privilege(role.oid, c.oid, a.attnum, 'SELECT'), false),
      'can_insert', coalesce(has_column_privilege(role.oid, c.oid, a.attnum, 'INSERT'), false),
      'can_update', coalesce(has_column_privilege(role.oid, c.oid, a.attnum, 'UPDATE'), false),
      'unlinks_when_changed', (c.oid, a.attnum) IN (
        SELECT confrelid, unnest(confkey) FROM pg_constraint WHERE confupdtype IN ('n', 'd')
      ),
      'comment', d.description
    ) ORDER BY a.attnum), '[]')
    FROM pg_attribute a
    LEFT JOIN pg_description d
      ON d.objoid = c.oid AND d.classoid = 'pg_class'::regclass AND d.objsubid = a.attnum
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
  ),
  -- The primary key comes first.
  'unique_indexes', (
    SELECT coalesce(json_agg(json_build_object(
      'oid', i.indexrelid::bigint,
      'is_primary', i.indisprimary,
      'columns', (i.indkey::smallint[])[0:i.indnkeyatts - 1]
    ) ORDER BY NOT i.indisprimary, i.indnkeyatts, i.indexrelid), '[]')
    FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
      AND i.indpred IS NULL AND i.indexprs IS NULL
  ),
  'foreign_keys', (
    SELECT coalesce(json_agg(json_build_object(
      'columns', k.conkey,
      'target', k.confrelid::bigint,
      'target_columns', k.confkey
    ) ORDER BY k.conkey, k.oid), '[]')
    FROM pg_constraint k
    WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.conparentid = 0
  )
) ORDER BY c.nspname <> 'public', c.nspname, c.relname), '[]')
FROM served c
JOIN sources ON sources.root = c.oid
CROSS JOIN role
