//! Runs a [`Session`] over stdin and stdout, with any number of requests under way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::pin::pin;
use std::thread;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::Value;
use smol::Timer;
use smol::channel::{self, Receiver, Sender};
use smol::future::{FutureExt, pending, ready};
use smol::io::{AssertAsync, BufReader};
use stepgraph_live::jsonrpc::{self, INVALID_REQUEST, Message, RpcError};

use super::incoming::{self, Incoming, Rejected};
use super::service::Service;
use super::session::Session;

/// How long a stopped server waits for a client that does not read its responses.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The requests that are owed a response, by id. Closing or dropping a sender cancels its call.
type OpenRequests = RefCell<HashMap<Value, Sender<()>>>;
/// Gives nothing if the message needs no response, or the client has cancelled it.
type Response<'a> = LocalBoxFuture<'a, Option<Value>>;

/// Serves until the input ends or `stop` completes. Calls that are still under way are then
/// cancelled, and each is awaited and answered, however long it takes to stop.
pub(crate) async fn serve(service: &impl Service, stop: impl Future<Output = ()>) {
    let (to_inbox, inbox) = channel::bounded(64);
    let (outbox, to_write) = channel::unbounded();
    thread::spawn(move || smol::block_on(read_stdin(&to_inbox)));
    let writer = smol::unblock(move || write_stdout(&to_write));
    let stop = futures_util::FutureExt::shared(stop);
    handle_input(service, &inbox, outbox, stop.clone()).await;
    let timeout = async {
        stop.await;
        Timer::after(FLUSH_TIMEOUT).await;
        Ok(())
    };
    // A failed write means that the client has gone, and there is nobody left to tell.
    let _ = writer.or(timeout).await;
}

async fn handle_input(
    service: &impl Service,
    inbox: &Receiver<Incoming>,
    outbox: Sender<Value>,
    stop: impl Future<Output = ()>,
) {
    let session = &Session::new(service, outbox.clone());
    let (open, outbox) = (&OpenRequests::default(), &outbox);
    let mut stop = pin!(stop);
    let mut running = FuturesUnordered::new();
    loop {
        let work = async {
            while running.next().await.is_some() {}
            pending().await
        };
        let stopped = async {
            stop.as_mut().await;
            None
        };
        // Work goes first, so that `initialize` takes effect before the next line is handled.
        let next = work.or(stopped).or(async { inbox.recv().await.ok() });
        let Some(line) = next.await else { break };
        let messages = line.messages.into_iter();
        let responses = messages.map(|message| handle_message(session, open, message));
        if line.is_batch && session.has_batches() {
            running.push(send_when_ready(as_array(responses.collect()), outbox));
        } else {
            running.extend(responses.map(|response| send_when_ready(response, outbox)));
        }
    }
    service.stop();
    for cancel in open.borrow().values() {
        cancel.close();
    }
    while running.next().await.is_some() {}
}

fn handle_message<'a>(
    session: &'a Session<'_, impl Service>,
    open: &'a OpenRequests,
    message: Result<Message, Rejected>,
) -> Response<'a> {
    let immediate = match message {
        Err(rejected) => Some(session.reject(rejected)),
        Ok(Message::Request { id, .. }) if open.borrow().contains_key(&id) => {
            let error = RpcError::new(INVALID_REQUEST, "this id is in use");
            Some(jsonrpc::response(Some(&id), Err(error)))
        }
        Ok(Message::Request { id, method, params }) => {
            let (cancel, cancelled) = channel::bounded(1);
            open.borrow_mut().insert(id.clone(), cancel);
            return Box::pin(async move {
                let outcome = session.answer(&method, params, cancelled.clone()).await;
                // If the client cancelled it, `open` may hold a later request with the same id.
                let is_awaited = cancelled.sender_count() > 0;
                is_awaited.then(|| {
                    open.borrow_mut().remove(&id);
                    jsonrpc::response(Some(&id), outcome)
                })
            });
        }
        Ok(Message::Notification { method, params }) => {
            if method == "notifications/cancelled" {
                open.borrow_mut().remove(&params["requestId"]);
            }
            None
        }
        // This server sends no requests.
        Ok(Message::Response { .. }) => None,
    };
    Box::pin(ready(immediate))
}

fn as_array(responses: Vec<Response<'_>>) -> Response<'_> {
    Box::pin(async {
        let responses: Vec<_> = join_all(responses).await.into_iter().flatten().collect();
        (!responses.is_empty()).then(|| responses.into())
    })
}

async fn send_when_ready(response: Response<'_>, outbox: &Sender<Value>) {
    if let Some(response) = response.await {
        outbox.try_send(response).ok();
    }
}

/// Blocks on stdin, so it needs a thread of its own.
async fn read_stdin(inbox: &Sender<Incoming>) -> Option<()> {
    let mut stdin = BufReader::new(AssertAsync::new(io::stdin().lock()));
    loop {
        inbox.send(incoming::read(&mut stdin).await?).await.ok()?;
    }
}

fn write_stdout(outbox: &Receiver<Value>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    while let Ok(message) = outbox.recv_blocking() {
        stdout.write_all(format!("{message}\n").as_bytes())?;
        stdout.flush()?;
    }
    Ok(())
}
