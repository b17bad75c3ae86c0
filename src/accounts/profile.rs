//! What people see and change of their own account. The field access of its collection holds here too.

use serde::Deserialize;
use serde_json::{Value, json};

use super::directory::Directory;
use super::{Account, Actor, check_text, given, invalid};
use crate::caller::ADMIN_ROLE;
use crate::db::Owner;
use crate::error::{Code, Result};
use crate::model::Access;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[expect(clippy::option_option, reason = "null clears, and an absent key keeps")]
pub(crate) struct Profile {
    #[serde(rename = "displayName", default, deserialize_with = "given")]
    display_name: Option<Option<String>>,
    #[serde(rename = "photoURL", default, deserialize_with = "given")]
    photo_url: Option<Option<String>>,
}

struct Change<'a> {
    name: &'static str,
    column: &'static str,
    max_chars: usize,
    value: Option<&'a str>,
}

impl Profile {
    pub(super) fn named(display_name: Option<String>) -> Self {
        Self { display_name: display_name.map(Some), photo_url: None }
    }

    /// Fails unless somebody with these roles may write these values.
    pub(super) fn require_access(&self, directory: &Directory, roles: &[String]) -> Result<()> {
        for Change { name, column, value, .. } in self.changes() {
            let Some(property) =
                directory.property(column).filter(|property| !property.is_excluded)
            else {
                continue;
            };
            if !allows(property.access.write.as_deref(), roles) {
                return Err(Code::FieldNotWritable
                    .because(format!("This account may not change its `{name}`.")));
            }
            let mut violations = Vec::new();
            property.judge(name, &value.into(), &mut violations);
            if let Some(violation) = violations.first() {
                return Err(invalid(format!("{violation}.")));
            }
        }
        Ok(())
    }

    pub(super) async fn apply(
        &self,
        directory: &Directory,
        owner: &Owner<'_>,
        uid: &str,
    ) -> Result<()> {
        let is_link =
            |text| url::Url::parse(text).is_ok_and(|url| ["https", "http"].contains(&url.scheme()));
        for Change { name, column, max_chars, value } in self.changes() {
            check_text(name, value, max_chars)?;
            let value = value.unwrap_or_default();
            if column == "photo_url" && !value.is_empty() && !is_link(value) {
                return Err(invalid("`photoURL` is not an http or https URL."));
            }
            owner
                .run(&directory.update(&format!("{column} = nullif($2, '')")), &[uid, value])
                .await?;
        }
        Ok(())
    }

    fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let all = [
            ("displayName", "display_name", 255, &self.display_name),
            ("photoURL", "photo_url", 2048, &self.photo_url),
        ];
        all.into_iter().filter_map(|(name, column, max_chars, value)| {
            Some(Change { name, column, max_chars, value: value.as_ref()?.as_deref() })
        })
    }
}

impl Directory {
    /// An account as its owner sees it.
    pub(super) fn profile(&self, account: &Account, provider: &str) -> Value {
        let is_readable = |column| {
            self.property(column)
                .is_none_or(|property| allows(property.access.read.as_deref(), &account.roles))
        };
        // A name or a photo that the collection does not serve is still the person's own.
        let is_shown = |column| {
            is_readable(column)
                || self.property(column).is_some_and(|property| property.is_excluded)
        };
        json!({
            "uid": account.uid,
            "email": account.email,
            "displayName": account.display_name.as_ref().filter(|_| is_shown("display_name")),
            "photoURL": account.photo_url.as_ref().filter(|_| is_shown("photo_url")),
            "providerId": provider,
            "isAnonymous": account.is_guest,
            "emailVerified": account.email_verified,
            "roles": account.roles,
            "metadata": if is_readable("metadata") { account.metadata.clone() } else { json!({}) },
        })
    }
}

impl Actor {
    /// The caller's own account, after `changes`.
    pub async fn profile(&self, changes: Option<Profile>) -> Result<Value> {
        let ((mut account, has_second_factor), directory) =
            (self.own_account().await?, self.accounts.directory().await?);
        if let Some(changes) = changes {
            changes.require_access(&directory, &account.roles)?;
            let (_, held, _) = self.accounts.hold(&account.uid, &account.epoch).await?;
            changes.apply(&directory, &held.owner(), &account.uid).await?;
            account = directory.lock(&held.owner(), &account.uid).await?.unwrap_or(account);
            held.commit().await?;
        }
        Ok(
            json!({ "user": directory.profile(&account, if has_second_factor { "mfa" } else { account.provider() }) }),
        )
    }
}

fn allows(allowed: Option<&[String]>, roles: &[String]) -> bool {
    let is_admin = roles.iter().any(|role| role == ADMIN_ROLE);
    Access::admits(allowed, is_admin, |allowed| allowed.iter().any(|role| roles.contains(role)))
}
