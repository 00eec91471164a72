//! The MCP side of the benchmarks' server, for both protocol generations.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

#[derive(Default)]
pub(crate) struct Tools {
    file_size: usize,
    /// No job is done before this many exist and it has been polled this often.
    done_after: (usize, u64),
    pub(crate) jobs: Mutex<HashMap<String, Job>>,
}

#[derive(Default)]
pub(crate) struct Job {
    pub(crate) submits: u64,
    pub(crate) polls: u64,
}

impl Tools {
    /// Jobs that are done at the first poll.
    pub(crate) fn instant(file_size: usize) -> Self {
        Self {
            file_size,
            ..Self::default()
        }
    }

    pub(crate) fn slow(jobs: usize, polls: u64) -> Self {
        Self {
            done_after: (jobs, polls),
            ..Self::instant(1024)
        }
    }

    /// The HTTP status and body for a JSON-RPC message.
    pub(crate) fn answer(
        &self,
        origin: &str,
        modern: bool,
        message: &Value,
    ) -> (&'static str, String) {
        let (id, params) = (&message["id"], &message["params"]);
        let capabilities = json!({"tools": {}});
        let result = match message["method"].as_str().unwrap() {
            _ if id.is_null() => return ("202 Accepted", String::new()),
            "server/discover" if modern => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
            }
            "initialize" => {
                let info = json!({"name": "bench", "version": "1"});
                json!({"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": info})
            }
            "tools/list" => {
                let tool = |name| json!({"name": name, "inputSchema": {"type": "object", "properties": {"name": {"type": "string"}}}});
                json!({"tools": (["submit", "status", "rows", "sized", "nested", "endless"].map(tool))})
            }
            "tools/call" => self.call(
                origin,
                params["name"].as_str().unwrap(),
                &params["arguments"],
            ),
            _ => {
                let error = json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such method"}});
                return ("400 Bad Request", error.to_string());
            }
        };
        (
            "200 OK",
            json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string(),
        )
    }

    fn call(&self, origin: &str, tool: &str, arguments: &Value) -> Value {
        let mut jobs = self.jobs.lock().unwrap();
        let amount = arguments["amount"].as_u64().unwrap_or(0) as usize;
        let text = match tool {
            "submit" => {
                let name = arguments["name"].as_str().unwrap();
                jobs.entry(name.into()).or_default().submits += 1;
                json!({"jobId": name}).to_string()
            }
            "status" => {
                let known = jobs.len();
                let job = jobs.get_mut(arguments["jobId"].as_str().unwrap()).unwrap();
                job.polls += 1;
                let status = if known >= self.done_after.0 && job.polls >= self.done_after.1 {
                    "SUCCESS"
                } else {
                    "RUNNING"
                };
                json!({"status": status, "downloadUrl": format!("{origin}/file/{}", self.file_size)}).to_string()
            }
            "rows" => return crate::memory::tool_result(arguments),
            "sized" => "x".repeat(amount),
            _ => {
                return json!({"content": [], "structuredContent": (0..amount).fold(json!(1), |inner, _| json!([inner]))});
            }
        };
        json!({"content": [{"type": "text", "text": text}]})
    }
}
