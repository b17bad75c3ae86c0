-- Removes up to $4 of each: changes older than $1 days, a row's changes beyond its last $2, and
-- calls older than $3 days. Returns whether there may be more.
WITH old AS (
  SELECT id FROM rebase.mcp_history
  WHERE id < rpad(encode(timestamptz_send(now() - make_interval(days => $1::int)), 'hex'), 32, '0')::uuid
  LIMIT $4::int
), surplus AS (
  SELECT id FROM (
    SELECT id, row_number() OVER (PARTITION BY table_name, entity_id ORDER BY id DESC) AS place
    FROM rebase.mcp_history WHERE entity_id IS NOT NULL
  ) ranked
  WHERE place > $2::int LIMIT $4::int
), changes AS (
  DELETE FROM rebase.mcp_history WHERE id = ANY (ARRAY(TABLE old UNION TABLE surplus)) RETURNING 1
), calls AS (
  DELETE FROM rebase.mcp_audit WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM rebase.mcp_audit WHERE at < now() - make_interval(days => $3::int) LIMIT $4::int
  )) RETURNING 1
)
SELECT to_json(greatest((SELECT count(*) FROM changes), (SELECT count(*) FROM calls)) >= $4::int)
