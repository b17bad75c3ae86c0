-- The database as the diff sees it: the relations of the schemas $1, or of all if there are none.
-- $2 lists our own roles.
WITH spaces AS (
  SELECT oid, nspname FROM pg_namespace
  WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), enums AS (
  SELECT t.oid, json_build_object('schema', n.nspname, 'name', t.typname) AS name
  FROM pg_type t JOIN spaces n ON n.oid = t.typnamespace
  WHERE t.typtype = 'e'
), actions(letter, action) AS (
  VALUES ('a', 'no action'), ('r', 'restrict'), ('c', 'cascade'), ('n', 'set null'), ('d', 'set default')
), tables AS (
  SELECT json_build_object(
    'oid', c.oid::bigint,
    'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'holds_rows', c.relkind IN ('r', 'p'),
    'file', c.relfilenode::bigint,
    'rows_changed', pg_stat_get_xact_tuples_deleted(c.oid) + pg_stat_get_xact_tuples_updated(c.oid),
    'has_rls', c.relrowsecurity,
    -- The roles that would lose their rows to row-level security.
    'other_users', ARRAY(
      SELECT r.name
      FROM (
        SELECT rolname::text FROM pg_roles
        WHERE NOT rolsuper AND NOT rolbypassrls AND rolname !~ '^(pg_|rebase_)' AND rolname <> ALL ($2::text[])
          AND NOT pg_has_role(oid, c.relowner, 'USAGE')
        UNION ALL SELECT 'public'
      ) AS r(name)
      WHERE NOT c.relrowsecurity AND c.relkind <> 'S' AND (
        has_any_column_privilege(r.name, c.oid, 'SELECT, INSERT, UPDATE') OR has_table_privilege(r.name, c.oid, 'DELETE')
      )
      ORDER BY 1
    ),
    'columns', ARRAY(
      SELECT json_build_object(
        'number', a.attnum,
        'name', a.attname,
        'sql_type', format_type(a.atttypid, a.atttypmod),
        'enum_type', (
          SELECT json_build_object('schema', s.nspname, 'name', t.typname)
          FROM pg_type t JOIN pg_namespace s ON s.oid = t.typnamespace
          WHERE t.oid = a.atttypid AND t.typtype = 'e'
        ),
        'is_not_null', a.attnotnull,
        'default', pg_get_expr(d.adbin, d.adrelid),
        'is_identity', a.attidentity <> '',
        'is_generated', a.attgenerated <> ''
      )
      FROM pg_attribute a
      LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
      ORDER BY a.attnum
    ),
    'constraints', ARRAY(
      SELECT json_build_object(
        'name', k.conname,
        'kind', k.contype,
        'columns', ARRAY(
          SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (k.conkey)
          ORDER BY array_position(k.conkey, attnum)
        ),
        'reference', CASE k.contype WHEN 'f' THEN json_build_object(
          'table', (
            SELECT json_build_object('schema', s.nspname, 'name', t.relname)
            FROM pg_class t JOIN pg_namespace s ON s.oid = t.relnamespace WHERE t.oid = k.confrelid
          ),
          'columns', ARRAY(
            SELECT attname FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)
            ORDER BY array_position(k.confkey, attnum)
          ),
          'on_delete', (SELECT action FROM actions WHERE letter = k.confdeltype::text),
          'on_update', (SELECT action FROM actions WHERE letter = k.confupdtype::text)
        ) END
      )
      FROM pg_constraint k
      WHERE k.conrelid = c.oid AND k.conparentid = 0 AND k.contype IN ('p', 'u', 'f', 'c', 'x')
      ORDER BY k.conname
    ),
    'indexes', ARRAY(
      SELECT json_build_object(
        'name', x.relname,
        'method', (SELECT amname FROM pg_am WHERE oid = x.relam),
        'is_unique', i.indisunique,
        'predicate', pg_get_expr(i.indpred, c.oid),
        'key_count', i.indnkeyatts,
        -- An expression has no name.
        'columns', ARRAY(
          SELECT coalesce((SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = part.number), '')
          FROM unnest(i.indkey::smallint[]) WITH ORDINALITY AS part(number, place) ORDER BY place
        ),
        'options', i.indoption::smallint[],
        'uses', ARRAY(
          SELECT a.attname FROM pg_depend d JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid
          WHERE d.classid = 'pg_class'::regclass AND d.objid = x.oid AND d.refobjid = c.oid
        )
      )
      FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
      WHERE i.indrelid = c.oid AND i.indisvalid
      ORDER BY x.relname
    ),
    'policies', ARRAY(
      SELECT json_build_object(
        'name', p.polname,
        'operation', CASE p.polcmd WHEN 'r' THEN 'select' WHEN 'a' THEN 'insert' WHEN 'w' THEN 'update' WHEN 'd' THEN 'delete' ELSE 'all' END,
        'is_restrictive', NOT p.polpermissive,
        'roles', ARRAY(
          SELECT CASE role WHEN 0 THEN 'public' ELSE pg_get_userbyid(role)::text END COLLATE "C"
          FROM unnest(p.polroles) AS role ORDER BY 1
        ),
        'using', pg_get_expr(p.polqual, c.oid),
        'check', pg_get_expr(p.polwithcheck, c.oid),
        'comment', (
          SELECT description FROM pg_description WHERE objoid = p.oid AND classoid = 'pg_policy'::regclass AND objsubid = 0
        ),
        'uses', ARRAY(
          SELECT DISTINCT jsonb_build_array(d.refobjid::bigint, d.refobjsubid) FROM pg_depend d
          WHERE d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refobjsubid > 0
        )
      )
      FROM pg_policy p WHERE p.polrelid = c.oid
      ORDER BY p.polname
    ),
    'stamps', ARRAY(
      SELECT json_build_array(t.tgname, convert_from(rtrim(t.tgargs, '\x00'::bytea), current_setting('server_encoding')))
      FROM pg_trigger t JOIN pg_proc f ON f.oid = t.tgfoid
      WHERE t.tgrelid = c.oid AND f.proname = 'stamp_column' AND f.pronamespace = to_regnamespace('rebase')
    )
  ) AS entry, n.nspname, c.relname
  FROM pg_class c JOIN spaces n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND (n.nspname = ANY ($1::text[]) OR cardinality($1::text[]) = 0)
)
SELECT json_build_object(
  'schemas', ARRAY(SELECT nspname FROM spaces),
  'extensions', ARRAY(SELECT extname FROM pg_extension),
  'helpers', ARRAY(SELECT proname FROM pg_proc WHERE pronamespace = to_regnamespace('rebase')),
  'enums', ARRAY(
    SELECT json_build_object('name', name, 'labels', ARRAY(
      SELECT enumlabel FROM pg_enum WHERE enumtypid = enums.oid ORDER BY enumsortorder
    ))
    FROM enums
  ),
  'tables', ARRAY(SELECT entry FROM tables ORDER BY nspname, relname)
)
