//! rmcp's client, talking MCP to the server over an in-memory pipe.

use rebase::harness::{McpClient, TestDatabase};
use rebase::{Caller, Session};
use serde_json::{Value, json};

pub struct Agent(pub McpClient);

/// A tool's error.
#[derive(Debug)]
pub struct Refusal {
    pub code: String,
    pub text: String,
}

impl Agent {
    pub async fn of(session: Session) -> Self {
        Self(McpClient::connect(session).await.unwrap())
    }

    pub async fn user(database: &TestDatabase, uid: &str) -> Self {
        Self::of(database.session(Caller::user(uid))).await
    }

    pub async fn by(command: tokio::process::Command) -> Self {
        Self(McpClient::spawn(command).await.unwrap())
    }

    pub async fn tool_names(&self) -> Vec<String> {
        self.0
            .peer()
            .list_all_tools()
            .await
            .unwrap()
            .into_iter()
            .map(|tool| tool.name.into_owned())
            .collect()
    }

    pub async fn service(database: &TestDatabase) -> Self {
        Self::of(database.session(Caller::service())).await
    }

    /// The reply's text as it is, and whether it is an error.
    pub async fn raw(&self, tool: &str, arguments: Value) -> (String, bool) {
        self.0.call_raw(tool, arguments).await.unwrap()
    }

    /// The JSON in the envelope, or a plain reply as a string.
    pub async fn try_call(&self, tool: &str, arguments: Value) -> Result<Value, Refusal> {
        let (text, is_error) = self.raw(tool, arguments).await;
        if is_error {
            let code = text.rsplit_once("(code: ").unwrap().1.trim_end_matches(')').to_owned();
            return Err(Refusal { code, text });
        }
        Ok(rebase::mcp::unwrap_envelope(&text).map_or_else(
            || json!(text),
            |body| serde_json::from_str(body).unwrap_or_else(|_| json!(body)),
        ))
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let result = self.try_call(tool, arguments.clone()).await;
        result.unwrap_or_else(|refusal| panic!("{tool} {arguments}: {}", refusal.text))
    }

    /// Asserts that the call fails with `code`, and returns the message.
    pub async fn refused(&self, tool: &str, arguments: Value, code: &str) -> String {
        match self.try_call(tool, arguments.clone()).await {
            Err(refusal) if refusal.code == code => refusal.text,
            other => panic!("{tool} {arguments} should be {code}, but is {other:?}"),
        }
    }

    pub async fn list(&self, collection: &str, mut query: Value) -> Value {
        query["collection"] = collection.into();
        self.call("list_documents", query).await
    }

    pub async fn list_refused(&self, collection: &str, mut query: Value, code: &str) -> String {
        query["collection"] = collection.into();
        self.refused("list_documents", query, code).await
    }

    /// The ids of the matching rows, in order.
    pub async fn ids(&self, collection: &str, query: Value) -> Value {
        super::column(&self.list(collection, query).await, "id")
    }

    /// Every row, by following the cursor.
    pub async fn all_pages(&self, collection: &str, mut query: Value) -> Vec<Value> {
        let mut rows = Vec::new();
        loop {
            let page = self.list(collection, query.clone()).await;
            rows.extend(page["data"].as_array().unwrap().iter().cloned());
            if page["meta"]["hasMore"] == false {
                return rows;
            }
            assert!(
                page["meta"]["nextCursor"].is_string() && rows.len() < 10_000,
                "{query} gave {page}"
            );
            query["after"] = page["meta"]["nextCursor"].clone();
        }
    }

    pub async fn get(&self, collection: &str, id: impl Into<Value>) -> Value {
        self.call("get_document", json!({ "collection": collection, "id": id.into() })).await
    }

    pub async fn create(&self, collection: &str, data: Value) -> Result<Value, Refusal> {
        self.try_call("create_document", json!({ "collection": collection, "data": data })).await
    }

    pub async fn update(
        &self,
        collection: &str,
        id: impl Into<Value>,
        data: Value,
    ) -> Result<Value, Refusal> {
        self.try_call(
            "update_document",
            json!({ "collection": collection, "id": id.into(), "data": data }),
        )
        .await
    }

    pub async fn delete(&self, collection: &str, id: impl Into<Value>) -> Result<Value, Refusal> {
        self.try_call("delete_document", json!({ "collection": collection, "id": id.into() })).await
    }

    pub async fn describe(&self, collection: &str) -> Value {
        self.call("describe_collection", json!({ "collection": collection })).await
    }

    pub async fn collection_names(&self) -> Value {
        let listing = self.call("list_collections", json!({})).await;
        listing["collections"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["name"].clone())
            .collect()
    }
}
