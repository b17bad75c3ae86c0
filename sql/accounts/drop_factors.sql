-- Removes the second factors of the account $1.
WITH codes AS (DELETE FROM rebase.recovery_codes WHERE uid::text = $1::text)
DELETE FROM rebase.mfa_factors WHERE uid::text = $1::text
