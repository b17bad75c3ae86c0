//! The loopback gate: a tool that writes runs only against a database on this machine.

use crate::db::Address;
use crate::error::{Code, Result};

/// Decides whether tools may write. The default lets them.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    objection: Option<String>,
}

impl Gate {
    /// Closed unless `address` is local. `origin` says where the address was set.
    pub fn for_database(address: &Address, origin: &str) -> Self {
        let objection = format!(
            "DATABASE_URL for project \"default\" points at {address} (from {origin}), which is not local."
        );
        Self { objection: (!address.is_local()).then_some(objection) }
    }

    pub(super) fn admit(&self, tool: &str) -> Result<()> {
        self.objection.as_ref().map_or(Ok(()), |objection| {
            Err(Code::RemoteWriteRefused.because(format!(
                "Refusing to run {tool:?}: {objection} A person can allow it by starting this server with \
                 REBASE_MCP_ALLOW_REMOTE_WRITES=true in its environment."
            )))
        })
    }
}
