//! Who a call is made as, and the settings through which Postgres learns it.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::error::{Code, Result, quoted};
use crate::limits;
use crate::scope::Scopes;

pub(crate) const ADMIN_ROLE: &str = "admin";
const ANONYMOUS: &str = "anonymous";

/// Settings that say who the caller is, and so cannot be set by name. `app.user_id` is absent on
/// purpose: here it is only an alias, and many apps have their own meaning for it.
const RESERVED_SETTINGS: [&str; 4] = ["app.uid", "app.user_roles", "app.is_anonymous", "app.jwt"];

/// The person or service that a call acts as. Every path to a row takes one.
///
/// ```
/// # fn main() -> rebase::Result<()> {
/// let editor = rebase::Caller::user("ann").with_roles(["editor"])?;
/// assert!(!editor.is_admin());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Caller {
    uid: String,
    roles: Vec<String>,
    claims: Map<String, Value>,
    settings: Vec<(String, String)>,
    read_only: bool,
    is_service: bool,
    pub(crate) is_guest: bool,
    pub(crate) channel: Channel,
    /// The credential that history and the audit log name beside the uid.
    pub(crate) via: Option<String>,
    /// Absent if the caller came with no credential that could narrow them.
    pub(crate) scopes: Option<Arc<Scopes>>,
    pub(crate) proviso: Option<Arc<Proviso>>,
}

/// How a call arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Channel {
    /// From an agent that a developer started, who can pass it flags.
    Local,
    RemoteAgent,
    /// From a program, over REST.
    App,
}

/// What was last read of a caller's credential. Each of their transactions begins by reading it
/// again, and fails if it has changed.
#[derive(Debug)]
pub(crate) struct Proviso {
    /// A query for one value, which runs as the login.
    pub sql: String,
    pub parameters: Vec<String>,
    pub expected: String,
}

/// Which database role a caller runs as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    User,
    Admin,
    Anonymous,
}

impl Caller {
    /// The service key's identity: an admin, who is still bound by row-level security.
    pub fn service() -> Self {
        Self { roles: vec![ADMIN_ROLE.to_owned()], is_service: true, ..Self::user("service") }
    }

    /// A user with no roles. A blank uid is `anonymous`, as policies read none as the server itself.
    pub fn user(uid: &str) -> Self {
        Self {
            uid: if uid.trim().is_empty() { ANONYMOUS } else { uid }.to_owned(),
            roles: Vec::new(),
            claims: Map::new(),
            settings: Vec::new(),
            read_only: false,
            is_service: false,
            is_guest: false,
            channel: Channel::Local,
            via: None,
            scopes: None,
            proviso: None,
        }
    }

    /// Replaces the application roles.
    pub fn with_roles(
        mut self,
        roles: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        self.roles = roles.into_iter().map(Into::into).collect();
        // Policies split the joined list again, so a name must not be able to pass for two.
        let is_ambiguous = |role: &&String| {
            role.is_empty() || role.contains(|c: char| c.is_control() || ",{}\"\\".contains(c))
        };
        match self.roles.iter().find(is_ambiguous) {
            Some(role) => Err(Code::InvalidRole.because(format!(
                "{} is not a role name: it must not be empty, or hold a comma, brace, quote, \
                 backslash or control character.",
                quoted(role)
            ))),
            None => Ok(self),
        }
    }

    /// Replaces the custom claims, which policies read with `rebase.jwt()`.
    #[must_use]
    pub fn with_claims(self, claims: Map<String, Value>) -> Self {
        Self { claims, ..self }
    }

