-- Returns a row to one process in each hour.
INSERT INTO rebase.schema_meta AS old VALUES ('mcp_trimmed', rebase.iso(now()))
ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE old.value::timestamptz < now() - interval '1 hour'
RETURNING 'true'::json
