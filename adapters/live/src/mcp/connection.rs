//! An open connection, and the requests that a run makes on it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{Cause, Fault, Progress, Reply, ToolCall};

use super::SendStatus;
use super::context::ServerContext;
use super::error::{Error, Outcome, classify_after_call};
use super::handshake::Negotiated;
use super::headers::Headers;
use super::protocol::{Protocol, find_handshake_revision};
use super::tools::{CallOptions, ToolIndex};
use super::transport::{HttpServer, McpTransport, RpcRequest};
use crate::jsonrpc::{
    HEADER_MISMATCH, INVALID_REQUEST, RpcResult, SERVER_ERROR, UNSUPPORTED_VERSION,
};
use crate::lock;

const MAX_INPUT_ROUNDS: u32 = 10;
/// The pause, multiplied by the round's number, if a server only asks to be called again.
const ROUND_DELAY: Duration = Duration::from_millis(50);
/// How long a server is asked to keep a task: long enough to resume a run the next day.
const TASK_TTL_MS: u64 = 24 * 60 * 60 * 1000;

pub(super) struct Connection {
    pub(super) transport: McpTransport,
    pub(super) negotiated: Negotiated,
    /// Why the handshake failed, if calls are sent without one.
    pub(super) handshake_error: Option<String>,
    pub(super) tool_index: smol::lock::Mutex<Option<Arc<ToolIndex>>>,
    /// By task id, with the keys of the questions that have been answered.
    pub(super) unfinished_tasks: Mutex<HashMap<String, HashSet<String>>>,
    /// Whether another connection opened its session, which may thus hold tasks unknown here.
    pub(super) is_rejoined: bool,
}

impl Connection {
    pub(super) fn new(transport: McpTransport, negotiated: Negotiated) -> Self {
        Self {
            transport,
            negotiated,
            handshake_error: None,
            tool_index: smol::lock::Mutex::default(),
            unfinished_tasks: Mutex::default(),
            is_rejoined: false,
        }
    }

    /// What [`rejoin`](Self::rejoin) needs to find this session again. Journals store it, so its
    /// format must stay readable.
    pub(super) fn session_key(&self) -> Option<String> {
        let Protocol::Handshake(revision) = self.negotiated.protocol else {
            return None;
        };
        Some(format!("{revision} {}", self.transport.session_id()?))
    }

    /// A connection in the session of a task, without a handshake.
    pub(super) fn rejoin(
        context: &Arc<ServerContext>,
        server: &Arc<HttpServer>,
        session_key: &str,
    ) -> Option<Self> {
        let (revision, session_id) = session_key.split_once(' ')?;
        let revision = find_handshake_revision(revision)?;
        let transport = McpTransport::rejoin(context, server, session_id, revision);
        let negotiated = Negotiated {
            protocol: Protocol::Handshake(revision),
            supports_tasks: true,
        };
        Some(Self {
            is_rejoined: true,
            ..Self::new(transport, negotiated)
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.transport.dispatcher.is_open()
    }

    /// Both official SDKs drop a session's tasks with it, so one that may have any is kept.
    pub(super) async fn close(&self) {
        let keep_session = self.is_rejoined || !lock(&self.unfinished_tasks).is_empty();
        self.transport.close(keep_session).await;
    }

    pub(super) fn context(&self) -> &ServerContext {
        &self.transport.dispatcher.context
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.negotiated.protocol == Protocol::Stateless
    }

    /// A request that has no effect of its own.
    pub(super) async fn request(&self, method: &'static str, params: Value) -> Outcome {
        let request = self.negotiated.protocol.request(method, params);
        self.send(request).await.map(RpcResult::into_value)
    }

    /// Sends a request. If the answer suggests that the server speaks another protocol, the next
    /// attempt detects it again.
    pub(super) async fn send(&self, request: RpcRequest<'_>) -> Outcome<RpcResult> {
        let repeatable = request.repeatable;
        let outcome = self.transport.send(request).await;
        outcome.map_err(|error| match (error.cause(), &self.handshake_error) {
            // A running process keeps its protocol, and a restart would lose its jobs.
            (Cause::Rpc(UNSUPPORTED_VERSION), _) if self.transport.is_http() => {
                self.transport.dispatcher.mark_stale();
                // A tool that has run can relay this code, so it does not mean "not sent".
                if repeatable {
                    Error::new(Cause::Lost, Fault::from(error).message)
                } else {
                    error
                }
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
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        let tool_index = self.tool_index(None, send_status).await?;
        let options = CallOptions::of(&call.tool, tool_index.as_deref())?;
        send_status.report_sending();
        let mismatch = match self.call_once(call, options, progress).await {
            Err(fault)
                if fault.cause == Cause::Rpc(HEADER_MISMATCH) && self.sends_param_headers() =>
            {
                fault
            }
            outcome => return outcome,
        };
        // A tool that has run can relay this code too. So the call is sent again only if the
        // server's own list shows that it lacked the right headers, and until then it may have run.
        let Ok(new_index) = self
            .tool_index(tool_index.as_ref(), &mut SendStatus::default())
            .await
        else {
            return Err(mismatch);
        };
        match CallOptions::of(&call.tool, new_index.as_deref()) {
            Ok(Some(new)) if param_headers(call, Some(new)) != param_headers(call, options) => {
                self.call_once(call, Some(new), progress).await
            }
            _ => Err(mismatch),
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
        let headers = param_headers(call, options);
        let result = self
            .request_with_input("tools/call", params, &headers, call.repeatable, progress)
            .await?;
        let result = match result {
            RpcResult::Parsed(result) => result,
            RpcResult::Large(result) => return Ok(Reply::LargeResult(result)),
        };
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
            self.request_with_input("resources/read", params, &Headers::new(), true, progress)
                .await?
                .into_value(),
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
        repeatable: bool,
        progress: &Progress,
    ) -> Result<RpcResult, Fault> {
        let protocol = self.negotiated.protocol;
        let build_request = |params: Value| {
            let is_task = !params["task"].is_null();
            let mut request = protocol.request(method, params);
            request.headers.extend_from_slice(headers);
            request.repeatable = repeatable;
            request.progress = Some(progress).filter(|_| protocol != Protocol::CallsOnly);
            // Over HTTP without a handshake, closing the response cancels the request.
            let by_notification =
                matches!(protocol, Protocol::Handshake(_)) || !self.transport.is_http();
            request.cancellable = by_notification && !is_task;
            request
        };
        let mut first = build_request(params.clone());
        first.send_status = Some(progress);
        let mut result = self.send(first).await?;
        let mut round = 0;
        while self.is_stateless()
            && let RpcResult::Parsed(asked) = &result
            && asked["resultType"] == "input_required"
        {
            round += 1;
            let next = self.next_round(params.clone(), asked, round).await?;
            result = self
                .send(build_request(next))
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

fn param_headers(call: &ToolCall, options: Option<&CallOptions>) -> Headers {
    let headers = options.map(|options| options.header_params.headers(&call.arguments));
    headers.unwrap_or_default()
}
