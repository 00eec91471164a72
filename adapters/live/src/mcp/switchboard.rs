//! Pairs one connection's replies with their requests, and answers the server's own requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use smol::Task;
use smol::channel::{self, Receiver, Sender};
use smol::future::FutureExt;
use stepgraph_engine::{Cause, Fault, Progress, Update};

use super::error::{Error, Outcome};
use super::lock;
use super::peer::Peer;
use super::rpc::{self, Message};

/// A server with this many answers still to come gets no more, which keeps memory bounded.
const MOST_ANSWERS: usize = 1_024;

/// A message that waits for the connection's writer.
pub(super) struct Outgoing {
    pub(super) text: String,
    /// Its id, if it is one of our requests.
    pub(super) request: Option<u64>,
}

pub(super) struct Switchboard {
    pub(super) peer: Arc<Peer>,
    outbox: Sender<Outgoing>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: HashMap<u64, Waiter>,
    /// The server's requests that are being answered, with their ids.
    answering: Vec<(Value, Task<()>)>,
    retired: bool,
    ended: Option<String>,
}

struct Waiter {
    reply: Sender<Outcome>,
    progress: Option<Progress>,
    sent: bool,
}

/// A request's place at the switchboard. Dropping it before the reply cancels the request.
pub(super) struct Ticket<'a> {
    pub(super) id: u64,
    board: &'a Switchboard,
    reply: Receiver<Outcome>,
    cancellable: bool,
}

impl Switchboard {
    pub(super) fn new(peer: Arc<Peer>) -> (Arc<Self>, Receiver<Outgoing>) {
        let (outbox, outgoing) = channel::unbounded();
        let board = Self {
            peer,
            outbox,
            state: Mutex::default(),
        };
        (Arc::new(board), outgoing)
    }

    pub(super) fn expect(
        &self,
        progress: Option<Progress>,
        cancellable: bool,
    ) -> Result<Ticket<'_>, Error> {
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
        Ok(Ticket {
            id,
            board: self,
            reply,
            cancellable,
        })
    }

    /// Queues a message. If the writer has stopped, [`end`](Self::end) tells those who wait.
    pub(super) fn queue(&self, text: String, request: Option<u64>) {
        self.outbox.try_send(Outgoing { text, request }).ok();
    }

    /// Lets the writer stop once it has written what is queued.
    pub(super) fn close_outbox(&self) {
        self.outbox.close();
    }

    /// Sends later attempts to a new connection, and lets those under way finish on this one.
    pub(super) fn retire(&self) {
        lock(&self.state).retired = true;
    }

    pub(super) fn is_open(&self) -> bool {
        !self.outbox.is_closed() && !lock(&self.state).retired
    }

    /// Notes whether the server may have request `id`. False if nobody waits for it any more.
    pub(super) fn mark_sent(&self, id: u64, sent: bool) -> bool {
        let mut state = lock(&self.state);
        let waiter = state.waiting.get_mut(&id);
        waiter.map(|waiter| waiter.sent = sent).is_some()
    }

    /// Gives request `id` its outcome, unless it has one or was dropped.
    pub(super) fn settle(&self, id: u64, outcome: Outcome) {
        let waiter = lock(&self.state).waiting.remove(&id);
        if let Some(waiter) = waiter {
            waiter.reply.try_send(outcome).ok();
        }
    }

    /// Fails every request for `fault`, and all that come later.
    pub(super) fn end(&self, fault: &Fault) {
        self.close_outbox();
        let mut state = lock(&self.state);
        state.ended.get_or_insert_with(|| fault.message.clone());
        state.answering.clear();
        let in_flight = state.waiting.values().filter(|waiter| waiter.sent).count();
        for (_, waiter) in state.waiting.drain() {
            let cause = match (waiter.sent, in_flight) {
                (false, _) => Cause::NotSent,
                (true, 1) => fault.cause,
                // There is no telling whose reply was at fault.
                (true, _) => Cause::Lost,
            };
            let error = Error::new(cause, &fault.message);
            waiter.reply.try_send(Err(error)).ok();
        }
    }

    /// Acts on a message. `owner` is the request in whose own stream it came, if any.
    pub(super) fn deliver(&self, message: Message, owner: Option<u64>) {
        match message {
            Message::Response { id, outcome } => match (rpc::own_id(&id).or(owner), outcome) {
                (Some(id), outcome) => self.settle(id, outcome),
                (None, Err(error)) => {
                    let error = Fault::from(error);
                    self.peer.warn(&format!("an error for no request: {error}"));
                }
                (None, Ok(_)) => {}
            },
            Message::Request { id, method, params } => self.answer(id, method, params),
            Message::Notification { method, params } => match method.as_str() {
                "notifications/progress" => self.report(&params),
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
        if state.answering.len() + self.outbox.len() >= MOST_ANSWERS {
            return;
        }
        let (peer, outbox) = (self.peer.clone(), self.outbox.clone());
        let key = id.clone();
        let task = smol::spawn(async move {
            let text = rpc::response(&id, peer.answer(&method, &params).await);
            let request = None;
            outbox.try_send(Outgoing { text, request }).ok();
        });
        state.answering.push((key, task));
    }

    fn report(&self, params: &Value) {
        let progress = rpc::own_id(&params["progressToken"])
            .and_then(|id| lock(&self.state).waiting.get(&id)?.progress.clone());
        if let (Some(progress), Some(words)) = (progress, progress_in_words(params)) {
            progress.report(Update::Message(self.peer.quote(&words)));
        }
    }
}

fn progress_in_words(params: &Value) -> Option<String> {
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

impl Ticket<'_> {
    pub(super) async fn reply(&self) -> Outcome {
        let closed = |_| Err(Error::new(Cause::Lost, "the connection was closed"));
        self.reply.recv().await.unwrap_or_else(closed)
    }

    /// The reply, which may come while `carrier` sends the request or after it has.
    pub(super) async fn carried_by(
        &self,
        carrier: impl Future<Output = Result<(), Error>>,
    ) -> Outcome {
        self.board.mark_sent(self.id, true);
        let carried = async {
            if let Err(error) = carrier.await {
                self.board.settle(self.id, Err(error));
            }
            self.reply().await
        };
        carried.or(self.reply()).await
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.reply.is_empty()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let waiter = lock(&self.board.state).waiting.remove(&self.id);
        if self.cancellable && waiter.is_some_and(|waiter| waiter.sent) {
            self.board.queue(rpc::cancellation(self.id), None);
        }
    }
}
