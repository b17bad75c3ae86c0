-- Logs a run ($1, as JSON). If it held the lease ($2), it counts, and gives that back.
WITH run AS (
  SELECT * FROM jsonb_to_record($1) AS given (
    "jobId" text, "startedAt" timestamptz, "finishedAt" timestamptz, "durationMs" bigint,
    success boolean, error text, result jsonb, logs jsonb, manual boolean)
), logged AS (
  INSERT INTO rebase.cron_logs (job_id, started_at, finished_at, duration_ms, success, error, result, logs, manual, counted)
  SELECT *, $2 <> '' FROM run
), old_logs AS (
  DELETE FROM rebase.cron_logs USING run WHERE job_id = "jobId" AND started_at < now() - interval '30 days'
), old_claims AS (
  -- The newest stays, or catching up would run it again.
  DELETE FROM rebase.cron_claims USING run
  WHERE job_id = "jobId" AND slot < least(now() - interval '7 days', (SELECT max(slot) FROM rebase.cron_claims WHERE job_id = "jobId"))
)
UPDATE rebase.cron_job_state SET
  running_until = CASE WHEN running_by <> $2 THEN running_until END,
  running_by = nullif(running_by, $2),
  total_runs = total_runs + 1,
  total_failures = total_failures + (NOT success)::int,
  last_run_at = "startedAt", last_duration_ms = "durationMs", last_success = success, last_error = error
FROM run WHERE job_id = "jobId" AND $2 <> ''
