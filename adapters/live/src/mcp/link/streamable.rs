//! Streamable HTTP: each request is one POST, answered with JSON or with a stream of events.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smol::channel::{self, Receiver};
use smol::{Task, Timer};
use stepgraph_engine::{Cause, Fault};

use super::Ask;
use super::events::EventStream;
use super::route::{FAREWELL, Route, Site};
use crate::clock::within;
use crate::http::{Request, Response};
use crate::mcp::error::{Error, Outcome, REPLY_LIMIT, before_the_call, too_long};
use crate::mcp::lock;
use crate::mcp::rpc::{self, Message};
use crate::mcp::sse::Bookmark;
use crate::mcp::switchboard::{Outgoing, Switchboard, Ticket};

/// The pause before resuming a stream, if the server named none.
const USUAL_RETRY: Duration = Duration::from_millis(500);
const SHORTEST_RETRY: Duration = Duration::from_millis(10);
const RESUME_ATTEMPTS: usize = 3;
const UNANSWERED_IN_A_DEAD_SESSION: usize = 3;
/// Some servers hold the side stream's headers back until they have something to say.
const SIDE_STREAM_TIME: Duration = Duration::from_millis(250);

pub(in crate::mcp) struct Streamable {
    route: Arc<Route>,
    /// Reads the side stream, and ends with whether the server offers one.
    listener: Mutex<Option<Task<bool>>>,
    /// How many streams in a row have ended without their reply.
    unanswered: AtomicUsize,
}

impl Streamable {
    pub(super) fn new(
        site: &Arc<Site>,
        board: Arc<Switchboard>,
        outgoing: Receiver<Outgoing>,
    ) -> Self {
        Self {
            route: Route::new(site, board, outgoing),
            listener: Mutex::default(),
            unanswered: AtomicUsize::new(0),
        }
    }

    pub(super) async fn request(
        &self,
        ticket: &Ticket<'_>,
        ask: &Ask<'_>,
        text: String,
    ) -> Outcome {
        let mut spent = None;
        let carrier = async {
            spent = Box::pin(self.carry(ticket, ask, text)).await?;
            Ok(())
        };
        let outcome = ticket.carried_by(carrier).await;
        if let Some(stream) = spent {
            stream.linger().await;
        }
        outcome
    }

    /// Posts a request once, and reads until it has its reply. Gives the stream that brought it.
    async fn carry(
        &self,
        ticket: &Ticket<'_>,
        ask: &Ask<'_>,
        text: String,
    ) -> Result<Option<Box<EventStream>>, Error> {
        self.listen_again();
        let response = self.route.post(ask, text).await?;
        if ask.method == "initialize" {
            let mut session = lock(&self.route.session);
            session.id = response.header("mcp-session-id").map(str::to_owned);
            if response.address().same_origin(&session.address) {
                // This saves every later request the same redirect.
                session.address = response.address().clone();
            }
        }
        if EventStream::is_one(&response) {
            let stream = EventStream::new(response, Bookmark::default());
            Ok(Some(Box::new(self.read_events(ticket, stream).await?)))
        } else {
            self.read_json(ticket, response).await?;
            Ok(None)
        }
    }

    async fn read_json(&self, ticket: &Ticket<'_>, mut response: Response) -> Result<(), Fault> {
        let body = response.bytes(REPLY_LIMIT).await;
        let body = body.map_err(|f| {
            if f.cause == Cause::Failed {
                too_long()
            } else {
                f
            }
        })?;
        for message in rpc::parse(&body)? {
            match message {
                // Whatever its id, it can answer no other request.
                Message::Response { outcome, .. } => self.route.board.settle(ticket.id, outcome),
                other => self.route.board.deliver(other, None),
            }
        }
        if ticket.is_settled() {
            return Ok(());
        }
        let words = self.route.body_in_words(&response, &body);
        let words = if words.is_empty() { "nothing" } else { &words };
        let message = format!(
            "{} answered {} without a JSON-RPC reply ({words}); check the server's URL",
            response.address(),
            response.status_line()
        );
        Err(Fault::new(Cause::Protocol, message))
    }

    async fn read_events(
        &self,
        ticket: &Ticket<'_>,
        mut stream: EventStream,
    ) -> Result<EventStream, Fault> {
        loop {
            let broken = match stream.pump(&self.route.board, Some(ticket)).await {
                Ok(()) if ticket.is_settled() => {
                    self.unanswered.store(0, Ordering::Relaxed);
                    return Ok(stream);
                }
                Ok(()) => Fault::new(Cause::Lost, "the stream of events ended before the reply"),
                Err(fault) if fault.cause == Cause::Lost => fault,
                Err(fault) => return Err(fault),
            };
            let bookmark = stream.bookmark();
            if bookmark.id.is_none() || lock(&self.route.session).revision.is_none() {
                // A session whose handler has crashed still takes requests, and answers none.
                if self.unanswered.fetch_add(1, Ordering::Relaxed) + 1
                    >= UNANSWERED_IN_A_DEAD_SESSION
                {
                    self.route.board.retire();
                }
                return Err(broken);
            }
            stream.finish();
            stream = self.resume(bookmark).await.map_err(|error| {
                let reason = Fault::from(error);
                let message = format!("{broken}, and it could not be resumed: {reason}");
                Fault::new(Cause::Lost, message)
            })?;
        }
    }

    async fn resume(&self, bookmark: Bookmark) -> Result<EventStream, Error> {
        let pause = bookmark.retry.unwrap_or(USUAL_RETRY).max(SHORTEST_RETRY);
        let is_passing = |error: &Error| before_the_call(error.clone()).cause == Cause::NotSent;
        let mut attempts = 0;
        loop {
            Timer::after(pause).await;
            attempts += 1;
            match EventStream::get(&self.route, bookmark.clone()).await {
                Err(error) if is_passing(&error) && attempts < RESUME_ATTEMPTS => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn initialized(&self, revision: &'static str) -> Result<(), Error> {
        self.route.initialized(revision).await?;
        // Without a session the server could not tell whose side stream it is.
        if lock(&self.route.session).id.is_some() {
            let (task, opened) = self.listen();
            *lock(&self.listener) = Some(task);
            // A question that is asked before the stream is open would be dropped.
            within(SIDE_STREAM_TIME, opened.recv()).await;
        }
        Ok(())
    }

    /// Opens the side stream. The channel closes when the server has answered.
    fn listen(&self) -> (Task<bool>, Receiver<()>) {
        let (opening, opened) = channel::bounded(1);
        let route = self.route.clone();
        let task = smol::spawn(async move {
            let stream = EventStream::get(&route, Bookmark::default()).await;
            drop(opening);
            let Ok(mut stream) = stream else {
                return false;
            };
            let ending = stream.pump(&route.board, None).await;
            ending.err().is_none_or(|fault| fault.cause == Cause::Lost)
        });
        (task, opened)
    }

    /// Proxies close idle streams. Reopening one only when it is needed keeps a waiting run quiet.
    fn listen_again(&self) {
        let mut listener = lock(&self.listener);
        let ended = listener.take_if(|task| task.is_finished());
        if ended.and_then(futures_util::FutureExt::now_or_never) == Some(true) {
            *listener = Some(self.listen().0);
        }
    }

    pub(super) async fn close(&self) {
        self.route.flush().await;
        lock(&self.listener).take();
        if lock(&self.route.session).id.is_some() {
            let request = self.route.request(Request::delete);
            within(FAREWELL, self.route.send(request)).await;
        }
    }
}
