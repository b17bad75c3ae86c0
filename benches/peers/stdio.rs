//! A server's process, and MCP over its pipes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::command;

/// How long a server may overrun before it is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(30);
/// The newest revision that every server here knows.
const PROTOCOL: &str = "2024-11-05";

/// A running server, which is killed when this is dropped.
pub struct Process {
    child: Child,
    pipes: Pipes,
    log: PathBuf,
}

impl Process {
    /// Returns once the server has listed its tools.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(log)?);
        let mut child = command.spawn()?;
        let pipes = Pipes {
            requests: child.stdin.take().context("no input pipe")?,
            replies: BufReader::with_capacity(
                1 << 16,
                child.stdout.take().context("no output pipe")?,
            ),
            line: Vec::new(),
            last_id: 0,
        };
        let mut process = Self { child, pipes, log: log.to_owned() };
        process.converse(Duration::ZERO, Pipes::handshake)?;
        Ok(process)
    }

    /// Runs an exchange that should take about `expected`. A watchdog kills a server that
    /// overruns, which ends any blocked read or write, so the calls themselves need no timers.
    pub fn converse<T>(
        &mut self,
        expected: Duration,
        exchange: impl FnOnce(&mut Pipes) -> Result<T>,
    ) -> Result<T> {
        let Self { child, pipes, log } = self;
        let (running, finished) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                if finished.recv_timeout(expected + PATIENCE) == Err(RecvTimeoutError::Timeout) {
                    eprintln!("The server has not answered for too long, and is being killed");
                    child.kill().ok();
                }
            });
            let _running = running;
            exchange(pipes)
        });
        outcome.map_err(|error| {
            let log = command::tail(&fs::read(log).unwrap_or_default());
            anyhow!("{error:#}\nThe end of its log: {log}")
        })
    }

    pub fn resident_mib(&self) -> Result<f64> {
        let id = self.child.id().to_string();
        let kib = command::output(Command::new("ps").args(["-o", "rss=", "-p", &id]))?;
        Ok(kib.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Pipes {
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    line: Vec<u8>,
    last_id: u64,
}

impl Pipes {
    /// Sends a request in one write. `params` is JSON.
    pub fn send(&mut self, method: &str, params: &str) -> Result<()> {
        self.last_id += 1;
        self.line.clear();
        writeln!(
            self.line,
            r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{params}}}"#,
            self.last_id
        )?;
        Ok(self.requests.write_all(&self.line)?)
    }

    /// Waits for the next message.
    pub fn receive(&mut self) -> Result<&[u8]> {
        self.line.clear();
        self.replies.read_until(b'\n', &mut self.line)?;
        ensure!(self.line.ends_with(b"\n"), "the server has ended");
        Ok(&self.line)
    }

    fn handshake(&mut self) -> Result<()> {
        let client = json!({ "name": "peers", "version": env!("CARGO_PKG_VERSION") });
        self.ask(
            "initialize",
            &json!({ "protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": client }),
        )?;
        let initialized = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        self.requests.write_all(format!("{initialized}\n").as_bytes())?;
        self.ask("tools/list", &json!({}))
    }

    fn ask(&mut self, method: &str, params: &Value) -> Result<()> {
        self.send(method, &params.to_string())?;
        let reply: Value = serde_json::from_slice(self.receive()?)?;
        ensure!(reply["result"].is_object(), "{method} was answered with {reply}");
        Ok(())
    }
}
