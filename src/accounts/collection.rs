//! Writes to one row. Those to the collection of accounts are user administration: the caller's
//! policies judge them as any other, and the rules of rank and of the last admin apply as well.
//! Such a write takes two transactions, so it is detached from a client that may leave between them.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::directory::Directory;
use super::recovery::Occasion;
use super::sign_up::{checked_email, email_taken, is_reserved};
use super::users::{UserChanges, hash_if_given};
use super::{Account, Actor, invalid};
use crate::catalog::find_field;
use crate::db::Held;
use crate::engine::Written;
use crate::error::{Code, Result};
use crate::plan::write::Removal;
use crate::request::{Query, Trash};
use crate::scope::{DATA_DELETE, DATA_WRITE};
use crate::task::detached;

type Data = Map<String, Value>;

impl Actor {
    pub async fn create(&self, collection: &str, data: &Data) -> Result<Written> {
        if self.writes_accounts(DATA_WRITE, collection).await? {
            let (this, collection, data) = (self.clone(), collection.to_owned(), data.clone());
            return detached(Box::pin(async move { this.create_account(&collection, data).await }))
                .await;
        }
        self.session.create(collection, data).await
    }

    pub async fn update(&self, collection: &str, id: &Value, data: &Data) -> Result<Written> {
        if self.writes_accounts(DATA_WRITE, collection).await? {
            let (this, collection, id, data) =
                (self.clone(), collection.to_owned(), id.clone(), data.clone());
            return detached(Box::pin(
                async move { this.update_account(&collection, &id, data).await },
            ))
            .await;
        }
        self.session.update(collection, id, data).await
    }

    /// Returns whether the row went to the trash.
    pub async fn remove(&self, collection: &str, id: &Value, removal: Removal) -> Result<bool> {
        if self.writes_accounts(DATA_DELETE, collection).await? {
            let (this, collection, id) = (self.clone(), collection.to_owned(), id.clone());
            return detached(Box::pin(async move {
                this.remove_account(&collection, &id, removal).await
            }))
            .await;
        }
        self.session.remove(collection, id, removal).await
    }

    /// Those of a branch are only copies.
    pub async fn writes_accounts(&self, action: &str, collection: &str) -> Result<bool> {
        Ok(self.session.holds_accounts(action, collection).await?
            && self.session.engine().is(&self.accounts.engine))
    }

    async fn create_account(&self, collection: &str, mut data: Data) -> Result<Written> {
        self.require_admin().await?;
        if self.is_assistant() {
            return Err(Code::WriteDenied.because("An assistant cannot create an account, as that would outlive its own access. Nothing changed."));
        }
        let (directory, hash) = (self.accounts.directory().await?, take_password(&mut data).await?);
        let changes = self.read_changes(collection, &mut data, None).await?;
        self.rank(&directory.rights).may_grant(&changes.roles.unwrap_or_default())?;
        let written = self.session.create(collection, &data).await.map_err(email_taken)?;

        // The row is stored by now, so nothing may turn the write into a failure.
        let finishing = async {
            let (uid, held) = (
                text(&self.session.id_of(collection, &written).await?),
                self.accounts.store.begin().await?,
            );
            let Some(account) = directory.lock(&held.owner(), &uid).await? else {
                return Ok(Value::Null);
            };
            directory.forget(&held.owner(), &uid).await?;
            let account = directory.follow_change(&held.owner(), account, hash.as_deref()).await?;
            held.commit().await?;
            if hash.is_some() {
                Ok(Value::Null)
            } else {
                self.accounts.hand_over(&account, Occasion::Invitation).await
            }
        };
        Ok(match (finishing.await, written.to_value()) {
            (Ok(Value::Object(way_in)), Value::Object(row)) => {
                Written::Row(row.into_iter().chain(way_in).collect::<Value>().to_string())
            }
            (Ok(_), _) => written,
            (Err(error), _) => {
                Written::Unshown(format!("Its password was not set: {} Reset it.", error.message))
            }
        })
    }

    async fn update_account(
        &self,
        collection: &str,
        id: &Value,
        mut data: Data,
    ) -> Result<Written> {
        self.find_as_admin(collection, id).await?;
        let hash = take_password(&mut data).await?;
        let (directory, held, account, row) = self.hold_row(collection, id).await?;
        let changes = self.read_changes(collection, &mut data, Some(&account)).await?;
        if self.is_assistant() && (hash.is_some() || changes.email.is_some()) {
            return Err(Code::WriteDenied.because("An assistant cannot change a password or an address, as that would hand it the account. Nothing changed."));
        }
        self.may_change(&directory, &held.owner(), &account, &changes).await?;
        if data.is_empty() && hash.is_some() {
            // The update policies must still be asked.
            data.extend(
                self.session
                    .key_names(collection)
                    .await?
                    .into_iter()
                    .map(|name| (name.clone(), row[&name].clone())),
            );
        }
        let written = self.session.update(collection, id, &data).await.map_err(email_taken)?;
        let finishing = async {
            directory.follow_change(&held.owner(), account, hash.as_deref()).await?;
            held.commit().await
        };
        if let Err(error) = finishing.await {
            return Ok(Written::Unshown(format!(
                "Its password was not set, and it was not signed out: {} Send this again.",
                error.message
            )));
        }
        // Signing it out has changed its time of update.
        let row = self.session.get(collection, id, &Query::default()).await;
        Ok(row.map_or(written, Written::Row))
    }

