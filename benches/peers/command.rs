//! Running other programs.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// A command that sees none of the user's `.env` files or `PG*`, `REBASE_*` and `OTEL_*` settings,
/// which could send it to another database or make it export telemetry.
pub fn isolated(program: impl AsRef<OsStr>, directory: &Path) -> Command {
    let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME");
    let mut command = Command::new(program);
    command.current_dir(directory).env_clear().envs(kept);
    command
}

/// Runs a command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", tail(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The end of a log, which is where a program says why it failed.
pub fn tail(log: &[u8]) -> String {
    String::from_utf8_lossy(&log[log.len().saturating_sub(1000)..]).trim().to_owned()
}