    /// Adds a setting that policies read with `current_setting`, such as `app.tenant_id`.
    pub fn with_setting(mut self, name: &str, value: &str) -> Result<Self> {
        let name = name.to_lowercase();
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && part.chars().all(|c| c.is_alphanumeric() || "_$".contains(c))
        };
        // Postgres's own settings, `role` and `row_security` among them, have no dot.
        if !name.contains('.') || !name.split('.').all(is_word) {
            return Err(Code::BadRequest.because(format!(
                "{} is not an application setting: use a dotted name, such as app.tenant_id.",
                quoted(&name)
            )));
        }
        if RESERVED_SETTINGS.contains(&name.as_str()) || name.starts_with("rebase.") {
            return Err(Code::BadRequest.because(format!(
                "{name} cannot be set by name: it comes from --as, --roles and --claims."
            )));
        }
        if self.settings.len() >= limits::SETTINGS {
            return Err(Code::BadRequest
                .because(format!("A caller has at most {} settings.", limits::SETTINGS)));
        }
        self.settings.push((name, value.to_owned()));
        Ok(self)
    }

    /// The same identity, with every write refused.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The id that `rebase.uid()` returns.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The application roles.
    pub fn roles(&self) -> &[String] {
        &self.roles
    }

    /// Whether the caller holds the `admin` role.
    pub fn is_admin(&self) -> bool {
        self.roles.iter().any(|role| role == ADMIN_ROLE)
    }

    pub(crate) fn is_agent(&self) -> bool {
        self.channel != Channel::App
    }

    pub(crate) fn standing(&self) -> Standing {
        match () {
            () if self.is_admin() => Standing::Admin,
            () if self.uid == ANONYMOUS => Standing::Anonymous,
            () => Standing::User,
        }
    }

    /// Somebody else, with the settings that this caller was given.
    pub(crate) fn lending_settings_to(&self, other: Self) -> Self {
        Self { settings: self.settings.clone(), read_only: self.read_only, ..other }
    }

    /// With the claims also where Supabase puts them. Only a person has a `sub` there, as its
    /// `auth.uid()` casts that to a uuid.
    pub(crate) fn for_supabase(&self, role: &str) -> Self {
        let subject = if self.is_service || self.uid == ANONYMOUS { "" } else { &self.uid };
        let mut claims = self.claims.clone();
        claims.insert("role".to_owned(), role.into());
        claims.insert("sub".to_owned(), Some(subject).filter(|uid| !uid.is_empty()).into());
        let implied = [
            ("claims", Value::Object(claims).to_string()),
            ("claim.sub", subject.to_owned()),
            ("claim.role", role.to_owned()),
        ];
        let implied =
            implied.into_iter().map(|(name, value)| (format!("request.jwt.{name}"), value));
        // Given claims must not be outranked by our own `sub`, which Supabase would read first.
        let is_given = self.settings.iter().any(|(name, _)| name == "request.jwt.claims");
        Self {
            settings: implied.filter(|_| !is_given).chain(self.settings.iter().cloned()).collect(),
            ..self.clone()
        }
    }

    /// Whether this is the service identity itself, and not a user who holds its role or its uid.
    pub(crate) fn is_service(&self) -> bool {
        self.is_service
    }

    /// Whether writes are refused.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// As the project's code sees them.
    pub(crate) fn profile(&self) -> Map<String, Value> {
        let mut profile = self.claims.clone();
        profile.insert("uid".to_owned(), self.uid.as_str().into());
        profile.insert("roles".to_owned(), self.roles.as_slice().into());
        profile.insert("isAnonymous".to_owned(), self.is_guest.into());
        profile
    }

    /// Those of the settings `names` that this caller does not have.
    pub(crate) fn lacking<'a>(&self, names: &'a [String]) -> Vec<&'a str> {
        let given = self.settings();
        names
            .iter()
            .filter(|name| given.iter().all(|(ours, _)| ours != *name))
            .map(String::as_str)
            .collect()
    }

    /// The settings of this caller's transactions. A later one replaces an earlier namesake.
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let mut jwt = self.claims.clone();
        jwt.insert("sub".to_owned(), self.uid.as_str().into());
        jwt.insert("roles".to_owned(), self.roles.as_slice().into());
        jwt.insert("is_anonymous".to_owned(), self.is_guest.into());
        [
            ("app.uid", self.uid.clone()),
            ("app.user_id", self.uid.clone()),
            ("app.user_roles", self.roles.join(",")),
            ("app.is_anonymous", self.is_guest.to_string()),
            ("app.jwt", Value::Object(jwt).to_string()),
        ]
        .into_iter()
        .chain(self.via.clone().map(|via| ("rebase.via", via)))
        .map(|(name, value)| (name.to_owned(), value))
        .chain(self.settings.iter().cloned())
        .collect()
    }
}
