//! Which roles a database uses, and the statements that create them and let the login take them.

use std::collections::HashMap;

use serde::Deserialize;

use crate::db::Owner;
use crate::error::{Code, Result, quoted};
use crate::introspect::Served;
use crate::introspect::roles::{DEFAULT_ROLE, Meta, Role, admin_twin, existing, refuse_bypass};
use crate::model::identifier;
use crate::value::array_literal;

/// What admin policies are written `TO`. It holds no privileges.
const ADMIN_POLICY_TARGET: &str = "rebase_admin";

#[derive(Deserialize)]
pub(super) struct Login {
    pub name: String,
    is_superuser: bool,
    can_create_roles: bool,
    /// From Postgres 16, a grant says for itself whether it is inherited.
    has_grant_options: bool,
    database_oid: u32,
    missing_schemas: Vec<String>,
}

impl Login {
    pub async fn read(owner: &Owner<'_>, served: Served<'_>) -> Result<Self> {
        // The schemas of collection files are made when those are pushed.
        let schemas =
            array_literal(served.exposure.schemas.iter().filter(|_| served.model.is_none()));
        let login: Self =
            owner.json(include_str!("../../sql/setup/login.sql"), &[&schemas]).await?;
        match login.missing_schemas.first() {
            Some(schema) => Err(Code::BadRequest.because(format!(
                "There is no schema {}. Correct REBASE_SCHEMAS.",
                quoted(schema)
            ))),
            None => Ok(login),
        }
    }
}

#[derive(Default)]
pub(super) struct Roles {
    pub request: String,
    pub admin: Option<String>,
    pub anonymous: Option<String>,
    /// Whether the request role is this program's, and not the app's.
    pub is_ours: bool,
    pub created: Vec<String>,
    pub statements: Vec<String>,
    pub advice: Vec<String>,
    admin_inherits_target: bool,
}

impl Roles {
    pub async fn choose(
        owner: &Owner<'_>,
        login: &Login,
        served: Served<'_>,
        meta: Option<&Meta>,
    ) -> Result<Self> {
        let recorded = meta.map(|meta| meta.request_role().unwrap_or(DEFAULT_ROLE));
        let mut roles = Self::default();
        roles.request = match served.request_role().or(recorded) {
            Some(name) => name.to_owned(),
            None if is_default_free(owner).await? => DEFAULT_ROLE.to_owned(),
            None => {
                let name = format!("{DEFAULT_ROLE}_{}", login.database_oid);
                roles.advice.push(format!(
                    "{DEFAULT_ROLE} belongs to another database's login, so this database gets {name}. \
                     Write policies TO public or TO {name}."
                ));
                name
            }
        };

        let (request, twin) = (roles.request.clone(), admin_twin(&roles.request));
        let gateway = format!("{request}_gateway");
        let anonymous = served.anonymous_role().filter(|name| *name != request);
        let found = existing(
            owner,
            &[&request, &twin, &gateway, ADMIN_POLICY_TARGET, anonymous.unwrap_or_default()],
        )
        .await?;
        roles.anonymous = anonymous.map(str::to_owned);
        let was_created =
            |name: &str| meta.is_some_and(|meta| meta.created_roles().any(|role| role == name));
        found.get(&request).map_or(Ok(()), |role| refuse_bypass(&request, role))?;
        roles.is_ours = !found.contains_key(&request)
            || request.starts_with(DEFAULT_ROLE)
            || was_created(&request);
        // Either the role is new to this database, or this login is new to the role.
        let is_new_choice = recorded != Some(&request)
            || found.get(&request).is_some_and(|role| !role.can_be_taken);
        if roles.is_ours && is_new_choice && is_shared(owner, &[&request, &twin]).await? {
            return Err(Code::NotSetUp.because(format!(
                "The role {request} is in use by another database's login, which could then read this \
                 one. Choose another request role."
            )));
        }

        let mut planner = Planner { login, found: &found, roles };
        for name in std::iter::once(request.as_str()).chain(anonymous) {
            planner.create(name, "NOINHERIT");
        }
        let can_have_twin = match found.get(&twin) {
            None => planner.roles.is_ours || login.can_create_roles && planner.can_grant(&request),
            // An app may have an unrelated role of that name.
            Some(role) => {
                let is_marked = role.inherits.iter().any(|name| name == ADMIN_POLICY_TARGET);
                (is_marked || was_created(&twin))
                    && !role.bypasses_rls
                    && (role.can_be_taken || role.can_be_granted)
                    && !(is_new_choice && is_shared(owner, &[&twin]).await?)
            }
        };
        if can_have_twin {
            planner.add_twin(&twin);
        }
        planner.enrol(&gateway);
        Ok(planner.roles)
    }

