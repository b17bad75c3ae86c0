//! User administration.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::directory::Directory;
use super::profile::Profile;
use super::recovery::Occasion;
use super::sign_up::{NewAccount, checked_email, email_taken, is_reserved};
use super::{Account, Accounts, Actor, Mailer, invalid, password};
use crate::caller::ADMIN_ROLE;
use crate::db::{Held, Owner};
use crate::error::{Code, Error, Result, quoted, suggest};
use crate::limits;
use crate::plan::cascade;
use crate::scope::{ADMIN_PLANE, DATA_PLANE};
use crate::value::array_literal;

const SORTS: [(&str, &str); 4] = [
    ("createdAt", "created_at"),
    ("updatedAt", "updated_at"),
    ("email", "email"),
    ("displayName", "display_name"),
];
const DEFAULT_PAGE: u64 = 25;
const IDS: usize = 100;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct UserQuery {
    limit: Option<u64>,
    offset: Option<u32>,
    /// Part of an address or a name.
    search: Option<String>,
    role: Option<String>,
    order_by: Option<String>,
    order_dir: Option<String>,
    /// Uids, joined by commas.
    ids: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NewUser {
    /// For an app that has uids of its own.
    uid: Option<String>,
    email: String,
    password: Option<String>,
    display_name: Option<String>,
    roles: Option<Vec<String>>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
pub(crate) struct UserChanges {
    pub(super) email: Option<String>,
    pub(super) password: Option<String>,
    pub(super) roles: Option<Vec<String>>,
    pub(super) disabled: Option<bool>,
    #[serde(flatten)]
    profile: Profile,
}

impl Accounts {
    pub async fn list_users(&self, query: UserQuery) -> Result<Value> {
        let ids: Vec<_> = query.ids.iter().flat_map(|ids| ids.split(',')).map(str::trim).collect();
        let (limit, offset) =
            (query.limit.unwrap_or(DEFAULT_PAGE.max(ids.len() as u64)), query.offset.unwrap_or(0));
        if !(1..=limits::PAGE_ROWS).contains(&limit) || ids.len() > IDS {
            return Err(invalid(format!(
                "`limit` is from 1 to {}, and `ids` takes at most {IDS}.",
                limits::PAGE_ROWS
            )));
        }
        let sort = query.order_by.as_deref().unwrap_or(SORTS[0].0);
        let (_, column) = SORTS.iter().find(|(name, _)| *name == sort).ok_or_else(|| {
            Code::InvalidOrderBy.because(format!(
                "Accounts are not sorted by {}. {}",
                quoted(sort),
                suggest(sort, SORTS.map(|(name, _)| name))
            ))
        })?;
        let given = query.order_dir.as_deref().unwrap_or("desc");
        let direction = ["asc", "desc"].into_iter().find(|word| word.eq_ignore_ascii_case(given));
        let direction =
            direction.ok_or_else(|| Code::InvalidOrderBy.because("`orderDir` is asc or desc."))?;

        let directory = self.directory().await?;
        let Directory { table, key, is_present, .. } = &*directory;
        let matching = format!(
            "FROM {table} u WHERE {is_present} AND strpos(lower(concat_ws(' ', u.email, u.display_name)), lower($1)) > 0 \
             AND ($2 = '' OR $2 = ANY (u.roles)) AND ({} OR u.{key} = ANY ($3))",
            ids.is_empty()
        );
        let sql = format!(
            "SELECT json_build_array((SELECT count(*) {matching}), \
             ARRAY(SELECT {} {matching} ORDER BY u.{column} {direction}, u.{key} LIMIT {limit} OFFSET {offset}))",
            directory.account()
        );
        let ids = array_literal(ids.iter().filter(|id| directory.fits(id)));
        let parameters = [query.search.as_deref(), query.role.as_deref(), Some(&ids)]
            .map(Option::unwrap_or_default);
        let found = if directory.exists() { self.one(&sql, &parameters).await? } else { None };
        let (total, accounts): (u64, Vec<Account>) = found.unwrap_or_default();
        Ok(
            json!({ "users": accounts.iter().map(Account::to_record).collect::<Value>(), "total": total, "limit": limit, "offset": offset }),
        )
    }

    pub async fn user(&self, uid: &str) -> Result<Value> {
        Ok(
            json!({ "user": self.account(uid).await?.ok_or_else(|| no_such_user(uid))?.to_record() }),
        )
    }

    pub async fn roles(&self) -> Result<Value> {
        let rights = &self.directory().await?.rights;
        let admin =
            json!({ "id": ADMIN_ROLE, "name": "Admin", "scopes": rights.all(), "builtIn": true });
        let declared = rights.roles.iter().map(|(id, role)| json!({ "id": id, "name": role.name, "scopes": role.scopes, "builtIn": false }));
        Ok(json!({ "roles": std::iter::once(admin).chain(declared).collect::<Value>() }))
    }

    /// Lets somebody in who has no password: by a mail if one can be sent, or else by a temporary one.
    pub(super) async fn hand_over(&self, account: &Account, occasion: Occasion) -> Result<Value> {
        let has_mail = !matches!(self.settings.mailer, Ok(Mailer::Absent | Mailer::Outbox(..)));
        if has_mail && self.mail_link(account, occasion).await.is_ok() {
            return Ok(json!({ "invitationSent": true }));
        }
        let temporary = password::temporary();
        let hash = password::hash(&temporary).await?;
        let (directory, held) = (self.directory().await?, self.store.begin().await?);
        directory.set_password(&held.owner(), &account.uid, &hash).await?;
        held.commit().await?;
        let mut reply = json!({ "invitationSent": false, "temporaryPassword": temporary });
        if has_mail {
            reply["emailDeliveryFailed"] = true.into();
        }
        Ok(reply)
    }
}

impl Actor {
    /// Every scope there is, and those that this caller holds.
    pub async fn scopes(&self) -> Result<Value> {
        let rights = &self.accounts.directory().await?.rights;
        let data =
            DATA_PLANE.iter().map(|(scope, label, target)| (*scope, *label, "data", Some(*target)));
        let admin = ADMIN_PLANE.iter().map(|(scope, label)| (*scope, *label, "admin", None));
        let own = rights
            .scopes
            .iter()
            .map(|(scope, own)| (scope.as_str(), own.label.as_str(), "app", own.target.as_deref()));
        let entry = |(scope, label, plane, target)| json!({ "scope": scope, "label": label, "plane": plane, "target": target });
        Ok(
            json!({ "scopes": data.chain(admin).chain(own).map(entry).collect::<Value>(), "held": self.rank(rights).scopes }),
        )
    }

    pub async fn create_user(
        &self,
        NewUser { uid, email, password, display_name, roles }: NewUser,
    ) -> Result<Value> {
        let directory = self.accounts.provide().await?;
        let roles =
            roles.unwrap_or_else(|| Vec::from_iter(self.accounts.settings.default_role.clone()));
        self.rank(&directory.rights).may_grant(&roles)?;
        if let Some(uid) = &uid {
            if is_reserved(uid) || !directory.fits(uid) {
                return Err(invalid(format!(
                    "{} cannot be a uid: it is reserved, or does not fit the accounts' key.",
                    quoted(uid)
                )));
            }
            if self.accounts.account(uid).await?.is_some() {
                return Err(Code::UidExists.because("An account with this uid exists already."));
            }
        }
        let (email, password_hash) =
            (checked_email(&email)?, hash_if_given(password.as_deref()).await?);
        let held = self.accounts.store.begin().await?;
        let new = NewAccount {
            uid,
            email,
            display_name,
            password_hash,
            roles,
            is_verified: true,
            is_guest: false,
        };
        let account = directory.insert(&held.owner(), new).await?;
        held.commit().await?;
        self.with_way_in(&account, password.is_some(), Occasion::Invitation).await
    }

    pub async fn update_user(&self, uid: &str, changes: UserChanges) -> Result<Value> {
        let hash = hash_if_given(changes.password.as_deref()).await?;
        let (directory, held, account) = self.hold_user(uid).await?;
        let owner = held.owner();
        self.may_change(&directory, &owner, &account, &changes).await?;
        changes.profile.apply(&directory, &owner, uid).await?;
        let email = changes.email.as_deref().map(checked_email).transpose()?;
        let columns = [
            ("email = $2", email),
            ("roles = $2", changes.roles.as_ref().map(array_literal)),
            (
                "disabled_at = CASE WHEN $2 THEN coalesce(disabled_at, now()) END",
                changes.disabled.map(|flag| flag.to_string()),
            ),
        ];
        for (assignment, value) in &columns {
            let Some(value) = value else { continue };
            owner.run(&directory.update(assignment), &[uid, value]).await.map_err(email_taken)?;
        }
        let account = directory.follow_change(&owner, account, hash.as_deref()).await?;
        held.commit().await.map(|()| json!({ "user": account.to_record() }))
    }

    pub async fn delete_user(&self, uid: &str) -> Result<Value> {
        let (directory, held, account) = self.hold_user(uid).await?;
        let owner = held.owner();
        self.may_delete(&directory, &owner, &account).await?;
        directory.forget(&owner, uid).await?;
        let counting =
            format!("SELECT to_json(({}))", cascade::dependents_touched(&directory.table, &[]));
        let before: String = owner.json(&counting, &[]).await?;
        let deleting = format!("DELETE FROM {} WHERE {} = $1", directory.table, directory.key);
        owner.run(&deleting, &[uid]).await.map_err(|error| {
if !error.code.is_postgres("23503") { return error; }
let advice = "Other rows still point at this account. Delete or move those first, or disable it.";
error.code.because(advice).with(json!({ "referenced": true }))
})?;
        if self.caller().is_agent()
            && (before == "unknown" || owner.json::<String>(&counting, &[]).await? != before)
        {
            return Err(Code::DeleteCascades.because("Other rows would go with this account or lose their link, so it was not deleted. Disable it instead."));
        }
        held.commit().await.map(|()| json!({ "success": true }))
    }

    pub async fn reset_user_password(&self, uid: &str, password: Option<&str>) -> Result<Value> {
        let hash = hash_if_given(password).await?;
        let (directory, held, account) = self.hold_user(uid).await?;
        directory.revoke_all(&held.owner(), uid).await?;
        let account = directory.follow_change(&held.owner(), account, hash.as_deref()).await?;
        held.commit().await?;
        self.with_way_in(&account, password.is_some(), Occasion::Reset).await
    }

    pub async fn drop_user_factors(&self, uid: &str) -> Result<Value> {
        let (directory, held, _) = self.hold_user(uid).await?;
        directory.forget(&held.owner(), uid).await?;
        held.commit().await.map(|()| json!({ "success": true }))
    }

    pub(super) async fn may_change(
        &self,
        directory: &Directory,
        owner: &Owner<'_>,
        account: &Account,
        changes: &UserChanges,
    ) -> Result<()> {
        changes.roles.iter().try_for_each(|roles| self.rank(&directory.rights).may_grant(roles))?;
        let is_disabling = changes.disabled == Some(true);
        if is_disabling && account.uid == self.uid() {
            return Err(Code::SelfDisable
                .because("Nobody can disable their own account. Ask another admin."));
        }
        if is_disabling
            || changes
                .roles
                .as_ref()
                .is_some_and(|roles| roles.iter().all(|role| role != ADMIN_ROLE))
        {
            directory.refuse_last_admin(owner, account).await?;
        }
        Ok(())
    }

    pub(super) async fn may_delete(
        &self,
        directory: &Directory,
        owner: &Owner<'_>,
        account: &Account,
    ) -> Result<()> {
        if account.uid == self.uid() {
            return Err(
                Code::SelfDelete.because("Nobody can delete their own account. Ask another admin.")
            );
        }
        directory.refuse_last_admin(owner, account).await
    }

    async fn hold_user(&self, uid: &str) -> Result<(Arc<Directory>, Held, Account)> {
        let (directory, held) =
            (self.accounts.directory().await?, self.accounts.administer().await?);
        let account = directory.lock(&held.owner(), uid).await?.ok_or_else(|| no_such_user(uid))?;
        self.rank(&directory.rights).may_manage(&account)?;
        Ok((directory, held, account))
    }

    async fn with_way_in(
        &self,
        account: &Account,
        has_password: bool,
        occasion: Occasion,
    ) -> Result<Value> {
        let mut reply = if has_password {
            json!({ "invitationSent": false })
        } else {
            self.accounts.hand_over(account, occasion).await?
        };
        reply["user"] = account.to_record();
        Ok(reply)
    }
}

impl Directory {
    /// Sets a new password, and revokes what a change to the account has outdated. Returns it as it is now.
    pub(super) async fn follow_change(
        &self,
        owner: &Owner<'_>,
        before: Account,
        hash: Option<&str>,
    ) -> Result<Account> {
        let uid = before.uid.as_str();
        let Some(after) = self.lock(owner, uid).await? else { return Ok(before) };
        match hash {
            Some(hash) => self.set_password(owner, uid, hash).await?,
            // Or enabling it again would bring its old sessions back.
            None if after.is_disabled && !before.is_disabled => self.revoke_all(owner, uid).await?,
            None if after.email != before.email => {
                owner
                    .run("DELETE FROM rebase.password_reset_tokens WHERE uid = $1", &[uid])
                    .await?;
            }
            None => return Ok(after),
        }
        Ok(self.lock(owner, uid).await?.unwrap_or(after))
    }
}

pub(super) async fn hash_if_given(password: Option<&str>) -> Result<Option<String>> {
    match password {
        Some(password) => password::hash(password).await.map(Some),
        None => Ok(None),
    }
}

fn no_such_user(uid: &str) -> Error {
    Code::NotFound.because(format!("There is no account {}.", quoted(uid)))
}
