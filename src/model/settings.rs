//! The project-wide choices: `database({rls, extensions})`, and the variables that override it.

use std::time::Duration;

use super::node::{Node, Result};

/// What the environment says.
#[derive(Debug, Clone)]
pub(crate) struct Overrides {
    /// `REBASE_STRICT_COLLECTION_CONFIG=error`
    pub is_strict: bool,
    /// The `REBASE_RLS_*` variables, under the keys of `rls`.
    pub rls: serde_json::Value,
    pub grants: Option<bool>,
    pub lock_timeout: Duration,
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            is_strict: false,
            rls: serde_json::Value::Null,
            grants: None,
            lock_timeout: Duration::from_secs(5),
        }
    }
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent choices")]
pub(crate) struct Settings {
    pub extensions: Vec<String>,
    pub request_role: Option<String>,
    pub grants: Option<bool>,
    pub creates_roles: bool,
    pub has_default_policies: bool,
    /// Whether permissive policies are for the request role, and not for every role.
    pub targets_request_role: bool,
    /// Whether admins' policies are for a role of their own.
    pub has_admin_role: bool,
}

impl Settings {
    pub(super) fn read(database: Option<Node<'_>>, overrides: &Overrides) -> Result<Self> {
        let warnings = super::Warnings::default();
        let variables = Node::root("REBASE_RLS_*".as_ref(), &overrides.rls, &warnings);
        let rls = database.as_ref().map(|database| database.get("rls"));
        rls.iter().try_for_each(|rls| {
            rls.allow_only(&[
                "requestRole",
                "provisionRole",
                "grants",
                "policyTarget",
                "adminPolicies",
                "defaultPolicies",
                "identity",
            ])
        })?;
        let setting = |key| match (variables.get(key), &rls) {
            (unset, Some(rls)) if !unset.is_given() => rls.get(key),
            (variable, _) => variable,
        };

        let role = setting("requestRole");
        let request_role = role.optional_text()?.map(|name| checked_role(name.to_owned()));
        if setting("identity").choice(&["rebase", "supabase"])? == Some("supabase") {
            setting("identity").warn("has no effect: pass Supabase's settings with --set.");
        }
        Ok(Self {
            extensions: database
                .map_or(Ok(Vec::new()), |database| database.get("extensions").texts())?,
            request_role: request_role.transpose().map_err(|rule| role.fault(rule))?,
            grants: setting("grants")
                .choice(&["schema", "managed", "none"])?
                .map(|choice| choice != "none"),
            creates_roles: setting("provisionRole").choice(&["auto", "never"])? != Some("never"),
            has_default_policies: setting("defaultPolicies").optional_flag()?.unwrap_or(true),
            targets_request_role: setting("policyTarget").choice(&["public", "requestRole"])?
                == Some("requestRole"),
            has_admin_role: setting("adminPolicies").choice(&["adminRole", "public"])?
                != Some("public"),
        })
    }
}

/// The name, or the rule that it breaks.
pub(crate) fn checked_role(name: String) -> std::result::Result<String, String> {
    // Room must be left for the suffixes of the roles that go with it.
    const MAX_BYTES: usize = 55;
    let is_valid = name.len() <= MAX_BYTES
        && name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_$".contains(c))
        && name != "none";
    if is_valid {
        Ok(name)
    } else {
        Err(format!("must be one name of up to {MAX_BYTES} lower-case letters, digits, _ and $"))
    }
}
