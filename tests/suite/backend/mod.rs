//! A project's own code, and its stored objects.

mod callbacks;
mod cron;
mod functions;
mod storage;
