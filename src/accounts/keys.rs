//! API keys: a service's own, and personal ones that act as their owner.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rank::check_roles;
use super::{Actor, Credential, check_text, given, invalid, secret};
use crate::caller::{Caller, Channel};
use crate::db::{Held, Owner};
use crate::error::{Code, Error, Result, quoted};
use crate::limits;
use crate::model::Rights;
use crate::scope::{self, DATA_PLANE, Scopes};

pub(crate) const PREFIX: &str = "rk_";
/// What the uid of a service's key starts with.
pub(crate) const UID_PREFIX: &str = "api-key:";
const SHOWN_CHARS: usize = 12;
const PERSONAL_KEYS: u64 = 100;

const MASKED: &str = "json_build_object('id', id, 'name', name, 'kind', kind, 'key_prefix', key_prefix, 'scopes', scopes, \
    'roles', roles, 'owner_uid', owner_uid, 'rate_limit', rate_limit, 'created_by', created_by, 'created_at', rebase.iso(created_at), \
    'updated_at', rebase.iso(updated_at), 'last_used_at', rebase.iso(last_used_at), 'expires_at', rebase.iso(expires_at), \
    'revoked_at', rebase.iso(revoked_at), 'surfaces', reach -> 'surfaces', 'environment', reach -> 'environment')";

/// A new key needs `name` and `scopes`. An update changes what it names.
#[derive(Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(clippy::option_option, reason = "null clears, and an absent key keeps")]
pub(crate) struct KeyFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roles: Option<Vec<String>>,
    /// Requests in 15 minutes.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<Option<i32>>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keyring {
    /// All keys, of which new ones are a service's.
    All,
    /// The caller's personal ones.
    Own,
    /// The same, to list and revoke, which a project with no personal keys must still allow for tokens.
    Issued,
}

pub(super) struct NewSecret<'a> {
    pub kind: &'static str,
    pub token: String,
    /// Empty for a service's.
    pub owner_uid: &'a str,
    pub reach: Value,
}

impl Actor {
    /// The newest first.
    pub async fn list_keys(&self, keyring: Keyring) -> Result<Value> {
        let owner = self.owner_of(keyring).await?;
        let listing = format!(
            "SELECT {MASKED} FROM rebase.api_keys WHERE $1 = '' OR owner_uid = $1 ORDER BY created_at DESC LIMIT 10000"
        );
        Ok(json!({ "keys": self.accounts.store.rows::<Value>(&listing, &[owner]).await? }))
    }

    pub async fn key(&self, keyring: Keyring, id: &str) -> Result<Value> {
        let finding = format!(
            "SELECT {MASKED} FROM rebase.api_keys WHERE id::text = $2 AND ($1 = '' OR owner_uid = $1)"
        );
        self.accounts
            .one(&finding, &[self.owner_of(keyring).await?, id])
            .await?
            .ok_or_else(|| no_such_key(id))
    }

    /// The reply holds the key itself, which is never shown again.
    pub async fn create_key(&self, keyring: Keyring, mut fields: KeyFields) -> Result<Value> {
        let owner_uid = self.owner_of(keyring).await?;
        if fields.name.is_none() || fields.scopes.is_none() {
            return Err(invalid("A key needs a `name` and `scopes`."));
        }
        if keyring == Keyring::Own && (fields.roles.is_some() || fields.rate_limit.is_some()) {
            return Err(invalid(
                "A personal key has its owner's roles and the usual rate limit. Leave them out.",
            ));
        }
        self.check_fields(&mut fields).await?;
        let held = if keyring == Keyring::Own {
            self.hold_assured().await?.0
        } else {
            self.accounts.store.begin().await?
        };
        let kind = if keyring == Keyring::Own { "personal" } else { "service" };
        let token = format!("{PREFIX}live_{}", secret::random_hex(16));
        self.issue_key(held, NewSecret { kind, token, owner_uid, reach: Value::Null }, &fields)
            .await
    }

