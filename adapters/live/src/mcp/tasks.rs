//! MCP tasks in both forms, one poll at a time. The machine does the waiting.

use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, Reply};

use super::connection::Connection;
use super::error::Error;
use crate::jsonrpc::{INVALID_PARAMS, RpcError, RpcResult};
use crate::lock;

impl Connection {
    /// The reply for a call that became `task`.
    pub(super) fn task_started(&self, task: &Value) -> Result<Reply, Fault> {
        let Some(id) = task["taskId"].as_str() else {
            return Err(Fault::new(
                Cause::Protocol,
                "it started a task without an id",
            ));
        };
        self.track_task(id);
        Ok(self.pending_reply(id, task))
    }

    pub(super) async fn poll_task(&self, id: &str) -> Result<Reply, Fault> {
        self.track_task(id);
        let outcome = self.get_task(id).await;
        let has_outcome = match &outcome {
            Ok(reply) => matches!(reply, Reply::Result(_) | Reply::LargeResult(_)),
            Err(fault) => fault.cause == Cause::Failed,
        };
        if has_outcome {
            lock(&self.unfinished_tasks).remove(id);
        }
        outcome
    }

    /// Both forms have the same request. One answers with the task, and the other with nothing.
    pub(super) async fn cancel_task(&self, id: &str) -> Result<Reply, Fault> {
        self.track_task(id);
        self.request("tasks/cancel", json!({"taskId": id})).await?;
        lock(&self.unfinished_tasks).remove(id);
        Ok(Reply::result(json!({})))
    }

    fn track_task(&self, id: &str) {
        lock(&self.unfinished_tasks)
            .entry(id.to_owned())
            .or_default();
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
        let status = status_message(task).or(task["status"].as_str());
        let status = self.context().quote(status.unwrap_or("working"));
        let mut reply = Reply::task(id, status, interval);
        if let Reply::Task(task) = &mut reply {
            task.session = self.session_key();
        }
        reply
    }

    async fn get_task(&self, id: &str) -> Result<Reply, Fault> {
        let task = self.request("tasks/get", json!({"taskId": id})).await;
        let mut task = task.map_err(|error| classify_poll_error(id, error))?;
        match (task["status"].as_str(), self.is_stateless()) {
            (None, _) => Err(Fault::new(Cause::Protocol, "its task has no status")),
            (Some("cancelled"), _) | (Some("failed"), true) => Err(task_fault(id, &task, None)),
            (Some("completed"), true) => match task.get_mut("result").map(Value::take) {
                Some(result) => self.result_reply(&task, result),
                None => Err(Fault::new(
                    Cause::Protocol,
                    "its task ended without a result",
                )),
            },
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
        let has_failed = task["status"] == "failed";
        let protocol = self.negotiated.protocol;
        let request = protocol.request("tasks/result", json!({"taskId": id}));
        let outcome = match self.send(request).await {
            Ok(RpcResult::Large(result)) if !has_failed => return Ok(Reply::LargeResult(result)),
            other => other.map(RpcResult::into_value),
        };
        let reason = match outcome {
            Ok(result) if !has_failed || result["isError"] == true => {
                return self.result_reply(task, result);
            }
            Ok(result) => result_text(&result),
            Err(Error::Rpc(error)) => Some(error.describe()),
            // The reason is known, so the task's failure need not wait for its result.
            Err(Error::Fault(_)) if has_failed && status_message(task).is_some() => None,
            Err(Error::Fault(fault)) => return Err(fault),
        };
        Err(task_fault(id, task, reason))
    }

    /// If the result is an error, its reason may be only in the task's `statusMessage`.
    fn result_reply(&self, task: &Value, mut result: Value) -> Result<Reply, Fault> {
        if result["isError"] == true && has_ended(task) {
            let text = result_text(&result).unwrap_or_default();
            if let Some(reason) = status_message(task).filter(|reason| !text.contains(reason)) {
                let block = json!({"type": "text", "text": reason});
                match &mut result["content"] {
                    // Conditions read this JSON, and a second block would hide it from them.
                    _ if text.starts_with(['{', '[']) => self
                        .context()
                        .warn(&format!("its task ended with: {reason}")),
                    Value::Array(blocks) => blocks.push(block),
                    missing => *missing = json!([block]),
                }
            }
        }
        self.context().reply(result)
    }

    /// Answers the task's questions. They stay listed for a while, but are answered only once.
    async fn send_task_input(&self, id: &str, task: &Value) -> Result<(), Fault> {
        let answered = lock(&self.unfinished_tasks).get(id).cloned();
        let mut answered = answered.unwrap_or_default();
        let questions = task["inputRequests"].as_object().into_iter().flatten();
        let questions = questions.filter(|(key, _)| !answered.contains(*key));
        let answers = self.answer(questions.collect()).await?;
        if !answers.is_empty() {
            answered.extend(answers.keys().cloned());
            let params = json!({"taskId": id, "inputResponses": answers});
            self.request("tasks/update", params).await?;
            lock(&self.unfinished_tasks).insert(id.to_owned(), answered);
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

fn status_message(task: &Value) -> Option<&str> {
    task["statusMessage"]
        .as_str()
        .filter(|text| !text.is_empty())
}

/// The text blocks of a result, else its structured content.
fn result_text(result: &Value) -> Option<String> {
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
    let structured = || result.get("structuredContent").map(Value::to_string);
    Some(texts.join("\n"))
        .filter(|text| !text.is_empty())
        .or_else(structured)
}

/// Gives every reason that the server has named, each once. `fetched` is from `tasks/result`.
fn task_fault(id: &str, task: &Value, fetched: Option<String>) -> Fault {
    let error = task.get("error").filter(|error| !error.is_null());
    let error = error.map(|error| RpcError::from_json(error).describe());
    let details = [error, result_text(&task["result"]), fetched];
    let mut reasons: Vec<_> = details.iter().flatten().map(String::as_str).collect();
    if let Some(status) = status_message(task).filter(|_| has_ended(task))
        && !reasons.iter().any(|reason| reason.contains(status))
    {
        reasons.insert(0, status);
    }
    if reasons.is_empty() {
        reasons.push("the server gives no reason");
    }
    let verb = if task["status"] == "cancelled" {
        "was cancelled"
    } else {
        "failed"
    };
    let reasons = reasons.join("; ");
    Fault::new(Cause::Failed, format!("the task {id} {verb}: {reasons}"))
}

fn classify_poll_error(id: &str, error: Error) -> Fault {
    let (cause, problem) = match error.code() {
        None => return error.into(),
        Some(INVALID_PARAMS) => (
            Cause::Failed,
            "has expired, or was lost with its process or session",
        ),
        Some(code) => (Cause::Rpc(code), "cannot be read"),
    };
    let error = Fault::from(error);
    let message = format!("the task {id} {problem}, and its job may have run: {error}");
    Fault::new(cause, message)
}
