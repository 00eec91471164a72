//! Tasks on the wire, in the two forms that MCP has for them.

use jiff::Timestamp;
use serde_json::{Value, json};
use stepgraph_live::jsonrpc::{INTERNAL_ERROR, INVALID_PARAMS, MISSING_CAPABILITY, RpcError};

use super::service::{Task, TaskAction, TaskError, TaskState, ToolResult};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";
const POLL_INTERVAL_MS: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// The extension of the stateless revision.
    Extension,
    /// That of revision 2025-11-25.
    Experimental,
}

impl Dialect {
    /// There is no `tasks/list`: it would show one client the runs of all others.
    pub(super) fn declare(self, capabilities: &mut Value) {
        match self {
            Self::Extension => capabilities["extensions"] = json!({EXTENSION: {}}),
            Self::Experimental => {
                capabilities["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}});
            }
        }
    }

    /// Whether a `tools/call` with these `params`, from a client with these capabilities, asks
    /// for a task.
    pub(super) fn is_requested(self, params: &Value, client: &Value) -> bool {
        match self {
            Self::Extension => client["extensions"][EXTENSION].is_object(),
            Self::Experimental => params["task"].is_object(),
        }
    }

    /// Refuses a `tasks/*` request from a client that has not declared the extension.
    pub(super) fn check_client(self, client: &Value) -> Result<(), RpcError> {
        if self == Self::Experimental || self.is_requested(&Value::Null, client) {
            return Ok(());
        }
        Err(RpcError {
            data: json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}}),
            ..RpcError::new(
                MISSING_CAPABILITY,
                format!("declare the extension `{EXTENSION}`"),
            )
        })
    }

    pub(super) fn action(self, method: &str) -> Option<TaskAction> {
        match (self, method) {
            (Self::Extension, "tasks/get") => Some(TaskAction::GetResult),
            (Self::Experimental, "tasks/get") => Some(TaskAction::GetStatus),
            (Self::Experimental, "tasks/result") => Some(TaskAction::AwaitResult),
            (_, "tasks/cancel") => Some(TaskAction::Cancel),
            _ => None,
        }
    }

    /// The result of a `tools/call` that asked for a task.
    pub(super) fn created(self, task: Result<Task, Box<ToolResult>>) -> Result<Value, RpcError> {
        let task = task.map(|task| self.describe(&task));
        match (self, task) {
            (Self::Extension, Ok(mut task)) => {
                task["resultType"] = "task".into();
                Ok(task)
            }
            (Self::Extension, Err(refusal)) => Ok(refusal.into_json(true)),
            (Self::Experimental, Ok(task)) => Ok(json!({"task": task})),
            (Self::Experimental, Err(refusal)) => Err(RpcError::new(INVALID_PARAMS, refusal.text)),
        }
    }

    /// The result of a `tasks/*` request.
    pub(super) fn answer(
        self,
        action: TaskAction,
        task: Result<Task, TaskError>,
    ) -> Result<Value, RpcError> {
        let invalid = |message| Err(RpcError::new(INVALID_PARAMS, message));
        let only_acknowledges = (self, action) == (Self::Extension, TaskAction::Cancel);
        let task = match task {
            Ok(_) | Err(TaskError::Ended) if only_acknowledges => return Ok(json!({})),
            Ok(task) => task,
            Err(TaskError::Unknown) => return invalid("there is no such task, or it has expired"),
            Err(TaskError::Ended) => {
                return invalid("the task has ended, so it cannot be cancelled");
            }
            Err(TaskError::Unavailable(why)) => return Err(RpcError::new(INTERNAL_ERROR, why)),
        };
        let mut answer = self.describe(&task);
        match (action, task.state) {
            (TaskAction::GetResult, TaskState::Ended(result)) => {
                answer["result"] = result.into_json(true);
                answer["result"]["resultType"] = "complete".into();
            }
            (TaskAction::AwaitResult, TaskState::Ended(result) | TaskState::Cancelled(result)) => {
                answer = result.into_json(true);
                answer["_meta"] = json!({RELATED_TASK_KEY: {"taskId": task.id}});
            }
            _ => {}
        }
        Ok(answer)
    }

    fn describe(self, task: &Task) -> Value {
        let (status, message) = match &task.state {
            TaskState::Working(message) => ("working", message.as_ref()),
            // The extension keeps `failed` for errors of the protocol.
            TaskState::Ended(result) if result.is_error && self == Self::Experimental => {
                ("failed", Some(&result.text))
            }
            TaskState::Ended(_) => ("completed", None),
            TaskState::Cancelled(result) => ("cancelled", Some(&result.text)),
        };
        let (ttl, interval) = match self {
            Self::Extension => ("ttlMs", "pollIntervalMs"),
            Self::Experimental => ("ttl", "pollInterval"),
        };
        let date = |time| Timestamp::try_from(time).unwrap_or_default().to_string();
        let mut fields = json!({
            "taskId": task.id,
            "status": status,
            "createdAt": date(task.created),
            "lastUpdatedAt": date(task.updated),
            ttl: task.ttl.as_secs().saturating_mul(1000),
            interval: POLL_INTERVAL_MS,
        });
        if let Some(message) = message {
            fields["statusMessage"] = message.as_str().into();
        }
        fields
    }
}
