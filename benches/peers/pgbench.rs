//! The floor: what the database alone takes for each case, under the same policy as our server.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::command;
use crate::contender::{CONCURRENCY, Contender};
use crate::database::Database;
use crate::workload::{
    Case, FIRST_ID, Guard, HIGHEST_TOTAL, NEW_NOTE, ORDERS_PER_OWNER, OWNER, OWNERS,
};

pub struct Pgbench<'a> {
    database: &'a Database,
    version: String,
}

impl<'a> Pgbench<'a> {
    pub fn find(database: &'a Database) -> Result<Self> {
        let version = command::output(database.client_command("pgbench").arg("--version"))?;
        Ok(Self { database, version })
    }

    /// Takes the owner's identity and runs a statement, in one round trip. Returns the summary.
    fn run(&self, statement: &str, options: &[&str]) -> Result<String> {
        let script = self.database.client_file("pgbench.sql");
        let lines = [
            &format!(r"\set id {FIRST_ID} + {OWNERS} * random(0, {ORDERS_PER_OWNER} - 1)"),
            &format!(r"\set total random(1, {HIGHEST_TOTAL})"),
            r"\startpipeline",
            "SELECT set_config('app.uid', :owner, true), set_config('role', 'rebase_user', true);",
            &format!("{statement};"),
            r"\endpipeline",
        ];
        fs::write(&script, lines.join("\n"))?;
        let mut pgbench = self.database.client_command("pgbench");
        pgbench
            .args(["--no-vacuum", "--protocol=prepared", "--random-seed=1"])
            .args([format!("--define=owner={OWNER}"), format!("--define=note={NEW_NOTE}")])
            .args(options)
            .arg("--file")
            .arg(script)
            .arg(self.database.url());
        command::output(&mut pgbench)
    }

    fn run_case(&self, case: Case, duration: Duration, options: &[&str]) -> Result<String> {
        let time = format!("--time={}", duration.as_secs_f64().ceil().max(1.0));
        self.run(&case.sql(Guard::Policy), &[options, &[&time]].concat())
    }
}

impl Contender for Pgbench<'_> {
    fn version(&self) -> &str {
        &self.version
    }

    fn offers(&self, _: Case) -> bool {
        true
    }

    /// pgbench ignores the rows it gets, so this proves that the policy binds it.
    fn restart(&mut self) -> Result<Option<Duration>> {
        let proof = format!(
            "DO $$ BEGIN ASSERT (SELECT count(*) FROM orders) = {ORDERS_PER_OWNER}; END $$"
        );
        self.run(&proof, &["--transactions=1"])?;
        Ok(None)
    }

    fn resident_mib(&self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn calls_per_second(&mut self, case: Case, duration: Duration) -> Result<f64> {
        let clients = format!("--client={CONCURRENCY}");
        let threads = format!("--jobs={}", std::thread::available_parallelism()?);
        let summary = self.run_case(case, duration, &[&clients, &threads])?;
        // "tps = 1234.5 (without initial connection time)"
        let rate = summary.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        Ok(rate.with_context(|| format!("there is no rate in: {summary}"))?.parse()?)
    }

    fn latencies(&mut self, case: Case, duration: Duration) -> Result<Vec<Duration>> {
        // pgbench adds its process id to the log's name, so the log gets a directory to itself.
        let directory = tempfile::tempdir()?;
        let prefix = format!("--log-prefix={}/log", directory.path().display());
        self.run_case(case, duration, &["--log", &prefix])?;
        let log = directory.path().read_dir()?.next().context("pgbench wrote no log")??;
        // "client transaction microseconds ..."
        let latency = |line: &str| {
            let microseconds = line.split(' ').nth(2).context("a line of the log is too short")?;
            Ok(Duration::from_micros(microseconds.parse()?))
        };
        fs::read_to_string(log.path())?.lines().map(latency).collect()
    }
}
