//! The peers' configuration files, made from the workload so that its SQL is written once.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::dialects::case_tool;
use crate::workload::Case;

const SOURCE: &str = "orders";

/// A stream of YAML documents, each in YAML's JSON subset.
pub fn toolbox(url: &str) -> Result<String> {
    let login: tokio_postgres::Config = url.parse()?;
    let source = json!({
        "kind": "source",
        "name": SOURCE,
        "type": "postgres",
        "host": "127.0.0.1",
        "port": login.get_ports().first(),
        "database": login.get_dbname(),
        "user": login.get_user(),
        "password": login.get_password().map(String::from_utf8_lossy),
        "queryParams": { "sslmode": "disable" },
    });
    let mut documents = vec![source.to_string()];
    for mut tool in tools() {
        tool["kind"] = json!("tool");
        tool["type"] = json!("postgres-sql");
        documents.push(tool.to_string());
    }
    Ok(documents.join("\n---\n"))
}

pub fn dbhub(url: &str) -> String {
    let sources = json!([{ "id": SOURCE, "dsn": url }]);
    format!("sources = {}\ntools = {}\n", inline_toml(&sources), inline_toml(&tools().collect()))
}

fn tools() -> impl Iterator<Item = Value> {
    Case::value_variants().iter().map(|case| case_tool(*case, SOURCE))
}

fn inline_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline_toml).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let pairs =
                members.iter().map(|(key, value)| format!("{key} = {}", inline_toml(value)));
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}
