//! The project-wide choices: `database({rls, extensions})`, and the variables that override it.

use std::time::Duration;

use super::Declarations;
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
    /// The SQL that policy suites run on, in place of the collections.
    pub test_schema: Option<std::path::PathBuf>,
    /// The variables of this process that are another project's, and that this one's code must not get.
    pub withheld_variables: Vec<String>,
    /// The database that its code is told of, which may not be the one in `.env`.
    pub database_url: Option<String>,
    /// `REBASE_FUNCTIONS_TIMEOUT_MS`
    pub function_timeout: Duration,
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            is_strict: false,
            rls: serde_json::Value::Null,
            grants: None,
            lock_timeout: Duration::from_secs(5),
            test_schema: None,
            withheld_variables: Vec::new(),
            database_url: None,
            function_timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Debug, Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent choices")]
pub(crate) struct Settings {
    pub extensions: Vec<String>,
    pub request_role: Option<String>,
    /// What callers with no uid run as, if not that.
    pub anonymous_role: Option<String>,
    /// Whether callers' claims are also set where Supabase's `auth.uid()` looks for them.
    pub is_supabase: bool,
    pub grants: Option<bool>,
    pub creates_roles: bool,
    pub has_default_policies: bool,
    /// Whether permissive policies are for the request role, and not for every role.
    pub targets_request_role: bool,
    /// Whether admins' policies are for a role of their own.
    pub has_admin_role: bool,
}

/// The keys of `rls`, and the variables that outrank them.
const RLS_VARIABLES: [(&str, &str); 7] = [
    ("requestRole", "REBASE_RLS_REQUEST_ROLE"),
    ("provisionRole", "REBASE_RLS_PROVISION_ROLE"),
    ("grants", "REBASE_RLS_GRANTS"),
    ("policyTarget", "REBASE_RLS_POLICY_TARGET"),
    ("adminPolicies", "REBASE_RLS_ADMIN_POLICIES"),
    ("defaultPolicies", "REBASE_RLS_DEFAULT_POLICIES"),
    ("identity", "REBASE_RLS_IDENTITY"),
];

pub(crate) fn rls_variable(key: &str) -> &'static str {
    RLS_VARIABLES.iter().find(|(own, _)| *own == key).map_or("", |(_, variable)| variable)
}

impl Settings {
    pub fn read(Declarations { database, overrides, .. }: &Declarations) -> Result<Self> {
        let warnings = super::Warnings::default();
        let database = database
            .as_ref()
            .map(|declared| Node::root(&declared.file, &declared.value, &warnings));
        let rls = database.as_ref().map(|database| database.get("rls"));
        rls.iter().try_for_each(|rls| rls.allow_only(&RLS_VARIABLES.map(|(key, _)| key)))?;
        let setting = |key| match (&overrides.rls[key], &rls) {
            (serde_json::Value::Null, Some(rls)) => rls.get(key),
            (value, _) => Node::root(rls_variable(key).as_ref(), value, &warnings),
        };

        let role = |node: Node<'_>| {
            let checked = node.optional_text()?.map(|name| checked_role(name.to_owned()));
            checked.transpose().map_err(|rule| node.fault(rule))
        };
        let mut roles = (setting("requestRole"), None);
        if roles.0.value().is_object() {
            roles.0.allow_only(&["anonymous", "signedIn"])?;
            roles = (roles.0.get("signedIn"), role(roles.0.get("anonymous"))?);
        }
        Ok(Self {
            extensions: database
                .map_or(Ok(Vec::new()), |database| database.get("extensions").texts())?,
            request_role: role(roles.0)?,
            anonymous_role: roles.1,
            is_supabase: setting("identity").choice(&["rebase", "supabase"])? == Some("supabase"),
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
