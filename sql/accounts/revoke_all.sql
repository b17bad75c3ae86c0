-- Ends all that was issued to the account $1.
WITH sessions AS (DELETE FROM rebase.refresh_tokens WHERE uid::text = $1::text),
  resets AS (DELETE FROM rebase.password_reset_tokens WHERE uid::text = $1::text),
  clients AS (DELETE FROM rebase.mcp_consents WHERE uid = $1::text)
UPDATE rebase.api_keys SET revoked_at = now(), updated_at = now()
WHERE owner_uid::text = $1::text AND revoked_at IS NULL
