-- Records that the account $1 allows the client $2 the scopes $3, and issues the code whose hash is $4.
WITH client AS (
  UPDATE rebase.mcp_clients SET allowed_at = now() WHERE client_id = $2
), consent AS (
  INSERT INTO rebase.mcp_consents (uid, client_id, scope) VALUES ($1, $2, $3)
  ON CONFLICT (uid, client_id) DO UPDATE SET scope = excluded.scope, granted_at = now()
)
INSERT INTO rebase.mcp_grants (uid, client_id, scope, code_hash, code_challenge, redirect_uri, issued_at, expires_at)
VALUES ($1, $2, $3, $4, $5, $6, clock_timestamp(), now() + interval '60 seconds')
