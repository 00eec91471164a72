//! `stepgraph demo-server`: an MCP server with one slow export job, to try pipelines on.

mod file_server;
mod job;

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::ExitCode;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stepgraph_engine::FailureKind;

use self::file_server::FileServer;
use self::job::{Job, Outcome};
use crate::error::{self, Error};
use crate::mcp_server::service::{Call, Service, ToolResult};
use crate::mcp_server::stdio;

const DEFAULT_POLLS: u32 = 3;

/// Serves until stdin ends.
pub(crate) fn run() -> error::Outcome {
    let file_server = FileServer::start().map_err(|cause| {
        Error::new(
            FailureKind::Server,
            format!("cannot listen on 127.0.0.1: {cause}"),
        )
        .advise("the demo serves its files there, so run it where loopback is available")
    })?;
    let demo = Demo {
        file_server,
        polls_seen: RefCell::default(),
    };
    smol::block_on(stdio::serve(&demo, smol::future::pending()));
    Ok(ExitCode::SUCCESS)
}

struct Demo {
    file_server: FileServer,
    /// By job id.
    polls_seen: RefCell<HashMap<String, u32>>,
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

impl Demo {
    fn submit(request: Submit) -> Result<Value, String> {
        if let Some(format) = request.export_format.filter(|format| format != "csv") {
            return Err(format!("cannot export as `{format}`; use `csv`"));
        }
        let job = Job::new(
            request.node_id,
            request.outcome.unwrap_or(Outcome::Success),
            request.polls.unwrap_or(DEFAULT_POLLS),
        )?;
        Ok(json!({"jobId": job.to_string()}))
    }

    fn query(&self, Query { job_id }: Query) -> Result<Value, String> {
        let job = Job::from_id(&job_id).ok_or_else(|| {
            format!("there is no job `{job_id}`; submit_export_job gives a job's id")
        })?;
        let mut polls_seen = self.polls_seen.borrow_mut();
        let seen = polls_seen.entry(job_id).or_default();
        *seen = seen.saturating_add(1);
        Ok(match job.outcome {
            Outcome::Success if *seen >= job.polls => {
                json!({"status": "SUCCESS", "downloadUrl": self.file_server.url(&job)})
            }
            Outcome::Fail if *seen >= job.polls => {
                json!({"status": "FAILED", "message": "the export failed, as was asked for"})
            }
            _ => json!({"status": "PROCESSING"}),
        })
    }
}

impl Service for Demo {
    const NAME: &'static str = "stepgraph-demo";

    fn tools(&self) -> Vec<Value> {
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
        vec![submit, query]
    }

    async fn call(&self, call: Call) -> Option<ToolResult> {
        let outcome = match call.tool.as_str() {
            "submit_export_job" => arguments(call).and_then(Self::submit),
            "query_export_job" => arguments(call).and_then(|query| self.query(query)),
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
