//! MCP tasks in both forms, one look at a time. The machine does the waiting.

use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, Reply};

use super::connection::Connection;
use super::error::Error;
use super::lock;
use crate::jsonrpc::{INVALID_PARAMS, RpcError};

impl Connection {
    /// The reply for a call that became `task`.
    pub(super) fn task_started(&self, task: &Value) -> Result<Reply, Fault> {
        let Some(id) = task["taskId"].as_str() else {
            return Err(Fault::new(
                Cause::Protocol,
                "it started a task without an id",
            ));
        };
        Ok(self.pending_reply(id, task))
    }

    fn pending_reply(&self, id: &str, task: &Value) -> Reply {
        let interval = if has_ended(task) {
            Some(Duration::ZERO)
        } else {
            let millis = task["pollIntervalMs"]
                .as_f64()
                .or(task["pollInterval"].as_f64());
            millis.and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok())
        };
        Reply::task(id, self.context().quote(status_text(task)), interval)
    }

    pub(super) async fn poll_task(&self, id: &str) -> Result<Reply, Fault> {
        let task = self.request("tasks/get", json!({"taskId": id})).await;
        let task = task.map_err(|error| classify_poll_error(id, error))?;
        if has_ended(&task) {
            lock(&self.answered).retain(|(task, _)| task != id);
        }
        match (task["status"].as_str(), self.is_stateless()) {
            (None, _) => Err(Fault::new(Cause::Protocol, "its task has no status")),
            (Some("cancelled"), _) => Err(task_fault(id, "was cancelled", status_text(&task))),
            (Some("completed"), true) => match task.get("result") {
                Some(result) => self.context().reply(result.clone()),
                None => Err(Fault::new(
                    Cause::Protocol,
                    "its task ended without a result",
                )),
            },
            (Some("failed"), true) => Err(match &task["error"] {
                Value::Null => task_fault(id, "failed", status_text(&task)),
                error => task_fault(id, "failed", &RpcError::from_json(error).describe()),
            }),
            (Some("input_required"), true) => {
                self.send_task_input(id, &task).await?;
                Ok(self.pending_reply(id, &task))
            }
            (Some("completed" | "failed" | "input_required"), false) => {
                self.fetch_result(id, &task).await
            }
            (Some(_), _) => Ok(self.pending_reply(id, &task)),
        }
    }

    /// In the 2025-11-25 form, this request brings the task's questions as well as its outcome.
    async fn fetch_result(&self, id: &str, task: &Value) -> Result<Reply, Fault> {
        match self.request("tasks/result", json!({"taskId": id})).await {
            Ok(result) if task["status"] != "failed" || result["isError"] == true => {
                self.context().reply(result)
            }
            Ok(_) => Err(task_fault(id, "failed", status_text(task))),
            Err(Error::Rpc(error)) => {
                let status = task["statusMessage"].as_str().filter(|_| has_ended(task));
                let status = status.filter(|status| !error.message.contains(status));
                let status = status.map_or(String::new(), |status| format!("{status}; "));
                Err(task_fault(id, "failed", &(status + &error.describe())))
            }
            Err(Error::Fault(fault)) => Err(fault),
        }
    }

    /// Answers the task's questions. They stay listed for a while, but are asked only once.
    async fn send_task_input(&self, id: &str, task: &Value) -> Result<(), Fault> {
        let entry = |key: &String| (id.to_owned(), key.clone());
        let questions = task["inputRequests"].as_object().into_iter().flatten();
        let is_new = |(key, _): &(&String, &Value)| !lock(&self.answered).contains(&entry(key));
        let answers = self.answer(questions.filter(is_new).collect()).await?;
        if !answers.is_empty() {
            let entries: Vec<_> = answers.keys().map(entry).collect();
            let params = json!({"taskId": id, "inputResponses": answers});
            self.request("tasks/update", params).await?;
            lock(&self.answered).extend(entries);
        }
        Ok(())
    }
}

fn has_ended(task: &Value) -> bool {
    matches!(
        task["status"].as_str(),
        Some("completed" | "failed" | "cancelled")
    )
}

fn status_text(task: &Value) -> &str {
    let message = task["statusMessage"]
        .as_str()
        .filter(|text| !text.is_empty());
    message.or(task["status"].as_str()).unwrap_or("working")
}

fn task_fault(id: &str, how: &str, text: &str) -> Fault {
    Fault::new(Cause::Failed, format!("the task {id} {how}: {text}"))
}

fn classify_poll_error(id: &str, error: Error) -> Fault {
    match error {
        Error::Rpc(error) if error.code == INVALID_PARAMS => task_fault(
            id,
            "has expired, or ended with its process or session; run the command again",
            &error.describe(),
        ),
        other => other.into(),
    }
}
