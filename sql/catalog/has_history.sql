-- Whether the role $1 can record and read history on this login's connections.
SELECT to_json(EXISTS (
  SELECT FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = 'rebase' AND c.relname = 'mcp_history'
    AND has_schema_privilege($1, n.oid, 'USAGE')
    AND has_table_privilege($1, c.oid, 'INSERT')
    AND has_table_privilege(session_user, c.oid, 'DELETE')
))
