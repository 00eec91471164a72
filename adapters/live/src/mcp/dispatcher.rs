//! Matches one connection's replies to their requests, and answers the server's own requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use smol::Task;
use smol::channel::{self, Receiver, Sender};
use smol::future::FutureExt;
use smol::lock::MutexGuardArc;
use stepgraph_engine::{Cause, Fault, Progress, Update};

use super::context::ServerContext;
use super::error::{Error, Outcome};
use super::incoming;
use crate::jsonrpc::{self, METHOD_NOT_FOUND, Message, RpcError, RpcResult};
use crate::lock;

/// Further requests from the server are ignored while this many are unanswered, to bound memory.
const MAX_PENDING_ANSWERS: usize = 1_024;

/// A message that waits for the connection's writer.
pub(super) struct Outgoing {
    pub(super) text: String,
    /// Its id, if it is one of our requests.
    pub(super) request: Option<u64>,
    /// Released once the message is written.
    pub(super) write_guard: Option<MutexGuardArc<()>>,
}

impl Outgoing {
    /// A notification or a response.
    fn one_way(text: String) -> Self {
        Self {
            text,
            request: None,
            write_guard: None,
        }
    }
}

pub(super) struct Dispatcher {
    pub(super) context: Arc<ServerContext>,
    outbox: Sender<Outgoing>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: HashMap<u64, Waiter>,
    /// The server's requests that are being answered, with their ids.
    answering: Vec<(Value, Task<()>)>,
    is_stale: bool,
    ended: Option<String>,
}

struct Waiter {
    reply: Sender<Outcome<RpcResult>>,
    progress: Option<Progress>,
    sent: bool,
}

/// A request that awaits its reply. Dropping it before then cancels the request.
pub(super) struct PendingRequest<'a> {
    pub(super) id: u64,
    dispatcher: &'a Dispatcher,
    reply: Receiver<Outcome<RpcResult>>,
    cancellable: bool,
}

impl Dispatcher {
    pub(super) fn new(context: Arc<ServerContext>) -> (Arc<Self>, Receiver<Outgoing>) {
        let (outbox, outgoing) = channel::unbounded();
        let dispatcher = Self {
            context,
            outbox,
            state: Mutex::default(),
        };
        (Arc::new(dispatcher), outgoing)
    }