    async fn remove_account(&self, collection: &str, id: &Value, removal: Removal) -> Result<bool> {
        self.find_as_admin(collection, id).await?;
        let (directory, held, account, _) = self.hold_row(collection, id).await?;
        self.may_delete(&directory, &held.owner(), &account).await?;
        let is_kept = self.session.remove(collection, id, removal).await?;
        if is_kept {
            directory.revoke_all(&held.owner(), &account.uid).await?;
        } else {
            directory.forget(&held.owner(), &account.uid).await?;
        }
        held.commit().await.map(|()| is_kept)
    }

    /// The row, as the caller sees it.
    async fn find_as_admin(&self, collection: &str, id: &Value) -> Result<Written> {
        let row = self
            .session
            .get(collection, id, &Query { trash: Trash::Included, ..Query::default() })
            .await?;
        self.require_admin().await.map(|()| Written::Row(row))
    }

    /// The account is not locked, as the caller's own transaction is about to change it.
    async fn hold_row(
        &self,
        collection: &str,
        id: &Value,
    ) -> Result<(Arc<Directory>, Held, Account, Value)> {
        let (directory, held) =
            (self.accounts.directory().await?, self.accounts.administer().await?);
        let row = self.find_as_admin(collection, id).await?;
        if let Some(tags) = &self.if_match {
            self.session.require_tag(collection, id, tags).await?;
        }
        let uid = text(&self.session.id_of(collection, &row).await?);
        let reading = format!(
            "SELECT {} FROM {} u WHERE u.{} = $1",
            directory.account(),
            directory.table,
            directory.key
        );
        let account = held
            .owner()
            .rows(&reading, &[&uid])
            .await?
            .pop()
            .ok_or_else(|| crate::plan::Key(id).not_found(collection))?;
        self.rank(&directory.rights).may_manage(&account)?;
        Ok((directory, held, account, row.to_value()))
    }

    /// The built-in policies say so too. But the rules of rank must not answer anybody else, or they would tell who is an admin.
    async fn require_admin(&self) -> Result<()> {
        self.confirm().await?;
        if self.caller().is_admin() {
            Ok(())
        } else {
            Err(Code::WriteDenied.because("Only admins write accounts. Nothing changed."))
        }
    }

    /// What in `data` the rules are about.
    async fn read_changes(
        &self,
        collection: &str,
        data: &mut Data,
        before: Option<&Account>,
    ) -> Result<UserChanges> {
        let catalog = self.session.current_catalog().await?;
        let collection = catalog.collection_for(DATA_WRITE, collection)?;
        let mut changes = UserChanges::default();
        for (name, value) in data {
            // A write would be refused for a name that is no field's, or would take it as the same field.
            let by_link = || {
                collection
                    .fields
                    .iter()
                    .find(|field| field.link.as_ref().is_some_and(|link| link.name == *name))
            };
            let usable = collection
                .fields
                .iter()
                .filter(|field| field.access.read || field.access.create || field.access.update);
            let Some(field) = find_field(usable, name).or_else(by_link) else { continue };
            match field.column.as_str() {
                "email" if before.is_none_or(|account| *value != account.email) => {
                    *value = changes.email.insert(checked_email(&text(value))?).as_str().into();
                }
                "roles" => {
                    let roles = serde_json::from_value::<Option<_>>(value.clone());
                    changes.roles = Some(
                        roles
                            .map_err(|_| {
                                invalid(format!("{name:?} takes the whole list of roles."))
                            })?
                            .unwrap_or_default(),
                    );
                }
                "disabled_at" => changes.disabled = Some(!value.is_null()),
                _ if before.is_none()
                    && collection.is_key(field)
                    && !value.is_null()
                    && is_reserved(&text(value)) =>
                {
                    return Err(invalid("This uid is reserved. Choose another."));
                }
                _ => {}
            }
        }
        Ok(changes)
    }
}

/// Takes it out of `data`, and returns its hash.
async fn take_password(data: &mut Data) -> Result<Option<String>> {
    let password =
        serde_json::from_value::<Option<String>>(data.shift_remove("password").unwrap_or_default());
    hash_if_given(password.map_err(|_| invalid("`password` takes text."))?.as_deref()).await
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
