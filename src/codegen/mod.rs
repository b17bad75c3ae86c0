//! The TypeScript that commands write: the Drizzle schema, the SDK's types, and collection files.

pub(crate) mod collection_files;
pub(crate) mod drizzle;
pub(crate) mod sdk;
mod typescript;
