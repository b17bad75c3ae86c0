-- One write to one row. An image maps "column type" to the value's text, which Postgres reads back
-- exactly. An id starts with the microsecond of its write, so it sorts by time and counts nothing.
CREATE TABLE IF NOT EXISTS rebase.mcp_history (
  id         uuid PRIMARY KEY,
  table_name text COLLATE "C" NOT NULL,
  -- A later table of the same name must not inherit the changes.
  relation   regclass NOT NULL,
  entity_id  text COLLATE "C",
  action     text NOT NULL,
  before     jsonb,
  after      jsonb,
  -- The images of the junction rows that went with a deleted row.
  links      jsonb,
  uid        text NOT NULL,
  via        text,
  by_agent   boolean NOT NULL,
  at         timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS mcp_history_row_idx ON rebase.mcp_history (table_name, entity_id, id);

-- A write is recorded, and history is judged, under the caller's role. Others may hold that role
-- too, so it reaches this table only on a connection of the login that keeps it.
ALTER TABLE rebase.mcp_history ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS through_its_keeper ON rebase.mcp_history;
CREATE POLICY through_its_keeper ON rebase.mcp_history
  USING ((SELECT has_table_privilege(session_user, 'rebase.mcp_history'::regclass, 'DELETE')));

CREATE OR REPLACE FUNCTION rebase.record_change(
  table_name text, relation regclass, entity_id text, action text, by_agent boolean, before jsonb, after jsonb, links jsonb
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  moment timestamptz := pg_catalog.clock_timestamp();
BEGIN
  IF before IS DISTINCT FROM after THEN
    INSERT INTO rebase.mcp_history VALUES (
      pg_catalog.encode(pg_catalog.timestamptz_send(moment) || pg_catalog.float8send(pg_catalog.random()), 'hex')::uuid,
      table_name, relation, entity_id, action, before, after, links,
      pg_catalog.current_setting('app.uid'), nullif(pg_catalog.current_setting('rebase.via', true), ''), by_agent, moment
    );
  END IF;
  RETURN true;
END $$;

-- Whether a type of the app's own still takes an old value: its labels or its checks may have changed.
CREATE OR REPLACE FUNCTION rebase.can_hold(own regtype, old text) RETURNS boolean LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  EXECUTE pg_catalog.format('SELECT $1::%s', own) USING old;
  RETURN true;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
  RETURN false;
END $$;
GRANT EXECUTE ON FUNCTION rebase.record_change, rebase.can_hold TO PUBLIC;

-- Calls of one shape, by one caller, with one outcome, within about a second of `at`.
CREATE TABLE IF NOT EXISTS rebase.mcp_audit (
  at      timestamptz NOT NULL,
  uid     text NOT NULL,
  via     text,
  surface text NOT NULL,
  tool    text NOT NULL,
  shape   json NOT NULL,
  outcome text NOT NULL,
  calls   bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS mcp_audit_at_idx ON rebase.mcp_audit (at);
CREATE INDEX IF NOT EXISTS mcp_audit_uid_idx ON rebase.mcp_audit (uid, at);

-- What a token of basedb's kind is held to: `surfaces` and `environment`.
ALTER TABLE rebase.api_keys ADD COLUMN IF NOT EXISTS reach jsonb;
