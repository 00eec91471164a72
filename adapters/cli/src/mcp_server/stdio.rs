//! Carries a [`Session`] over stdin and stdout, with any number of requests under way.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::pin::pin;
use std::thread;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::Value;
use smol::Timer;
use smol::channel::{self, Receiver, Sender};
use smol::future::{FutureExt, pending};

use super::rpc::{self, Message, RpcError};
use super::service::Service;
use super::session::Session;

const LINE_LIMIT_MIB: u64 = 32;
/// How long a stopped server waits for a client that does not read its answers.
const LAST_WORDS: Duration = Duration::from_secs(2);

enum Wake {
    Message(Message),
    Answered(Value, Result<Value, RpcError>),
    Closing,
}

/// Serves until the input ends or `stop` completes. Calls that are still under way are then
/// cancelled and answered.
pub(crate) async fn serve(service: &impl Service, stop: impl Future<Output = ()>) {
    let (to_inbox, inbox) = channel::bounded(64);
    let (outbox, to_write) = channel::unbounded();
    thread::spawn(move || read_messages(io::stdin().lock(), &to_inbox));
    let writer = smol::unblock(move || write_messages(io::stdout().lock(), &to_write));
    let stop = futures_util::FutureExt::shared(stop);
    converse(service, &inbox, outbox, stop.clone()).await;
    let given_up = async {
        stop.await;
        Timer::after(LAST_WORDS).await;
        Ok(())
    };
    // A failed write means that the client has gone, and there is nobody left to tell.
    let _ = writer.or(given_up).await;
}

async fn converse(
    service: &impl Service,
    inbox: &Receiver<Message>,
    outbox: Sender<Value>,
    stop: impl Future<Output = ()>,
) {
    let session = &Session::new(service, outbox.clone());
    let reply = |id: &Value, outcome| drop(outbox.try_send(rpc::response(id, outcome)));
    let mut stop = pin!(stop);
    let mut running = FuturesUnordered::new();
    // The requests that are owed an answer, by id. Closing or dropping a sender cancels its call.
    let mut open: HashMap<Value, Sender<()>> = HashMap::new();
    let mut closing = false;
    while !(closing && running.is_empty()) {
        let answered = async {
            match running.next().await {
                Some(answered) => answered,
                None => pending().await,
            }
        };
        let input = async {
            let message = async { inbox.recv().await.map_or(Wake::Closing, Wake::Message) };
            let stopped = async {
                stop.as_mut().await;
                Wake::Closing
            };
            stopped.or(message).await
        };
        // Answers go first, so `initialize` is settled before the next request is read.
        let wake = if closing {
            answered.await
        } else {
            answered.or(input).await
        };
        match wake {
            Wake::Message(Message::Request { id, .. }) if open.contains_key(&id) => {
                reply(&id, Err(RpcError::invalid_request("this id is in use")));
            }
            Wake::Message(Message::Request { id, method, params }) => {
                let (cancel, cancelled) = channel::bounded(1);
                open.insert(id.clone(), cancel);
                running.push(async move {
                    Wake::Answered(id, session.answer(&method, params, cancelled).await)
                });
            }
            Wake::Message(Message::Notification { method, params }) => {
                if method == "notifications/cancelled" {
                    open.remove(&params["requestId"]);
                }
            }
            Wake::Message(Message::Invalid { id, error }) => reply(&id, Err(error)),
            Wake::Message(Message::Response) => {}
            Wake::Answered(id, outcome) => {
                if open.remove(&id).is_some() {
                    reply(&id, outcome);
                }
            }
            Wake::Closing => {
                closing = true;
                for cancel in open.values() {
                    cancel.close();
                }
            }
        }
    }
}

fn read_messages(mut input: impl BufRead, inbox: &Sender<Message>) -> Option<()> {
    let limit = LINE_LIMIT_MIB << 20;
    loop {
        let mut line = Vec::new();
        let length = (&mut input).take(limit).read_until(b'\n', &mut line).ok()?;
        if length == 0 {
            return None;
        }
        if length as u64 == limit && !line.ends_with(b"\n") {
            let reason = format!("the line is longer than the limit of {LINE_LIMIT_MIB} MiB");
            inbox.send_blocking(Message::unreadable(reason)).ok()?;
            input.skip_until(b'\n').ok()?;
            continue;
        }
        for message in Message::parse_line(&line) {
            inbox.send_blocking(message).ok()?;
        }
    }
}

fn write_messages(mut output: impl Write, outbox: &Receiver<Value>) -> io::Result<()> {
    while let Ok(message) = outbox.recv_blocking() {
        output.write_all(format!("{message}\n").as_bytes())?;
        output.flush()?;
    }
    Ok(())
}
