-- A count that goes up when a delete from this table takes or unlinks rows of another. It comes
-- from the connection's own statistics, so it covers rows that the caller cannot see, and needs no
-- privilege.
SELECT CASE WHEN count(*) = 0 OR current_setting('track_counts')::boolean
  THEN concat(0, sum(CASE k.confdeltype
    WHEN 'c' THEN pg_stat_get_xact_tuples_deleted(k.conrelid)
    ELSE pg_stat_get_xact_tuples_updated(k.conrelid)
  END))
  ELSE 'unknown'
END
FROM pg_catalog.pg_constraint k
WHERE k.confdeltype IN ('c', 'n', 'd')
  AND k.confrelid IN (SELECT {table}::regclass UNION ALL SELECT relid FROM pg_partition_tree({table}::regclass))
  -- A row's own links go with it: those in a relation's own junction, or in a table that is two
  -- foreign keys and nothing else, neither of which is unique by itself, and that nothing points at.
  AND NOT (k.conrelid = ANY ({junctions}::oid[]) AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE confrelid = k.conrelid))
  AND NOT (
    k.confdeltype = 'c'
    AND (SELECT count(*) FROM pg_catalog.pg_constraint WHERE conrelid = k.conrelid AND contype = 'f') = 2
    AND ARRAY(SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid = k.conrelid AND attnum > 0 AND NOT attisdropped)
      <@ ARRAY(SELECT unnest(conkey) FROM pg_catalog.pg_constraint WHERE conrelid = k.conrelid AND contype = 'f')
    AND NOT EXISTS (
      SELECT FROM pg_catalog.pg_index i JOIN pg_catalog.pg_constraint f ON f.conrelid = i.indrelid AND f.contype = 'f'
      WHERE i.indrelid = k.conrelid AND i.indisunique AND i.indkey::smallint[] <@ f.conkey
    )
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE confrelid = k.conrelid)
  )
