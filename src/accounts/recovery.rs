//! Setting a password: by the old one, or by a link in a mail.

use serde_json::Value;

use super::directory::{Directory, VALID_FROM, revoked};
use super::sessions::{Device, wrong_password};
use super::{Account, Accounts, Actor, Mail, password, secret};
use crate::db::Owner;
use crate::error::{Code, Error, Result};

/// For one account, in a window.
const MAILS: u64 = 5;
const GUESSES: u64 = 10;

const LIVE_LINK: &str = "SELECT to_json(uid::text) FROM rebase.password_reset_tokens \
    WHERE token_hash = $1 AND used_at IS NULL AND expires_at > now()";

#[derive(Clone, Copy)]
pub(super) enum Occasion {
    Invitation,
    Reset,
}

impl Directory {
    pub(super) async fn set_password(
        &self,
        owner: &Owner<'_>,
        uid: &str,
        hash: &str,
    ) -> Result<()> {
        owner.run(&self.update("password_hash = $2"), &[uid, hash]).await?;
        self.revoke_all(owner, uid).await
    }
}

impl Actor {
    /// Signs out everywhere, and returns a new session.
    pub async fn change_password(&self, old: &str, new: &str, device: &Device) -> Result<Value> {
        let (accounts, (account, has_second_factor)) = (&self.accounts, self.own_account().await?);
        let Some(stored) = &account.password_hash else {
            return Err(Code::InvalidAccount
                .because("This account has no password. Set one through forgot-password."));
        };
        accounts.limit("password", &account.uid, GUESSES).await?;
        if !password::matches(old, Some(stored)).await? {
            return Err(wrong_password());
        }
        let hash = password::hash(new).await?;
        let (directory, held, account) = accounts.hold(&account.uid, &account.epoch).await?;
        directory.set_password(&held.owner(), &account.uid, &hash).await?;
        accounts.open_session(held, &account, has_second_factor, device).await
    }
}

impl Accounts {
    /// It returns before it looks, so that nothing tells whether the address has an account.
    pub fn forgot_password(&self, email: String) -> Result<()> {
        self.settings.mailer.as_ref().map_err(Clone::clone)?.site()?;
        let accounts = self.clone();
        tokio::spawn(async move {
            let sending = async {
                let account = accounts.account_by_email(&email).await?;
                let Some(account) =
                    account.filter(|account| !account.is_disabled && !account.is_guest)
                else {
                    return Ok(());
                };
                accounts.limit("mail", &account.uid, MAILS).await?;
                accounts.mail_link(&account, Occasion::Reset).await
            };
            if let Err(error) = sending.await {
                tracing::warn!(code = %error.code, "A mail to reset a password was not sent");
            }
        });
        Ok(())
    }

    /// The uid that a link is for, if it still works.
    pub async fn check_reset_link(&self, token: &str) -> Result<String> {
        self.one(LIVE_LINK, &[&secret::hash(token)]).await?.ok_or_else(dead_link)
    }

    pub async fn reset_password(&self, token: &str, new: &str) -> Result<()> {
        let (directory, uid, token) =
            (self.directory().await?, self.check_reset_link(token).await?, secret::hash(token));
        let hash = password::hash(new).await?;

        let held = self.store.begin().await?;
        let owner = held.owner();
        directory
            .lock(&owner, &uid)
            .await?
            .filter(|account| !account.is_disabled)
            .ok_or_else(dead_link)?;
        let valid_from = directory.select_one(VALID_FROM).replace("$1", "$2");
        let spent: Vec<String> = owner
            .rows(&format!("{LIVE_LINK} AND created_at >= ({valid_from})"), &[&token, &uid])
            .await?;
        spent.first().ok_or_else(dead_link)?;
        owner.run(&directory.update("email_verified = true"), &[&uid]).await?;
        directory.set_password(&owner, &uid, &hash).await?;
        held.commit().await
    }

    pub(super) async fn mail_link(&self, account: &Account, occasion: Occasion) -> Result<()> {
        let (mailer, app) =
            (self.settings.mailer.as_ref().map_err(Clone::clone)?, &self.settings.app_name);
        let (subject, opening, lifetime) = match occasion {
            Occasion::Invitation => {
                (format!("Your account at {app}"), "An account was made for you", "3 days")
            }
            Occasion::Reset => (
                format!("Set your password for {app}"),
                "Somebody asked to reset your password",
                "1 hour",
            ),
        };
        let (token, site) = (secret::random_hex(32), mailer.site()?);
        let (_, held, current) = self.hold(&account.uid, &account.epoch).await?;
        if current.email != account.email {
            return Err(revoked());
        }
        let storing = "INSERT INTO rebase.password_reset_tokens (uid, token_hash, created_at, expires_at) \
                       VALUES ($1, $2, clock_timestamp(), now() + $3::interval)";
        held.owner().run(storing, &[&account.uid, &secret::hash(&token), lifetime]).await?;
        held.commit().await?;
        let text = format!(
            "{opening} at {app}. Choose a password here:\n\n{site}/reset-password?token={token}\n\n\
             The link works once, for {lifetime}. If you did not expect this mail, you can ignore it.\n"
        );
        mailer.send(Mail { to: account.email.clone(), subject, text: Some(text), html: None }).await
    }
}

fn dead_link() -> Error {
    Code::InvalidToken.because("This link was used already, or has expired. Ask for a new one.")
}
