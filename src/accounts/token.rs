//! The tokens that this server signs. Each names its purpose, and is good for no other.

use std::time::Duration;

use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, get_current_timestamp,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Code, Result};
use crate::limits;
use crate::scope::{self, DATA_DELETE, DATA_READ, DATA_WRITE, Scopes};

pub(crate) struct Signer(String);

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Session,
    SecondFactor,
    McpAccess,
    Authorization,
    Download,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GrantClaims {
    pub uid: String,
    pub roles: Vec<String>,
    pub scope: String,
    pub client_id: String,
    pub grant: String,
    pub aud: String,
    pub iss: String,
}

impl Purpose {
    fn claim(self) -> Option<&'static str> {
        match self {
            Self::Session => None,
            Self::SecondFactor => Some("mfa-pending"),
            Self::McpAccess => Some("mcp-access"),
            Self::Download => Some("file-read"),
            Self::Authorization => Some("mcp-authorize-request"),
        }
    }
}

impl Signer {
    pub fn new(secret: String) -> Self {
        Self(secret)
    }

    /// The token, and the second at which it expires.
    pub fn sign(
        &self,
        purpose: Purpose,
        claims: &impl Serialize,
        lifetime: Duration,
    ) -> Result<(String, u64)> {
        let (mut claims, now) = (json!(claims), get_current_timestamp());
        let expiry = now + lifetime.as_secs();
        (claims["iat"], claims["exp"]) = (now.into(), expiry.into());
        if let Some(purpose) = purpose.claim() {
            claims["purpose"] = purpose.into();
        }
        let token = EncodingKey::from_secret(self.0.as_bytes())
            .and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key));
        Ok((
            token.map_err(|cause| {
                Code::InternalError.because(format!("A token cannot be signed: {cause}."))
            })?,
            expiry,
        ))
    }

    /// The claims and the expiry of a token that is ours, for this purpose, and not expired.
    pub fn verify<T: DeserializeOwned>(&self, purpose: Purpose, token: &str) -> Option<(T, u64)> {
        let mut validation = Validation::new(Algorithm::HS256);
        (validation.leeway, validation.validate_aud) = (0, false);
        let key = DecodingKey::from_secret(self.0.as_bytes()).ok()?;
        let claims: Value = jsonwebtoken::decode(token, &key, &validation).ok()?.claims;
        let expiry = claims["exp"]
            .as_u64()
            .filter(|_| claims.get("purpose") == purpose.claim().map(Value::from).as_ref())?;
        Some((serde_json::from_value(claims).ok()?, expiry))
    }
}

/// The data scopes in an OAuth `scope`, old names included. With none, it is reading.
pub(crate) fn granted_scopes(text: &str) -> Scopes {
    const MAX_BYTES: usize = 200;
    let known = text.split_whitespace().filter(|word| word.len() <= MAX_BYTES).flat_map(|word| {
        match (word, scope::parts(word)) {
            ("mcp:read", _) => vec![DATA_READ],
            ("mcp:write", _) => vec![DATA_WRITE, DATA_DELETE],
            (_, Some((action, _))) if scope::DATA.contains(&action) => vec![word],
            _ => Vec::new(),
        }
    });
    Some(known.take(limits::GRANTS).collect::<Scopes>())
        .filter(|scopes| !scopes.is_empty())
        .unwrap_or_else(|| [DATA_READ].into_iter().collect())
}
