-- Credentials. Every secret is stored as its SHA-256, in hex. A uid has no foreign key, as the
-- project chooses the table of accounts and the type of its key. Something that was issued counts
-- only if it is no older than its account's tokens_valid_after.

CREATE TABLE IF NOT EXISTS rebase.api_keys (
  id           text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  name         text NOT NULL,
  kind         text NOT NULL,
  key_prefix   text NOT NULL,
  key_hash     text NOT NULL UNIQUE,
  scopes       jsonb NOT NULL,
  roles        jsonb NOT NULL DEFAULT '[]',
  owner_uid    text,
  rate_limit   integer,
  created_by   text NOT NULL,
  created_at   timestamptz NOT NULL DEFAULT now(),
  updated_at   timestamptz NOT NULL DEFAULT now(),
  last_used_at timestamptz,
  expires_at   timestamptz,
  revoked_at   timestamptz
);
CREATE INDEX IF NOT EXISTS api_keys_owner_uid_idx ON rebase.api_keys (owner_uid);

-- A session lasts for as long as it has a row here.
CREATE TABLE IF NOT EXISTS rebase.refresh_tokens (
  id                 text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  uid                text NOT NULL,
  session_id         text NOT NULL,
  token_hash         text NOT NULL UNIQUE,
  expires_at         timestamptz NOT NULL,
  revoked            boolean NOT NULL DEFAULT false,
  rotated_at         timestamptz,
  session_started_at timestamptz NOT NULL,
  aal                text NOT NULL,
  method             text NOT NULL,
  user_agent         text,
  ip_address         text,
  created_at         timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS refresh_tokens_uid_idx ON rebase.refresh_tokens (uid);
CREATE INDEX IF NOT EXISTS refresh_tokens_session_id_idx ON rebase.refresh_tokens (session_id);

CREATE TABLE IF NOT EXISTS rebase.password_reset_tokens (
  id         text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  uid        text NOT NULL,
  token_hash text NOT NULL UNIQUE,
  expires_at timestamptz NOT NULL,
  used_at    timestamptz,
  created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE IF NOT EXISTS rebase.mfa_factors (
  id                text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  uid               text NOT NULL,
  factor_type       text NOT NULL DEFAULT 'totp',
  secret_encrypted  text NOT NULL,
  friendly_name     text,
  verified          boolean NOT NULL DEFAULT false,
  last_used_counter bigint,
  created_at        timestamptz NOT NULL DEFAULT now(),
  updated_at        timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS mfa_factors_uid_idx ON rebase.mfa_factors (uid);

CREATE TABLE IF NOT EXISTS rebase.mfa_challenges (
  id          text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  factor_id   text NOT NULL REFERENCES rebase.mfa_factors ON DELETE CASCADE,
  verified_at timestamptz,
  ip_address  text,
  attempts    integer NOT NULL DEFAULT 0,
  expires_at  timestamptz NOT NULL,
  created_at  timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE IF NOT EXISTS rebase.recovery_codes (
  id         text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  uid        text NOT NULL,
  code_hash  text NOT NULL,
  used_at    timestamptz,
  created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS recovery_codes_uid_idx ON rebase.recovery_codes (uid);

-- OAuth. Deleting a client, a consent or a grant takes with it all that was issued under it.
CREATE TABLE IF NOT EXISTS rebase.mcp_clients (
  client_id     text PRIMARY KEY,
  name          text NOT NULL,
  redirect_uris jsonb NOT NULL,
  secret_hash   text,
  origin        text NOT NULL CHECK (origin IN ('operator', 'registration', 'document')),
  created_at    timestamptz NOT NULL DEFAULT now(),
  -- When a person last allowed it. One that never was is dropped after a day.
  allowed_at    timestamptz
);

CREATE TABLE IF NOT EXISTS rebase.mcp_consents (
  uid        text NOT NULL,
  client_id  text NOT NULL REFERENCES rebase.mcp_clients ON DELETE CASCADE,
  scope      text NOT NULL,
  granted_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (uid, client_id)
);
CREATE INDEX IF NOT EXISTS mcp_consents_client_id_idx ON rebase.mcp_consents (client_id);

-- One authorization: its code, and the family of tokens that follows from it.
CREATE TABLE IF NOT EXISTS rebase.mcp_grants (
  id             text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  uid            text NOT NULL,
  client_id      text NOT NULL,
  scope          text NOT NULL,
  code_hash      text NOT NULL UNIQUE,
  code_challenge text NOT NULL,
  redirect_uri   text NOT NULL,
  issued_at      timestamptz NOT NULL,
  redeemed_at    timestamptz,
  expires_at     timestamptz NOT NULL,
  FOREIGN KEY (uid, client_id) REFERENCES rebase.mcp_consents ON DELETE CASCADE
);
CREATE INDEX IF NOT EXISTS mcp_grants_uid_idx ON rebase.mcp_grants (uid, client_id);

CREATE TABLE IF NOT EXISTS rebase.mcp_refresh_tokens (
  token_hash  text PRIMARY KEY,
  family      text NOT NULL REFERENCES rebase.mcp_grants ON DELETE CASCADE,
  consumed_at timestamptz
);
CREATE INDEX IF NOT EXISTS mcp_refresh_tokens_family_idx ON rebase.mcp_refresh_tokens (family);

-- With no reply yet, the request is under way, or its outcome is unknown.
CREATE TABLE IF NOT EXISTS rebase.mcp_idempotency_keys (
  uid         text NOT NULL,
  key         text NOT NULL,
  fingerprint text NOT NULL,
  reply       text,
  created_at  timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (uid, key)
);

CREATE UNLOGGED TABLE IF NOT EXISTS rebase.mcp_rate_limits (
  bucket  text PRIMARY KEY,
  taken   bigint NOT NULL,
  ends_at timestamptz NOT NULL
);

CREATE TABLE IF NOT EXISTS rebase.cron_logs (
  id          text PRIMARY KEY DEFAULT gen_random_uuid()::text,
  job_id      text NOT NULL,
  started_at  timestamptz NOT NULL,
  finished_at timestamptz NOT NULL,
  duration_ms bigint NOT NULL,
  success     boolean NOT NULL,
  error       text,
  result      jsonb,
  logs        jsonb,
  manual      boolean NOT NULL DEFAULT false,
  counted     boolean NOT NULL DEFAULT true
);
CREATE INDEX IF NOT EXISTS cron_logs_job_id_started_at_idx ON rebase.cron_logs (job_id, started_at);

-- The instance that inserts a row runs that slot.
CREATE TABLE IF NOT EXISTS rebase.cron_claims (
  job_id     text NOT NULL,
  slot       timestamptz NOT NULL,
  claimed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (job_id, slot)
);

-- With no `enabled`, the job's file decides.
CREATE TABLE IF NOT EXISTS rebase.cron_job_state (
  job_id           text PRIMARY KEY,
  enabled          boolean,
  updated_at       timestamptz NOT NULL DEFAULT now(),
  updated_by       text,
  running_until    timestamptz,
  running_by       text,
  total_runs       bigint NOT NULL DEFAULT 0,
  total_failures   bigint NOT NULL DEFAULT 0,
  last_run_at      timestamptz,
  last_duration_ms bigint,
  last_success     boolean,
  last_error       text
);

-- A moment as replies spell it, in any time zone.
CREATE OR REPLACE FUNCTION rebase.iso(moment timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"');
GRANT EXECUTE ON FUNCTION rebase.iso TO PUBLIC;
