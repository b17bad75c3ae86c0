-- What `rewind.sql` needs in order to bring a new clone back to how it is now.
CREATE FUNCTION pg_temp.rows_of(relation regclass, OUT number bigint) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('SELECT count(*) FROM ONLY %s', relation) INTO number;
END $$;

CREATE TEMPORARY TABLE mark AS
SELECT
  c.oid::regclass AS relation, c.relkind, pg_current_xact_id()::xid AS first_new,
  CASE c.relkind WHEN 'S' THEN pg_sequence_last_value(c.oid) ELSE pg_temp.rows_of(c.oid) END AS number
FROM pg_class c
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'S') AND c.relpersistence <> 't'
