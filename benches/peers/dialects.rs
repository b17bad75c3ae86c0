//! The three ways in which servers take a case: as documents, as a tool of its own, or as SQL.

use serde_json::{Map, Value, json};

use crate::workload::{Case, Draw, NEW_NOTE, NEW_STATUS, OWNER, new_meta};

/// No call has an owner filter: the policy supplies it.
pub fn document_call(case: Case, draw: Draw) -> Value {
    let (id, total) = (draw.id.to_string(), draw.total);
    let (tool, mut arguments) = match case {
        Case::Get => ("get_document", json!({ "id": id })),
        Case::Page | Case::PageWithTotal | Case::ThousandRows => {
            let mut query = json!({ "orderBy": "createdAt:desc", "limit": case.rows() });
            if case != Case::ThousandRows {
                query["where"] = json!({ "status": "paid" });
            }
            if case != Case::PageWithTotal {
                query["count"] = json!("none");
            }
            ("list_documents", query)
        }
        Case::Insert => {
            let data = json!({
                "ownerId": OWNER,
                "status": NEW_STATUS,
                "total": total,
                "note": NEW_NOTE,
                "meta": new_meta(),
            });
            ("create_document", json!({ "data": data }))
        }
        Case::Update => ("update_document", json!({ "id": id, "data": { "total": total } })),
    };
    arguments["collection"] = json!("orders");
    json!({ "name": tool, "arguments": arguments })
}

pub fn raw_sql_call(tool: &str, case: Case, draw: Draw) -> Value {
    // No value of the workload holds a quote.
    let sql = case.peer_sql(draw, |_, value| value.to_string().replace('"', "'"));
    json!({ "name": tool, "arguments": { "sql": sql } })
}

/// Calls the tool that [`case_tool`] defines.
pub fn case_tool_call(case: Case, draw: Draw) -> Value {
    let arguments: Map<_, _> =
        case.peer_parameters(draw).map(|(name, value)| (name.to_owned(), value)).collect();
    json!({ "name": case.to_string(), "arguments": arguments })
}

/// A parameterised tool. Both peers that take such definitions use these same keys.
pub fn case_tool(case: Case, source: &str) -> Value {
    let example = Draw::default();
    let parameters = case.peer_parameters(example).map(|(name, value)| {
        let kind = if value.is_string() { "string" } else { "integer" };
        json!({ "name": name, "type": kind, "description": name })
    });
    json!({
        "name": case.to_string(),
        "description": case.to_string(),
        "source": source,
        "statement": case.peer_sql(example, |position, _| format!("${position}")),
        "parameters": parameters.collect::<Value>(),
    })
}
