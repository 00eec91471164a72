//! The demo's MCP tools.

use std::cell::RefCell;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::job::{DEFAULT_POLLS, FAILURE_MESSAGE, Job, Outcome};
use super::store::{Status, Store};
use crate::mcp_server::service::{Call, Service, ToolResult};

pub(super) struct Tools<'a> {
    /// Where the REST API listens. It serves the files too.
    pub(super) origin: &'a str,
    pub(super) store: &'a RefCell<Store>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Submit {
    node_id: String,
    export_format: Option<String>,
    outcome: Option<Outcome>,
    polls: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Query {
    job_id: String,
}

impl Tools<'_> {
    fn submit(request: Submit) -> Result<Value, String> {
        if let Some(format) = request.export_format.filter(|format| format != "csv") {
            return Err(format!("cannot export as `{format}`; use `csv`"));
        }
        let job = Job::new(request.node_id, request.outcome, request.polls)
            .map_err(|rule| format!("nodeId {rule}"))?;
        Ok(json!({"jobId": job.to_string()}))
    }

    fn query(&self, Query { job_id }: Query) -> Result<Value, String> {
        let job = Job::from_id(&job_id).ok_or_else(|| {
            format!("there is no job `{job_id}`; submit_export_job gives a job's id")
        })?;
        let mut store = self.store.borrow_mut();
        let record = store.record(job);
        record.count_poll();
        Ok(match record.status() {
            Status::Running => json!({"status": "PROCESSING"}),
            Status::Succeeded => {
                let url = format!("{}{}", self.origin, record.job.file_path());
                json!({"status": "SUCCESS", "downloadUrl": url})
            }
            Status::Failed => json!({"status": "FAILED", "message": FAILURE_MESSAGE}),
            Status::Cancelled => json!({"status": "CANCELLED"}),
        })
    }
}

/// The submit, the poll, and the tool that gives the REST API.
pub(crate) fn list() -> Vec<Value> {
    let submit = json!({
        "name": "submit_export_job",
        "description": "Start exporting a made-up sheet. Gives a jobId.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "nodeId": {"type": "string", "description": "The sheet: any short name"},
                "exportFormat": {"type": "string", "enum": ["csv"], "description": "The file's format"},
                "outcome": {"type": "string", "enum": Outcome::ALL.map(Outcome::name),
                            "default": Outcome::Success.name(), "description": "How the job ends"},
                "polls": {"type": "integer", "minimum": 0, "default": DEFAULT_POLLS,
                          "description": "The poll at which the job ends"},
            },
            "required": ["nodeId"],
            "additionalProperties": false,
        },
        "annotations": {"destructiveHint": false, "openWorldHint": false},
    });
    let query = json!({
        "name": "query_export_job",
        "description": "A job's status: PROCESSING, FAILED with a message, or SUCCESS with a downloadUrl.",
        "inputSchema": {
            "type": "object",
            "properties": {"jobId": {"type": "string", "description": "From submit_export_job"}},
            "required": ["jobId"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    });
    let api_url = json!({
        "name": "get_api_url",
        "description": "The url of this server's REST API, which lives as long as the server.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    });
    vec![submit, query, api_url]
}

impl Service for Tools<'_> {
    const NAME: &'static str = "stepgraph-demo";

    fn tools(&self) -> Vec<Value> {
        list()
    }

    async fn call(&self, call: Call) -> Option<ToolResult> {
        let outcome = match call.tool.as_str() {
            "submit_export_job" => arguments(call).and_then(Self::submit),
            "query_export_job" => arguments(call).and_then(|query| self.query(query)),
            "get_api_url" => Ok(json!({"url": self.origin})),
            _ => return None,
        };
        Some(outcome.map_or_else(ToolResult::failure, ToolResult::success))
    }
}

fn arguments<T: DeserializeOwned>(call: Call) -> Result<T, String> {
    // Read from text: with `arbitrary_precision`, a `Value` cannot say what was wrong with a number.
    serde_json::from_str(&Value::Object(call.arguments).to_string())
        .map_err(|error| format!("bad arguments for {}: {error}", call.tool))
}
