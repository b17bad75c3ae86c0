//! basedb's tokens. They are personal keys with three levels of access, which can be held to one
//! surface and one environment.

use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::{KeyFields, Keyring, NewSecret};
use super::{Accounts, Actor, invalid, secret};
use crate::branches::Branches;
use crate::caller::Channel;
use crate::error::{Code, Error, Result, quoted};
use crate::scope;

pub(crate) const PREFIX: &str = "bdb_";
/// In 15 minutes.
const RATE_LIMIT: i32 = 3600;

/// What is known of a live token.
#[derive(PartialEq, Eq, Deserialize)]
pub(crate) struct BaseToken {
    pub id: String,
    pub name: String,
    pub key_prefix: String,
    pub expires_at: Option<String>,
    pub rate_limit: u64,
    /// The only one that it opens.
    pub environment: Option<String>,
    surfaces: Vec<Surface>,
}

/// Each level has those before it.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Access {
    Read,
    Write,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Surface {
    Rest,
    Mcp,
}

pub(crate) struct NewToken {
    pub owner_email: String,
    pub name: String,
    pub access: Access,
    pub surfaces: Vec<Surface>,
    pub environment: Option<String>,
    pub expires_at: Option<String>,
}

impl BaseToken {
    pub(super) fn opens(&self, channel: Channel) -> bool {
        self.surfaces.contains(if channel == Channel::App { &Surface::Rest } else { &Surface::Mcp })
    }
}

impl Actor {
    /// The same caller, on an environment that their token opens, with that environment's name.
    pub async fn enter(&self, branches: &Branches, asked: Option<&str>) -> Result<(Self, String)> {
        let name = branches.environment(asked, self.only_environment()).await?;
        Ok((self.clone().on(&branches.engine_of(&name)?).await?, name))
    }

    pub fn only_environment(&self) -> Option<&str> {
        self.base_token()?.environment.as_deref()
    }

    /// For whoever manages all keys. The reply holds the token itself, which is never shown again.
    pub async fn create_token(&self, new: NewToken) -> Result<Value> {
        self.owner_of(Keyring::All).await?;
        let owner = self.accounts.account_by_email(&new.owner_email).await?;
        let owner = owner.filter(|account| !account.is_disabled).ok_or_else(|| {
            invalid(format!("No active account has the address {}.", quoted(&new.owner_email)))
        })?;
        let mut fields = KeyFields {
            name: Some(new.name),
            scopes: Some(
                scope::DATA[..=new.access as usize].iter().map(|&own| own.to_owned()).collect(),
            ),
            roles: None,
            rate_limit: Some(Some(RATE_LIMIT)),
            expires_at: Some(new.expires_at),
        };
        self.check_fields(&mut fields).await?;
        let (_, held, _) = self.accounts.hold(&owner.uid, &owner.epoch).await?;
        let token = format!("{PREFIX}{}_{}", secret::random_hex(4), secret::random_base62(43));
        let reach = json!({ "surfaces": new.surfaces, "environment": new.environment });
        let secret = NewSecret { kind: "token", token, owner_uid: &owner.uid, reach };
        self.issue_key(held, secret, &fields).await
    }
}

impl Accounts {
    /// Only somebody who has had the token can ask, so it tells a stranger nothing.
    pub async fn why_token_is_refused(&self, token: &str, refusal: &Error) -> &'static str {
        let asking = "SELECT to_json(revoked_at IS NOT NULL) FROM rebase.api_keys \
                      WHERE key_hash = $1 AND (revoked_at IS NOT NULL OR expires_at <= now())";
        match self.one(asking, &[&secret::hash(token)]).await {
            Ok(Some(false)) => "TOKEN_EXPIRED",
            Ok(Some(true)) => "TOKEN_REVOKED",
            _ if refusal.code == Code::Unauthorized => "TOKEN_INVALID",
            _ => "TOKEN_REVOKED",
        }
    }
}