    pub fn admin_policy_target(&self) -> Result<&str> {
        match &self.admin {
            Some(_) if self.admin_inherits_target => Ok(ADMIN_POLICY_TARGET),
            Some(admin) => Ok(admin),
            None => Err(Code::NotSetUp.because(format!(
                "--admin-policies needs a role {} of ours, which this login cannot make. Run set-up \
                 as a superuser, or without that flag.",
                admin_twin(&self.request)
            ))),
        }
    }
}

async fn is_default_free(owner: &Owner<'_>) -> Result<bool> {
    let found = existing(owner, &[DEFAULT_ROLE]).await?;
    let is_within_reach =
        found.get(DEFAULT_ROLE).is_none_or(|role| role.can_be_taken || role.can_be_granted);
    Ok(is_within_reach && !is_shared(owner, &[DEFAULT_ROLE, &admin_twin(DEFAULT_ROLE)]).await?)
}

async fn is_shared(owner: &Owner<'_>, names: &[&str]) -> Result<bool> {
    owner.json(include_str!("../../sql/setup/is_shared.sql"), &[&array_literal(names)]).await
}

struct Planner<'a> {
    login: &'a Login,
    found: &'a HashMap<String, Role>,
    roles: Roles,
}

impl Planner<'_> {
    fn create(&mut self, name: &str, inheritance: &str) {
        if !self.found.contains_key(name) {
            self.roles
                .statements
                .push(format!("CREATE ROLE {} NOLOGIN {inheritance}", identifier(name)));
            self.roles.created.push(name.to_owned());
        }
    }

    fn can_grant(&self, name: &str) -> bool {
        self.found.get(name).is_none_or(|role| role.can_be_granted)
    }

    /// `options` apply only where the server has them.
    fn grant(&mut self, role: &str, member: &str, options: &str) {
        let options = if self.login.has_grant_options { options } else { "" };
        self.roles.statements.push(format!(
            "GRANT {} TO {}{options}",
            identifier(role),
            identifier(member)
        ));
    }

    /// The admins' role has the request role's rights, and the admin policies too.
    fn add_twin(&mut self, twin: &str) {
        self.create(twin, if self.login.has_grant_options { "NOINHERIT" } else { "INHERIT" });
        self.create(ADMIN_POLICY_TARGET, "NOINHERIT");
        for parent in [self.roles.request.clone().as_str(), ADMIN_POLICY_TARGET] {
            let mut inherits = self
                .found
                .get(twin)
                .is_some_and(|role| role.inherits.iter().any(|name| name == parent));
            if !inherits && self.can_grant(parent) {
                self.grant(parent, twin, " WITH INHERIT TRUE, SET FALSE");
                inherits = true;
            }
            self.roles.admin_inherits_target = inherits;
        }
        self.roles.admin = Some(twin.to_owned());
    }

    /// Lets the login switch to the roles without inheriting them, which would make it subject to
    /// their policies. Before Postgres 16, that takes a NOINHERIT role in between.
    fn enrol(&mut self, gateway: &str) {
        let is_out_of_reach = |name: &String| {
            !self.found.get(name).map_or(self.login.is_superuser, |role| role.can_be_taken)
        };
        let wanted = [
            Some(self.roles.request.clone()),
            self.roles.admin.clone(),
            self.roles.anonymous.clone(),
        ];
        let missing: Vec<_> = wanted.into_iter().flatten().filter(is_out_of_reach).collect();
        let login = self.login;
        if missing.is_empty() {
            return;
        }
        if !login.has_grant_options {
            self.create(gateway, "NOINHERIT");
            self.grant(gateway, &login.name, "");
        }
        for role in missing {
            let member = if login.has_grant_options { &login.name } else { gateway };
            self.grant(&role, member, " WITH INHERIT FALSE, SET TRUE");
        }
    }
}
