//! Bringing a database to its collection files, and the commands and tools around that.

mod commands;
mod introspect;
mod migrations;
mod push;
mod random_edits;
mod tools;
