-- A count that goes up when rows are deleted or updated in the tables that a delete from this
-- one can cascade to. It comes from this session's own statistics, so it covers rows that the caller
-- cannot see, and needs no privilege.
SELECT CASE WHEN count(*) = 0 OR current_setting('track_counts')::boolean
  THEN concat(0, sum(pg_stat_get_xact_tuples_deleted(k.conrelid) + pg_stat_get_xact_tuples_updated(k.conrelid)))
  ELSE 'unknown'
END
FROM pg_catalog.pg_constraint k
WHERE k.confrelid = {table}::regclass AND k.confdeltype IN ('c', 'n', 'd')
  -- A row's own links go with it: those in a table that is two foreign keys and nothing else.
  AND NOT (
    k.confdeltype = 'c'
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE confrelid = k.conrelid)
    AND (SELECT count(*) FROM pg_catalog.pg_constraint WHERE conrelid = k.conrelid AND contype = 'f') = 2
    AND ARRAY(SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid = k.conrelid AND attnum > 0 AND NOT attisdropped)
      <@ ARRAY(SELECT unnest(conkey) FROM pg_catalog.pg_constraint WHERE conrelid = k.conrelid AND contype = 'f')
  )
