-- This login's test databases whose maker no longer holds its lock, which is in the space $1.
SELECT coalesce(json_agg(datname), '[]')
FROM pg_database
WHERE datname ~ '^rebase_test_[0-9]+_[0-9]+$' AND pg_has_role(datdba, 'USAGE')
  AND NOT EXISTS (
    SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = $1::oid AND objid::text = split_part(datname, '_', 3)
  )
