//! What the operator has chosen about accounts.

use std::time::Duration;

use super::{Mailer, OutsideIssuer, Signer, secret};
use crate::error::Result;

pub(crate) struct Settings {
    pub service_key: Option<String>,
    pub signer: Signer,
    /// What second factors and stored replies are encrypted with: the current key, and then older ones.
    pub sealing_keys: Vec<String>,
    pub access_lifetime: Duration,
    pub refresh_lifetime: Duration,
    pub reuse_ends_session: bool,
    pub registration: Registration,
    pub allows_guests: bool,
    pub default_role: Option<String>,
    pub app_name: String,
    /// A fault in its settings matters only once there is mail to send.
    pub mailer: Result<Mailer>,
    /// The URL of `/mcp`, if that is served.
    pub resource: Option<String>,
    pub outside_issuer: Option<OutsideIssuer>,
    /// Data requests for each person, in a window.
    pub rate_limit: u64,
    /// Whether other processes' requests count against the same limits.
    pub shares_limits: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Registration {
    Open,
    /// Except for the first person, under `rebase dev`.
    Closed,
    Forbidden,
}

impl Settings {
    pub const RATE_LIMIT: u64 = 1000;
}

/// For a process that signs nobody in: its secret is known to no one.
impl Default for Settings {
    fn default() -> Self {
        Self {
            service_key: None,
            signer: Signer::new(secret::random_hex(32)),
            sealing_keys: Vec::new(),
            access_lifetime: Duration::from_hours(1),
            refresh_lifetime: Duration::from_hours(400 * 24),
            reuse_ends_session: false,
            registration: Registration::Closed,
            allows_guests: false,
            default_role: None,
            app_name: "Rebase".to_owned(),
            mailer: Ok(Mailer::Absent),
            resource: None,
            outside_issuer: None,
            rate_limit: Self::RATE_LIMIT,
            shares_limits: true,
        }
    }
}