    pub(super) async fn issue_key(
        &self,
        held: Held,
        new: NewSecret<'_>,
        fields: &KeyFields,
    ) -> Result<Value> {
        let NewSecret { kind, token, owner_uid, reach } = new;
        let counting = "SELECT to_json(count(*)) FROM rebase.api_keys WHERE owner_uid = $1 AND revoked_at IS NULL";
        if held.owner().json::<u64>(counting, &[owner_uid]).await? >= PERSONAL_KEYS {
            return Err(invalid(format!(
                "A person has at most {PERSONAL_KEYS} keys. Revoke one first."
            )));
        }
        let creating = "INSERT INTO rebase.api_keys (name, scopes, kind, key_prefix, key_hash, owner_uid, created_by, reach, created_at) \
            VALUES ('', '[]', $1, $2, $3, nullif($4, ''), $5, $6, clock_timestamp()) RETURNING to_json(id)";
        let values = [
            kind,
            &token[..SHOWN_CHARS],
            &secret::hash(&token),
            owner_uid,
            self.uid(),
            &reach.to_string(),
        ];
        let id: String = held.owner().json(creating, &values).await?;
        let mut key = store(&held.owner(), &id, fields).await?;
        key["key"] = token.into();
        held.commit().await.map(|()| json!({ "key": key }))
    }

    pub async fn update_key(&self, id: &str, mut fields: KeyFields) -> Result<Value> {
        if self.managed_key(Keyring::All, id).await?["kind"] != "service" {
            return Err(invalid("A personal key can be revoked, but not changed."));
        }
        self.check_fields(&mut fields).await?;
        let held = self.accounts.store.begin().await?;
        let key = store(&held.owner(), id, &fields).await?;
        held.commit().await.map(|()| json!({ "key": key }))
    }

    pub async fn revoke_key(&self, keyring: Keyring, id: &str) -> Result<Value> {
        self.managed_key(keyring, id).await?;
        let revoking = "UPDATE rebase.api_keys SET revoked_at = now(), updated_at = now() WHERE id = $1 AND revoked_at IS NULL";
        self.accounts.run(revoking, &[id]).await.map(|()| json!({ "success": true }))
    }

    async fn managed_key(&self, keyring: Keyring, id: &str) -> Result<Value> {
        let key = Some(self.key(keyring, id).await?)
            .filter(|key| key["revoked_at"].is_null())
            .ok_or_else(|| no_such_key(id))?;
        let list = |name: &str| {
            serde_json::from_value::<Vec<String>>(key[name].clone()).unwrap_or_default()
        };
        let directory = self.accounts.directory().await?;
        if keyring == Keyring::All
            && self.refuse_excess(&directory.rights, &list("scopes"), &list("roles")).is_err()
        {
            return Err(Code::KeyOutranksCaller
                .because("This key holds scopes or roles that this caller does not."));
        }
        Ok(key)
    }

    /// The uid whose keys these are, or nothing for all keys.
    pub(super) async fn owner_of(&self, keyring: Keyring) -> Result<&str> {
        let has_personal_keys = self.accounts.directory().await?.rights.has_personal_keys;
        match (keyring, &self.credential) {
            (_, Credential::ApiKey { .. } | Credential::BaseToken(_)) => Err(by_a_key()),
            (Keyring::All, _) => Ok(""),
            (Keyring::Own, _) if !has_personal_keys => Err(Code::PersonalKeysDisabled.because(
                "This project has no personal keys. Set auth.personalKeys on its users collection.",
            )),
            (_, Credential::Session { .. }) if !self.caller().is_guest => Ok(self.uid()),
            _ => Err(Code::PersonalKeyNeedsAccount
                .because("Only a person with an account has personal keys.")),
        }
    }

