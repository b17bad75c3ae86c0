//! How soon a test has its database, and how long `rebase test` takes from start to end.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rebase::harness::{Harness, TestDatabase};
use rebase::{Caller, Query};

/// One of each kind of case, with the blog's fixtures.
const CASES: [&str; 5] = [
    "as: ann, select: posts, expect: { ids: [1, 2] }",
    "as: bo, insert: posts, data: { title: New }, expect: allowed",
    "as: bo, update: posts, id: 2, data: { title: Mine }, expect: denied",
    "as: bo, update: posts, id: 1, data: { title: Mine }, expect: hidden",
    "as: ann, delete: posts, id: 1, expect: allowed",
];

fn rebase(project: &Path, line: &str) -> Result<Duration> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rebase"));
    command
        .args(line.split(' '))
        .current_dir(project)
        .env("REBASE_PROJECT_DIR", project)
        .env_remove("DATABASE_URL");
    let started = Instant::now();
    let output = command.output()?;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(started.elapsed())
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("| {what} | {:.2?} |", times[times.len() / 2]);
}

async fn databases(project: &Path) -> Result<()> {
    const COUNT: u32 = 100;
    let harness = Harness::of_project(project);
    harness.database().await?;

    let (mut ready, mut answered) = (Vec::new(), Vec::new());
    for _ in 0..COUNT / 2 {
        // The test's own work, during which the next clone is made.
        tokio::time::sleep(Duration::from_millis(150)).await;
        let started = Instant::now();
        let database = harness.database().await?;
        ensure!(database.sql("SELECT 1").await? == "1");
        ready.push(started.elapsed());
        database.session(Caller::user("ann")).count("posts", &Query::default()).await?;
        answered.push(started.elapsed());
    }
    report("A database that has answered a query, with clones ahead", ready);
    report("The same, and a user's first call", answered);

    let started = Instant::now();
    for _ in 0..COUNT {
        harness.database().await?;
    }
    println!(
        "| Databases a second, with no pause | {:.0} |",
        f64::from(COUNT) / started.elapsed().as_secs_f64()
    );

    let (plain, mut times) = (TestDatabase::empty().await?, Vec::new());
    for number in 0..20 {
        let started = Instant::now();
        plain.sql(&format!("CREATE DATABASE plain_{number} TEMPLATE template0")).await?;
        times.push(started.elapsed());
    }
    report("A plain `CREATE DATABASE ... TEMPLATE`, for comparison", times);
    Ok(())
}

fn suites(project: &Path) -> Result<()> {
    let repeated = |line: &str| (0..7).map(|_| rebase(project, line)).collect::<Result<Vec<_>>>();
    report("`rebase test` on the blog, the first time", vec![rebase(project, "test")?]);
    for line in ["test", "test --mutate", "access"] {
        report(&format!("`rebase {line}` on the blog"), repeated(line)?);
    }

    let blog = std::fs::read_to_string(project.join("policies/blog.test.yaml"))?;
    let head = blog.split("\ntests:").next().unwrap_or_default();
    for (files, cases) in [(1, 1000), (20, 1000), (1, 10_000)] {
        let mut suite = format!("{head}\ntests:\n");
        for (number, case) in (0..cases / files).zip(CASES.iter().cycle()) {
            writeln!(suite, "  - {{ name: case {number}, {case} }}")?;
        }
        let directory = format!("suites_{files}_{cases}");
        std::fs::create_dir(project.join(&directory))?;
        for file in 0..files {
            std::fs::write(project.join(format!("{directory}/{file}.test.yaml")), &suite)?;
        }
        report(
            &format!("{cases} cases; files: {files}"),
            repeated(&format!("test --suites {directory}"))?,
        );
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let project = tempfile::tempdir()?;
    rebase(project.path(), "init --yes")?;
    println!("| | median |\n|---|--:|");
    suites(project.path())?;
    databases(project.path()).await
}
