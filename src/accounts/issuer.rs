//! Trusting the access tokens of an app's own OAuth server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use url::Url;

use super::{granted_scopes, sign_up::is_reserved};
use crate::caller::Caller;
use crate::error::{Code, Result};
use crate::fetch;

const KEYS_KEPT: Duration = Duration::from_mins(10);
/// How often a token that names an unknown key may cause a fetch.
const FETCH_INTERVAL: Duration = Duration::from_secs(5);
const CLOCK_SKEW_SECONDS: u64 = 5;
const DOCUMENT_BYTES: usize = 256 << 10;

pub(crate) struct OutsideIssuer {
    pub name: String,
    pub jwks_url: Url,
    pub audience: String,
    pub uid_claim: String,
    pub roles_claim: Option<String>,
    pub keys: Mutex<Keys>,
}

#[derive(Default)]
pub(crate) struct Keys {
    set: Vec<Jwk>,
    fetched: Option<Instant>,
    tried: Option<Instant>,
}

impl OutsideIssuer {
    /// The caller, and when the token was issued and expires, if it is good.
    pub(super) async fn verify(&self, token: &str) -> Result<Option<(Caller, u64, u64)>> {
        // With a shared secret, the public key itself could sign a token.
        let Some(header) = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac)
        else {
            return Ok(None);
        };
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.name]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW_SECONDS, true);
        let keys = self.keys_named(header.kid.as_ref()).await?;
        let verified =
            keys.iter().find_map(|key| jsonwebtoken::decode(token, key, &validation).ok());
        Ok(verified.and_then(|data| self.read(data.claims)))
    }

    fn read(&self, claims: Map<String, Value>) -> Option<(Caller, u64, u64)> {
        // A name may be a URL, or a path such as `realm_access.roles`.
        let claim = |name: &str| {
            let mut path = name.split('.');
            claims.get(name).or_else(|| {
                path.clone()
                    .skip(1)
                    .try_fold(claims.get(path.next()?)?, |value, key| value.get(key))
            })
        };
        let words = |value: Option<&Value>| match value {
            Some(Value::String(text)) => text.split_whitespace().map(str::to_owned).collect(),
            other => other
                .and_then(|list| serde_json::from_value::<Vec<String>>(list.clone()).ok())
                .unwrap_or_default(),
        };
        let uid = claim(&self.uid_claim)?;
        let uid = uid
            .as_str()
            .or_else(|| Some(uid.as_number()?.as_str()))
            .filter(|uid| !is_reserved(uid))?;
        let mut caller = Caller::user(uid)
            .with_roles(words(self.roles_claim.as_deref().and_then(claim)))
            .ok()?;
        caller.scopes = Some(Arc::new(granted_scopes(
            &words(claim("scope").or_else(|| claim("scp"))).join(" "),
        )));
        let second = |name| claims.get(name).and_then(Value::as_u64).unwrap_or(0);
        let (issued_at, expiry) = (second("iat"), second("exp"));
        Some((caller.with_claims(claims), issued_at, expiry))
    }

    async fn keys_named(&self, id: Option<&String>) -> Result<Vec<DecodingKey>> {
        let mut keys = self.keys.lock().await;
        let is_named = |key: &&Jwk| id.is_none() || key.common.key_id.as_ref() == id;
        let is_fresh = |keys: &Keys| keys.fetched.is_some_and(|at| at.elapsed() < KEYS_KEPT);
        let is_lacking = !is_fresh(&keys) || !keys.set.iter().any(|key| is_named(&key));
        if is_lacking && keys.tried.is_none_or(|at| at.elapsed() >= FETCH_INTERVAL) {
            let fetched = fetch::json(&self.jwks_url, fetch::Reach::Anywhere, DOCUMENT_BYTES).await;
            keys.tried = Some(Instant::now());
            match fetched {
                // A kind of key that we cannot read must not spoil the others.
                Ok(document) => {
                    let all = document["keys"].as_array().into_iter().flatten();
                    keys.set =
                        all.filter_map(|key| serde_json::from_value(key.clone()).ok()).collect();
                    keys.fetched = keys.tried;
                }
                Err(cause) => tracing::warn!(cause, "The outside issuer's keys cannot be fetched"),
            }
        }
        if !is_fresh(&keys) {
            return Err(Code::Overloaded
                .because("The issuer's keys cannot be fetched just now. Try again."));
        }
        Ok(keys
            .set
            .iter()
            .filter(is_named)
            .filter_map(|key| DecodingKey::from_jwk(key).ok())
            .collect())
    }
}
