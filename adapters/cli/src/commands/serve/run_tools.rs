//! The two tools that `--wait` adds, and the answer that sends a caller to them.

use serde_json::{Map, Value, json};

use super::catalog::Catalog;
use crate::error::Error;
use crate::mcp_server::service::ToolResult;

pub(super) const WAIT: &str = "stepgraph_wait";
pub(super) const CANCEL: &str = "stepgraph_cancel";
const RUN_ID: &str = "runId";

pub(super) fn check_names(catalog: &Catalog) -> Result<(), Error> {
    let Some(entry) = catalog.get(WAIT).or(catalog.get(CANCEL)) else {
        return Ok(());
    };
    let (name, envelope) = (&entry.tool.name, entry.envelope.display());
    let message = format!("a command of {envelope} would be the tool `{name}`, which --wait adds");
    Err(Error::invalid(message).advise("give the command another `cliName` or `group`"))
}

/// Their entries of `tools/list`.
pub(super) fn describe() -> [Value; 2] {
    let wait = "Waits for a run that another tool reported as still running, and gives its result. \
        If it reports the run as still running again, call it again. It never starts a new job.";
    let cancel = "Stops a run that another tool reported as still running, and cancels its jobs \
        where their server allows it. Use it only if the result is no longer wanted.";
    [(WAIT, wait), (CANCEL, cancel)].map(|(name, description)| {
        let id = json!({"type": "string", "description": "The runId that the other tool gave"});
        json!({
            "name": name,
            "description": description,
            "inputSchema": {
                "type": "object",
                "properties": {RUN_ID: id},
                "required": [RUN_ID],
                "additionalProperties": false,
            },
        })
    })
}

pub(super) fn run_id(arguments: &Map<String, Value>) -> Result<&str, Error> {
    let id = arguments.get(RUN_ID).and_then(Value::as_str);
    id.filter(|_| arguments.len() == 1).ok_or_else(|| {
        Error::invalid(format!(
            "this tool takes one argument, the string `{RUN_ID}`"
        ))
        .advise("use the runId from the answer that reported the job as still running")
    })
}

pub(super) fn unknown_run() -> Error {
    Error::invalid("this server has no run with that id")
        .advise("copy the runId exactly; a result is kept for a day after its run has ended")
}

/// Not an error, since an agent answers an error by calling again or giving up.
pub(super) fn still_running(id: &str, progress: Option<&str>) -> ToolResult {
    let arguments = json!({RUN_ID: id});
    let next = format!(
        "The job is still running, and has no result yet. Call the tool {WAIT} with {arguments} \
         to get its result, and repeat that until it is done. Do not start the job again. To \
         give it up, call {CANCEL} with the same {RUN_ID}."
    );
    let structured = json!({"status": "running", RUN_ID: id, "progress": progress, "next": next});
    ToolResult {
        text: next,
        notes: Vec::from_iter(progress.map(|message| format!("Progress: {message}"))),
        ..ToolResult::success(structured)
    }
}

/// The structured answer of [`CANCEL`], from the JSON error of the cancelled run.
pub(super) fn cancelled(id: &str, error: &Value) -> Value {
    json!({
        "status": "cancelled",
        RUN_ID: id,
        "cancelled": error["cancelled"],
        "jobs": error["jobs"],
        "inDoubt": error["inDoubt"],
    })
}
