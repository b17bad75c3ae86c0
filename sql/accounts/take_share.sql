-- Takes $2 requests from the bucket $1, whose window is $3 seconds. Returns how many have been
-- taken in all, and the seconds that are left.
INSERT INTO rebase.mcp_rate_limits AS old VALUES ($1, $2, now() + make_interval(secs => $3))
ON CONFLICT (bucket) DO UPDATE SET
  taken = excluded.taken + CASE WHEN old.ends_at > now() THEN old.taken ELSE 0 END,
  ends_at = CASE WHEN old.ends_at > now() THEN old.ends_at ELSE excluded.ends_at END
RETURNING json_build_array(taken, ceil(extract(epoch FROM ends_at - now()))::int)
