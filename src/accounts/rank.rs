//! Who may manage whom. Nobody can give, or take over, more than they hold themselves.

use serde_json::json;

use super::directory::Directory;
use super::{Account, Actor, invalid};
use crate::caller::{ADMIN_ROLE, Caller};
use crate::db::Owner;
use crate::error::{Code, Result};
use crate::limits;
use crate::model::Rights;
use crate::scope::{self, Scopes};

pub(super) struct Rank<'a> {
    rights: &'a Rights,
    pub scopes: Scopes,
    pub is_admin: bool,
}

impl Actor {
    pub(super) fn rank<'a>(&self, rights: &'a Rights) -> Rank<'a> {
        let caller = self.caller();
        match &caller.scopes {
            // Or an assistant that may write rows could make itself an admin's account.
            scopes if self.is_assistant() => {
                let of_everybody = rights.of_roles(&[]);
                let beside_data = of_everybody.iter().filter(|scope| !scope::DATA.contains(scope));
                let scopes =
                    beside_data.chain(scopes.iter().flat_map(|scopes| scopes.iter())).collect();
                Rank { rights, scopes, is_admin: false }
            }
            Some(scopes) => {
                Rank { rights, scopes: Scopes::clone(scopes), is_admin: caller.is_admin() }
            }
            None => Rank {
                rights,
                scopes: rights.of_roles(caller.roles()),
                is_admin: caller.is_admin(),
            },
        }
    }
}

impl Rank<'_> {
    pub fn may_manage(&self, account: &Account) -> Result<()> {
        self.refuse_beyond(&account.roles, Code::AccountOutranksCaller, "This account holds")
    }

    pub fn may_grant(&self, roles: &[String]) -> Result<()> {
        check_roles(roles)?;
        self.refuse_beyond(roles, Code::RoleExceedsCaller, "An account with these roles would hold")
    }

    fn refuse_beyond(&self, roles: &[String], code: Code, subject: &str) -> Result<()> {
        let theirs = self.rights.of_roles(roles);
        let admin =
            roles.iter().map(String::as_str).find(|role| *role == ADMIN_ROLE && !self.is_admin);
        let beyond: Vec<_> =
            theirs.iter().filter(|scope| !self.scopes.holds(scope)).chain(admin).collect();
        if beyond.is_empty() {
            return Ok(());
        }
        Err(code
            .because(format!("{subject} what this caller does not: {}.", beyond.join(", ")))
            .with(json!({ "beyond": beyond })))
    }
}

pub(super) fn check_roles(roles: &[String]) -> Result<()> {
    if roles.len() > limits::GRANTS || roles.iter().any(|role| role.len() > 255) {
        return Err(invalid(format!(
            "`roles` takes at most {} names, of up to 255 bytes.",
            limits::GRANTS
        )));
    }
    Caller::service().with_roles(roles).map(drop)
}

impl Directory {
    /// For a change after which `account` would not be an admin who can sign in.
    pub(super) async fn refuse_last_admin(
        &self,
        owner: &Owner<'_>,
        account: &Account,
    ) -> Result<()> {
        if account.is_disabled || !account.roles.iter().any(|role| role == ADMIN_ROLE) {
            return Ok(());
        }
        let Self { table, key, is_present, .. } = self;
        let others = format!(
            "SELECT FROM {table} u WHERE u.{key} <> $1 AND $2 = ANY (u.roles) AND u.disabled_at IS NULL AND {is_present}"
        );
        if owner
            .json(&format!("SELECT to_json(EXISTS ({others}))"), &[&account.uid, ADMIN_ROLE])
            .await?
        {
            return Ok(());
        }
        Err(Code::LastAdmin.because("This is the last admin. Make somebody else one first."))
    }
}
