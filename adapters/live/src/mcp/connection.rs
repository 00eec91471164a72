//! An open connection, and the requests that a run makes on it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{Cause, Fault, Progress, Reply, ToolCall};

use super::Departure;
use super::error::{
    HEADER_MISMATCH, INVALID_REQUEST, Outcome, SERVER_ERROR, UNSUPPORTED_VERSION, after_the_call,
};
use super::greeting::Terms;
use super::headers::Headers;
use super::link::{Ask, Link};
use super::peer::Peer;
use super::revision::Dialect;
use super::tools::{Catalogue, Wants};

const MOST_ROUNDS: u32 = 10;
/// Times the round's number: the pause for a server that asks nothing but to be called again.
const ROUND_PAUSE: Duration = Duration::from_millis(50);
/// How long a server is asked to keep a task: long enough to resume a run the next day.
const TASK_LIFE_MS: u64 = 24 * 60 * 60 * 1000;

pub(super) struct Connection {
    pub(super) link: Link,
    pub(super) terms: Terms,
    /// Why the handshake failed, if calls are sent bare for want of one.
    pub(super) refused_handshake: Option<String>,
    pub(super) catalogue: smol::lock::Mutex<Option<Arc<Catalogue>>>,
    /// The questions of unfinished tasks that have been answered, by task id and key.
    pub(super) answered: Mutex<HashSet<(String, String)>>,
}

impl Connection {
    pub(super) fn new(link: Link, terms: Terms) -> Self {
        Self {
            link,
            terms,
            refused_handshake: None,
            catalogue: smol::lock::Mutex::default(),
            answered: Mutex::default(),
        }
    }

    pub(super) fn peer(&self) -> &Peer {
        &self.link.board.peer
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.terms.dialect == Dialect::Stateless
    }

    /// A request that has no effect of its own.
    pub(super) async fn request(&self, method: &'static str, params: Value) -> Outcome {
        self.send(self.terms.dialect.ask(method, params)).await
    }

    /// Sends a request. If the answer shows that the server is not what it was taken for, the next
    /// attempt detects it afresh.
    async fn send(&self, ask: Ask<'_>) -> Outcome {
        let outcome = self.link.request(ask).await;
        outcome.map_err(|error| match (error.cause(), &self.refused_handshake) {
            (Cause::Rpc(UNSUPPORTED_VERSION), _) => {
                self.link.board.retire();
                Fault::new(Cause::NotSent, Fault::from(error).message).into()
            }
            (
                Cause::Http(400 | 404..=406) | Cause::Rpc(SERVER_ERROR | INVALID_REQUEST),
                Some(why),
            ) => {
                self.link.board.retire();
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
        departure: &mut Departure<'_>,
    ) -> Result<Reply, Fault> {
        let catalogue = self.catalogue(None, departure).await?;
        let wants = Wants::of(&call.tool, catalogue.as_deref())?;
        match self.call_once(call, wants, departure.now()).await {
            // The server refused it for its headers, so the tool's schema has changed.
            Err(fault)
                if fault.cause == Cause::Rpc(HEADER_MISMATCH) && self.mirrors_arguments() =>
            {
                departure.delay();
                let catalogue = self.catalogue(catalogue.as_ref(), departure).await?;
                let wants = Wants::of(&call.tool, catalogue.as_deref())?;
                self.call_once(call, wants, departure.now()).await
            }
            outcome => outcome,
        }
    }

    async fn call_once(
        &self,
        call: &ToolCall,
        wants: Option<&Wants>,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        let mut params = json!({"name": &*call.tool});
        params["arguments"] = Value::clone(&call.arguments);
        let as_task = wants.is_some_and(|wants| wants.task);
        if as_task {
            params["task"] = json!({"ttl": TASK_LIFE_MS});
        }
        let headers = wants.map(|wants| wants.marks.headers(&call.arguments));
        let headers = headers.unwrap_or_default();
        let result = self
            .converse("tools/call", params, &headers, progress)
            .await?;
        if self.is_stateless() && result["resultType"] == "task" {
            self.started(&result)
        } else if as_task && result["task"].is_object() {
            self.started(&result["task"])
        } else {
            self.complete(result)
        }
    }

    pub(super) async fn read(&self, uri: &str, progress: &Progress) -> Result<Reply, Fault> {
        let params = json!({"uri": uri});
        self.complete(
            self.converse("resources/read", params, &Headers::new(), progress)
                .await?,
        )
    }

    fn complete(&self, result: Value) -> Result<Reply, Fault> {
        let kind = &result["resultType"];
        if self.is_stateless() && !kind.is_null() && kind != "complete" {
            let message = format!("its reply has the unknown resultType {kind}; update stepgraph");
            return Err(Fault::new(Cause::Protocol, message));
        }
        self.peer().reply(result)
    }

    /// Makes a request, and again with the answers for as long as the server asks for input.
    async fn converse(
        &self,
        method: &'static str,
        params: Value,
        headers: &Headers,
        progress: &Progress,
    ) -> Result<Value, Fault> {
        let dialect = self.terms.dialect;
        let ask = |params: Value| {
            let is_task = !params["task"].is_null();
            let mut ask = dialect.ask(method, params);
            ask.headers.extend_from_slice(headers);
            ask.listener = Some(progress).filter(|_| dialect != Dialect::Bare);
            // Without a handshake, closing the HTTP response is what cancels.
            let by_note = matches!(dialect, Dialect::Handshake(_)) || !self.link.is_http();
            ask.cancellable = by_note && !is_task;
            ask
        };
        let mut first = ask(params.clone());
        first.departure = Some(progress);
        let mut result = self.send(first).await?;
        let mut round = 0;
        while self.is_stateless() && result["resultType"] == "input_required" {
            round += 1;
            let next = self.next_round(params.clone(), &result, round).await?;
            result = self.send(ask(next)).await.map_err(after_the_call)?;
        }
        Ok(result)
    }

    async fn next_round(
        &self,
        mut params: Value,
        asked: &Value,
        round: u32,
    ) -> Result<Value, Fault> {
        if round > MOST_ROUNDS {
            let message =
                format!("it still asks for input after the limit of {MOST_ROUNDS} rounds");
            return Err(Fault::new(Cause::Failed, message));
        }
        let questions = asked["inputRequests"].as_object().into_iter().flatten();
        let answers = self.answer(questions.collect()).await?;
        if answers.is_empty() {
            smol::Timer::after(ROUND_PAUSE * round).await;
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
            let answer = self.peer().answer(method, &question["params"]).await;
            let unoffered = format!("the tool needs `{method}`, which stepgraph does not offer");
            let answer = answer.ok_or(Fault::new(Cause::Failed, unoffered))?;
            answers.insert(key.clone(), answer);
        }
        Ok(answers)
    }
}
