-- The type of the key $2 of the table $1, and whether that has all the columns $3. There is no
-- row if there is no such table.
SELECT json_build_array(
  min(atttypid::bigint) FILTER (WHERE attname = $2::text),
  array_agg(attname::text) @> $3::text[]
)
FROM pg_catalog.pg_attribute
WHERE attrelid = to_regclass($1) AND NOT attisdropped
HAVING count(*) > 0
