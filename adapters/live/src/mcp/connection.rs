//! An open connection, and the requests that a run makes on it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{Cause, Fault, Progress, Reply, ToolCall};

use super::SendStatus;
use super::context::ServerContext;
use super::error::{Outcome, classify_after_call};
use super::handshake::Negotiated;
use super::headers::Headers;
use super::protocol::Protocol;
use super::tools::{CallOptions, ToolIndex};
use super::transport::{McpTransport, RpcRequest};
use crate::jsonrpc::{HEADER_MISMATCH, INVALID_REQUEST, SERVER_ERROR, UNSUPPORTED_VERSION};

const MAX_INPUT_ROUNDS: u32 = 10;
/// Times the round's number: the pause for a server that asks nothing but to be called again.
const ROUND_DELAY: Duration = Duration::from_millis(50);
/// How long a server is asked to keep a task: long enough to resume a run the next day.
const TASK_TTL_MS: u64 = 24 * 60 * 60 * 1000;

pub(super) struct Connection {
    pub(super) transport: McpTransport,
    pub(super) negotiated: Negotiated,
    /// Why the handshake failed, if calls are sent bare for want of one.
    pub(super) handshake_error: Option<String>,
    pub(super) tool_index: smol::lock::Mutex<Option<Arc<ToolIndex>>>,
    /// The questions of unfinished tasks that have been answered, by task id and key.
    pub(super) answered: Mutex<HashSet<(String, String)>>,
}

impl Connection {
    pub(super) fn new(transport: McpTransport, negotiated: Negotiated) -> Self {
        Self {
            transport,
            negotiated,
            handshake_error: None,
            tool_index: smol::lock::Mutex::default(),
            answered: Mutex::default(),
        }
    }

    pub(super) fn context(&self) -> &ServerContext {
        &self.transport.dispatcher.context
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.negotiated.protocol == Protocol::Stateless
    }

    /// A request that has no effect of its own.
    pub(super) async fn request(&self, method: &'static str, params: Value) -> Outcome {
        self.send(self.negotiated.protocol.request(method, params))
            .await
    }

    /// Sends a request. If the answer shows that the server is not what it was taken for, the next
    /// attempt detects it afresh.
    async fn send(&self, request: RpcRequest<'_>) -> Outcome {
        let outcome = self.transport.request(request).await;
        outcome.map_err(|error| match (error.cause(), &self.handshake_error) {
            (Cause::Rpc(UNSUPPORTED_VERSION), _) => {
                self.transport.dispatcher.mark_stale();
                Fault::new(Cause::NotSent, Fault::from(error).message).into()
            }
            (
                Cause::Http(400 | 404..=406) | Cause::Rpc(SERVER_ERROR | INVALID_REQUEST),
                Some(why),
            ) => {
                self.transport.dispatcher.mark_stale();
                let mut fault = Fault::from(error);
                if fault.message != *why {
                    fault.message += &format!("; it had refused the handshake: {why}");
                }
                fault.into()
            }
            _ => error,
        })
    }

    pub(super) async fn call(
        &self,
        call: &ToolCall,
        send_status: &mut SendStatus<'_>,
    ) -> Result<Reply, Fault> {
        let tool_index = self.tool_index(None, send_status).await?;
        let options = CallOptions::of(&call.tool, tool_index.as_deref())?;
        match self
            .call_once(call, options, send_status.report_sending())
            .await
        {
            // The server refused it for its headers, so the tool's schema has changed.
            Err(fault)
                if fault.cause == Cause::Rpc(HEADER_MISMATCH) && self.sends_param_headers() =>
            {
                send_status.report_waiting();
                let tool_index = self.tool_index(tool_index.as_ref(), send_status).await?;
                let options = CallOptions::of(&call.tool, tool_index.as_deref())?;
                self.call_once(call, options, send_status.report_sending())
                    .await
            }
            outcome => outcome,
        }
    }

