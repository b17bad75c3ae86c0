//! From a request to parameterised SQL, against one catalog. There is no I/O here, and bad input
//! is refused before a connection is taken.

mod assignment;
pub(crate) mod cascade;
mod condition;
mod filter;
mod key;
mod order;
mod projection;
pub(crate) mod read;
mod sql;
mod table;
pub(crate) mod write;

pub(crate) use key::Key;
pub(crate) use projection::Shape;
pub use sql::Statement;
