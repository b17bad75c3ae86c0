//! The stdio server as a whole: all of its tools, on any project.

mod clients;
mod dev;
mod every_tool;
mod gate;
mod projects;
