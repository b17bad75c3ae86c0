//! Idempotency keys: a request that is sent again gets its first answer, and is not made again.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Actor, secret};
use crate::error::{Code, Result};

const MAX_BYTES: usize = 255;

impl Actor {
    /// Does `work` unless this caller has used `key` in the last day. `request` is a hash of what was asked.
    pub async fn once<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        request: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if key.is_empty() || key.len() > MAX_BYTES {
            return Err(
                Code::BadRequest.because(format!("An idempotency key has 1 to {MAX_BYTES} bytes."))
            );
        }
        self.confirm().await?;
        // The stored answer may hold what a caller with other rights could not read.
        let caller = self.caller();
        // Both the request and the answer can hold a password, so a copy of the table must tell neither.
        let keys = &self.accounts.settings.sealing_keys;
        let fingerprint = secret::hash(
            &json!([keys.first(), request, caller.roles(), caller.scopes.as_deref()]).to_string(),
        );
        let (accounts, own) = (&self.accounts, [self.uid(), key]);
        let claiming = "INSERT INTO rebase.mcp_idempotency_keys AS old (uid, key, fingerprint) VALUES ($1, $2, $3) \
            ON CONFLICT (uid, key) DO UPDATE SET fingerprint = $3, reply = NULL, created_at = now() \
            WHERE old.created_at < now() - interval '1 day' RETURNING 'true'::json";
        if accounts.one::<bool>(claiming, &[self.uid(), key, &fingerprint]).await?.is_none() {
            let reading = "SELECT json_build_array(fingerprint, reply) FROM rebase.mcp_idempotency_keys WHERE uid = $1 AND key = $2";
            return match accounts.one::<(String, Option<String>)>(reading, &own).await? {
                Some((first, _)) if first != fingerprint => {
                    Err(Code::IdempotencyKeyReused.because("This idempotency key was used for another request, or with other rights. Use a new one."))
                }
                found => found.and_then(|(_, reply)| serde_json::from_str(&secret::unseal(keys, &reply?)?).ok()).ok_or_else(|| {
                    Code::IdempotencyKeyInProgress.because("The first request with this key has not ended, or its outcome is unknown. Try again, or read the rows.")
                }),
            };
        }
        let outcome = work.await;
        // If this fails the key stays taken, which refuses a repeat and is safe.
        let _ = match &outcome {
            Ok(reply) => {
                let storing =
                    "UPDATE rebase.mcp_idempotency_keys SET reply = $3 WHERE uid = $1 AND key = $2";
                let sealed = secret::seal(keys, &json!(reply).to_string()).unwrap_or_default();
                accounts.run(storing, &[self.uid(), key, &sealed]).await
            }
            Err(error) if error.code == Code::WriteOutcomeUnknown => Ok(()),
            Err(_) => {
                accounts
                    .run(
                        "DELETE FROM rebase.mcp_idempotency_keys WHERE uid = $1 AND key = $2",
                        &own,
                    )
                    .await
            }
        };
        outcome
    }
}