    pub(super) async fn check_fields(&self, fields: &mut KeyFields) -> Result<()> {
        check_text("name", fields.name.as_deref(), 200)?;
        if fields.name.as_ref().is_some_and(|name| name.trim().is_empty())
            || fields.rate_limit.flatten().is_some_and(|limit| limit < 1)
        {
            return Err(invalid("`name` cannot be blank, and `rate_limit` is 1 or more."));
        }
        if let Some(Some(text)) = &mut fields.expires_at {
            let moment = text
                .parse::<jiff::Timestamp>()
                .ok()
                .filter(|moment| *moment > jiff::Timestamp::now());
            *text = moment
                .ok_or_else(|| {
                    invalid("`expires_at` is a moment in the future, such as 2031-01-31T12:00:00Z.")
                })?
                .to_string();
        }
        let (directory, roles) =
            (self.accounts.directory().await?, fields.roles.as_deref().unwrap_or_default());
        check_roles(roles)?;
        if let Some(scopes) = &mut fields.scopes {
            self.check_scopes(&directory.rights, scopes).await?;
            *scopes = scopes.iter().collect::<Scopes>().iter().map(str::to_owned).collect();
        }
        self.refuse_excess(&directory.rights, fields.scopes.as_deref().unwrap_or_default(), roles)
    }

    async fn check_scopes(&self, rights: &Rights, scopes: &[String]) -> Result<()> {
        let valid = rights.all();
        let refuse = |fault: String| {
            Code::InvalidScopes
                .because(format!("{fault} Valid: {valid}."))
                .with(json!({ "validScopes": valid }))
        };
        if !(1..=limits::GRANTS).contains(&scopes.len()) {
            return Err(refuse(format!("A key has 1 to {} scopes.", limits::GRANTS)));
        }
        for scope in scopes {
            let takes_target = |action: &str| {
                DATA_PLANE.iter().any(|(own, ..)| *own == action)
                    || rights.scopes.get(action).is_some_and(|own| own.target.is_some())
            };
            let known = scope::parts(scope).filter(|(action, target)| {
                valid.holds(action) && (target.is_none() || takes_target(action))
            });
            match known.ok_or_else(|| refuse(format!("There is no scope {}.", quoted(scope))))? {
                (action, _) if action.starts_with("keys:") => {
                    return Err(Code::KeyManagementScope
                        .because("No key can manage keys. Leave the keys: scopes out."));
                }
                (action, Some(target)) if scope::DATA.contains(&action) => {
                    let mut looking = Caller::service();
                    looking.channel = Channel::App;
                    let catalog = self.accounts.engine.session(looking).catalog().await?;
                    let names = || catalog.named_collections().map(|own| own.name.as_str());
                    if names().all(|name| name != target) {
                        let advice = crate::error::suggest(target, names());
                        return Err(Code::UnknownScopeTarget
                            .because(format!("{} names no collection. {advice}", quoted(scope))));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn refuse_excess(&self, rights: &Rights, scopes: &[String], roles: &[String]) -> Result<()> {
        let rank = self.rank(rights);
        if let Some(scope) = scopes.iter().find(|scope| !rank.is_admin && !rank.scopes.holds(scope))
        {
            return Err(Code::ScopeExceedsCreator.because(format!(
                "This caller does not hold {}, and so cannot give it.",
                quoted(scope)
            )));
        }
        match roles.iter().find(|role| !rank.is_admin && !self.caller().roles().contains(role)) {
            Some(role) => Err(Code::RoleExceedsCreator.because(format!(
                "This caller lacks the role {}, and so cannot give it.",
                quoted(role)
            ))),
            None => Ok(()),
        }
    }
}

async fn store(owner: &Owner<'_>, id: &str, fields: &KeyFields) -> Result<Value> {
    let columns = "name, scopes, roles, rate_limit, expires_at";
    let sql = format!(
        "UPDATE rebase.api_keys k SET ({columns}) = (SELECT {columns} FROM jsonb_populate_record(k, $2)), updated_at = now() \
         WHERE id = $1 RETURNING {MASKED}"
    );
    owner.json(&sql, &[id, &json!(fields).to_string()]).await
}

/// The moment, as `expires_at` takes it.
pub(crate) fn after_days(days: u16) -> String {
    (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(i64::from(days) * 24)).to_string()
}

pub(super) fn by_a_key() -> Error {
    Code::ApiKeySelfManagementForbidden
        .because("A key cannot manage keys. Sign in, or use the service key.")
}

fn no_such_key(id: &str) -> Error {
    Code::NotFound.because(format!("There is no key {}, or it is revoked.", quoted(id)))
}
