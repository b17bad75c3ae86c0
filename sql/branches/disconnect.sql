-- While the backend $4 waits to copy the database $1, this ends the idle connections that
-- application $2 had to it, and if $3, everybody else's too. Ours come back by themselves.
SELECT to_json(count(pg_terminate_backend(pid)))
FROM pg_stat_activity
WHERE datname = $1 AND usename IS NOT NULL AND pid <> $4::int
  AND EXISTS (SELECT FROM pg_stat_activity WHERE pid = $4::int AND state = 'active')
  AND CASE WHEN application_name = $2
    -- A connection also looks idle between the steps of its login.
    THEN state = 'idle' AND backend_start < now() - interval '1 second'
    ELSE $3::boolean
  END
