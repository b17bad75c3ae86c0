//! History, undo and the audit log.

mod audit;
mod secrecy;
mod undo;

use serde_json::{Value, json};

use crate::support::{Agent, Refusal};

async fn changes(agent: &Agent, asked: Value) -> Vec<Value> {
    agent.call("list_changes", asked).await["data"].as_array().unwrap().clone()
}

async fn latest(agent: &Agent) -> Value {
    changes(agent, json!({ "limit": 1 })).await.remove(0)
}

async fn undo(agent: &Agent, change: &Value) -> Result<Value, Refusal> {
    agent.try_call("undo_change", json!({ "change": change["id"] })).await
}
