//! Collection files: how they load, and what the engine makes of them.

mod hidden;
mod loading;
mod policies;
mod properties;
mod relations;
mod search;
mod tenancy;
mod trash;