    pub(super) fn register(
        &self,
        progress: Option<Progress>,
        cancellable: bool,
    ) -> Result<PendingRequest<'_>, Error> {
        let mut state = lock(&self.state);
        if let Some(reason) = &state.ended {
            return Err(Error::new(Cause::NotSent, reason));
        }
        state.last_id += 1;
        let id = state.last_id;
        let (sender, reply) = channel::bounded(1);
        let waiter = Waiter {
            reply: sender,
            progress,
            sent: false,
        };
        state.waiting.insert(id, waiter);
        Ok(PendingRequest {
            id,
            dispatcher: self,
            reply,
            cancellable,
        })
    }

    /// Starts the ids far from those that an earlier process has used in the same session, where
    /// a late reply could be taken for ours. They stay below 2^31, which is some servers' limit.
    pub(super) fn skip_used_ids(&self) {
        const RANGE: u64 = 1 << 29;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        lock(&self.state).last_id = RANGE + now.as_millis() as u64 % RANGE;
    }

    /// Queues a notification or a response.
    pub(super) fn queue(&self, text: String) {
        self.queue_outgoing(Outgoing::one_way(text));
    }

    /// If the writer has stopped, [`fail_all`](Self::fail_all) fails the request.
    pub(super) fn queue_outgoing(&self, message: Outgoing) {
        self.outbox.try_send(message).ok();
    }

    /// Lets the writer stop once it has written what is queued.
    pub(super) fn close_outbox(&self) {
        self.outbox.close();
    }

    /// Sends later attempts to a new connection, and lets those under way finish on this one.
    pub(super) fn mark_stale(&self) {
        lock(&self.state).is_stale = true;
    }

    pub(super) fn is_open(&self) -> bool {
        !self.outbox.is_closed() && !lock(&self.state).is_stale
    }

    /// Records whether the server may have request `id`. False if nobody waits for it any more.
    pub(super) fn set_sent(&self, id: u64, sent: bool) -> bool {
        let mut state = lock(&self.state);
        let waiter = state.waiting.get_mut(&id);
        waiter.map(|waiter| waiter.sent = sent).is_some()
    }

    /// Gives request `id` its outcome, unless it has one or was dropped.
    pub(super) fn complete(&self, id: u64, outcome: Outcome<RpcResult>) {
        let waiter = lock(&self.state).waiting.remove(&id);
        if let Some(waiter) = waiter {
            waiter.reply.try_send(outcome).ok();
        }
    }

    /// Fails every request for `fault`, and all that come later.
    pub(super) fn fail_all(&self, fault: &Fault) {
        self.close_outbox();
        let mut state = lock(&self.state);
        state.ended.get_or_insert_with(|| fault.message.clone());
        state.answering.clear();
        let in_flight = state.waiting.values().filter(|waiter| waiter.sent).count();
        for (_, waiter) in state.waiting.drain() {
            let cause = match (waiter.sent, in_flight) {
                (false, _) => Cause::NotSent,
                (true, 1) => fault.cause,
                // The bad reply may belong to any of them.
                (true, _) => Cause::Lost,
            };
            let error = Error::new(cause, &fault.message);
            waiter.reply.try_send(Err(error)).ok();
        }
    }

    /// Handles a message. `owner` is the request whose response stream carried it, if any.
    pub(super) fn dispatch(&self, message: Message, owner: Option<u64>) {
        match message {
            Message::Response { id, outcome } => match (incoming::own_id(&id).or(owner), outcome) {
                (Some(id), outcome) => self.complete(id, outcome.map_err(Error::from)),
                (None, Err(error)) => {
                    let error = Fault::from(Error::from(error));
                    self.context
                        .warn(&format!("an error for no request: {error}"));
                }
                (None, Ok(_)) => {}
            },
            Message::Request { id, method, params } => self.answer(id, method, params),
            Message::Notification { method, params } => match method.as_str() {
                "notifications/progress" => self.report_progress(&params),
                "notifications/cancelled" => {
                    let answering = &mut lock(&self.state).answering;
                    answering.retain(|(id, _)| *id != params["requestId"]);
                }
                _ => {}
            },
        }
    }

    /// Answers in a task of its own: a user may take minutes, and other replies must get through.
    fn answer(&self, id: Value, method: String, params: Value) {
        let mut state = lock(&self.state);
        state.answering.retain(|(_, task)| !task.is_finished());
        if state.answering.len() + self.outbox.len() >= MAX_PENDING_ANSWERS {
            return;
        }
        let (context, outbox) = (self.context.clone(), self.outbox.clone());
        let key = id.clone();
        let task = smol::spawn(async move {
            let result = context.answer(&method, &params).await;
            let outcome = result.ok_or_else(|| RpcError::new(METHOD_NOT_FOUND, "Method not found"));
            let text = jsonrpc::response(Some(&id), outcome).to_string();
            outbox.try_send(Outgoing::one_way(text)).ok();
        });
        state.answering.push((key, task));
    }

    fn report_progress(&self, params: &Value) {
        let progress = incoming::own_id(&params["progressToken"])
            .and_then(|id| lock(&self.state).waiting.get(&id)?.progress.clone());
        if let (Some(progress), Some(text)) = (progress, progress_text(params)) {
            progress.report(Update::Message(self.context.quote(&text)));
        }
    }
}

fn progress_text(params: &Value) -> Option<String> {
    let rounded = |name: &str| Some((params[name].as_f64()? * 100.0).round() / 100.0);
    let amount = rounded("progress").map(|done| match rounded("total") {
        Some(total) => format!("{done}/{total}"),
        None => done.to_string(),
    });
    let message = params["message"].as_str().filter(|text| !text.is_empty());
    match (message, amount) {
        (Some(message), Some(amount)) => Some(format!("{message} ({amount})")),
        (Some(message), None) => Some(message.to_owned()),
        (None, amount) => amount,
    }
}

impl PendingRequest<'_> {
    pub(super) async fn reply(&self) -> Outcome<RpcResult> {
        let closed = |_| Err(Error::new(Cause::Lost, "the connection was closed"));
        self.reply.recv().await.unwrap_or_else(closed)
    }

    /// The reply, which may come while `sending` sends the request or after it has.
    pub(super) async fn reply_while_sending(
        &self,
        sending: impl Future<Output = Result<(), Error>>,
    ) -> Outcome<RpcResult> {
        self.dispatcher.set_sent(self.id, true);
        let sent = async {
            if let Err(error) = sending.await {
                self.dispatcher.complete(self.id, Err(error));
            }
            self.reply().await
        };
        sent.or(self.reply()).await
    }

    pub(super) fn has_reply(&self) -> bool {
        !self.reply.is_empty()
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        let waiter = lock(&self.dispatcher.state).waiting.remove(&self.id);
        if self.cancellable && waiter.is_some_and(|waiter| waiter.sent) {
            let params = json!({"requestId": self.id});
            let message = jsonrpc::notification("notifications/cancelled", Some(params));
            self.dispatcher.queue(message.to_string());
        }
    }
}