    async fn call_once(
        &self,
        call: &ToolCall,
        options: Option<&CallOptions>,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        let mut params = json!({"name": &*call.tool});
        params["arguments"] = Value::clone(&call.arguments);
        let as_task = options.is_some_and(|options| options.task);
        if as_task {
            params["task"] = json!({"ttl": TASK_TTL_MS});
        }
        let headers = options.map(|options| options.header_params.headers(&call.arguments));
        let headers = headers.unwrap_or_default();
        let result = self
            .request_with_input("tools/call", params, &headers, progress)
            .await?;
        if self.is_stateless() && result["resultType"] == "task" {
            self.task_started(&result)
        } else if as_task && result["task"].is_object() {
            self.task_started(&result["task"])
        } else {
            self.final_reply(result)
        }
    }

    pub(super) async fn read(&self, uri: &str, progress: &Progress) -> Result<Reply, Fault> {
        let params = json!({"uri": uri});
        self.final_reply(
            self.request_with_input("resources/read", params, &Headers::new(), progress)
                .await?,
        )
    }

    fn final_reply(&self, result: Value) -> Result<Reply, Fault> {
        let kind = &result["resultType"];
        if self.is_stateless() && !kind.is_null() && kind != "complete" {
            let message = format!("its reply has the unknown resultType {kind}; update stepgraph");
            return Err(Fault::new(Cause::Protocol, message));
        }
        self.context().reply(result)
    }

    /// Makes a request, and again with the answers for as long as the server asks for input.
    async fn request_with_input(
        &self,
        method: &'static str,
        params: Value,
        headers: &Headers,
        progress: &Progress,
    ) -> Result<Value, Fault> {
        let protocol = self.negotiated.protocol;
        let request = |params: Value| {
            let is_task = !params["task"].is_null();
            let mut request = protocol.request(method, params);
            request.headers.extend_from_slice(headers);
            request.progress = Some(progress).filter(|_| protocol != Protocol::CallsOnly);
            // Without a handshake, closing the HTTP response is what cancels.
            let by_notification =
                matches!(protocol, Protocol::Handshake(_)) || !self.transport.is_http();
            request.cancellable = by_notification && !is_task;
            request
        };
        let mut first = request(params.clone());
        first.send_status = Some(progress);
        let mut result = self.send(first).await?;
        let mut round = 0;
        while self.is_stateless() && result["resultType"] == "input_required" {
            round += 1;
            let next = self.next_round(params.clone(), &result, round).await?;
            result = self
                .send(request(next))
                .await
                .map_err(classify_after_call)?;
        }
        Ok(result)
    }

    async fn next_round(
        &self,
        mut params: Value,
        asked: &Value,
        round: u32,
    ) -> Result<Value, Fault> {
        if round > MAX_INPUT_ROUNDS {
            let message =
                format!("it still asks for input after the limit of {MAX_INPUT_ROUNDS} rounds");
            return Err(Fault::new(Cause::Failed, message));
        }
        let questions = asked["inputRequests"].as_object().into_iter().flatten();
        let answers = self.answer(questions.collect()).await?;
        if answers.is_empty() {
            smol::Timer::after(ROUND_DELAY * round).await;
        } else {
            params["inputResponses"] = answers.into();
        }
        if !asked["requestState"].is_null() {
            params["requestState"] = asked["requestState"].clone();
        }
        Ok(params)
    }

    /// The `inputResponses` to some `inputRequests`.
    pub(super) async fn answer(
        &self,
        questions: Vec<(&String, &Value)>,
    ) -> Result<Map<String, Value>, Fault> {
        let mut answers = Map::new();
        for (key, question) in questions {
            let method = question["method"].as_str().unwrap_or_default();
            let answer = self.context().answer(method, &question["params"]).await;
            let unsupported = format!("the tool needs `{method}`, which stepgraph does not offer");
            let answer = answer.ok_or(Fault::new(Cause::Failed, unsupported))?;
            answers.insert(key.clone(), answer);
        }
        Ok(answers)
    }
}
