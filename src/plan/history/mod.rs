//! The statements of history: recording a write, reading changes back, and restoring a deleted row.

mod image;
pub(crate) mod read;
pub(super) mod record;
pub(crate) mod restore;

pub(crate) use image::Image;

const TABLE: &str = "rebase.mcp_history";
