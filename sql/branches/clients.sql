-- Who is connected to the database $1, other than our own processes.
SELECT coalesce(json_agg(
  format('%s (pid %s, user %s)', coalesce(nullif(application_name, ''), 'a client'), pid, usename) ORDER BY pid
), '[]')
FROM pg_stat_activity
WHERE datname = $1 AND usename IS NOT NULL AND application_name <> $2 AND pid <> pg_backend_pid()
