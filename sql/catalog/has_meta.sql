-- Null if `rebase.schema_meta` does not exist, else whether this login may read it.
SELECT coalesce((
  SELECT to_json(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = 'rebase' AND c.relname = 'schema_meta'
), 'null')
