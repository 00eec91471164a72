//! Streamable HTTP: each request is one POST, answered with JSON or with a stream of events.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smol::channel::{self, Receiver};
use smol::{Task, Timer};
use stepgraph_engine::{Cause, Fault};

use super::RpcRequest;
use super::event_stream::EventStream;
use super::http_error::body_text;
use super::session::{CLOSE_TIMEOUT, HttpServer, HttpSession};
use crate::clock::within;
use crate::http::{Request, Response};
use crate::jsonrpc::{Message, RpcResult};
use crate::lock;
use crate::mcp::dispatcher::{Dispatcher, Outgoing, PendingRequest};
use crate::mcp::error::{Error, Outcome, REPLY_LIMIT, classify_before_call, reply_too_large};
use crate::mcp::incoming;
use crate::mcp::sse::ResumePoint;

/// The pause before resuming a stream, if the server named none.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_millis(500);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(10);
const RESUME_ATTEMPTS: usize = 3;
const MAX_UNANSWERED_STREAMS: usize = 3;
/// Some servers hold the GET stream's headers back until they have something to say.
const GET_STREAM_TIMEOUT: Duration = Duration::from_millis(250);

pub(in crate::mcp) struct Streamable {
    session: Arc<HttpSession>,
    /// Reads the GET stream, which carries the server's own requests. Yields whether to reopen it.
    get_stream: Mutex<Option<Task<bool>>>,
    /// How many streams in a row have ended without their reply.
    unanswered: AtomicUsize,
}

impl Streamable {
    pub(super) fn new(
        server: &Arc<HttpServer>,
        dispatcher: Arc<Dispatcher>,
        outgoing: Receiver<Outgoing>,
    ) -> Self {
        Self {
            session: HttpSession::new(server, dispatcher, outgoing),
            get_stream: Mutex::default(),
            unanswered: AtomicUsize::new(0),
        }
    }

    pub(super) async fn request(
        &self,
        pending: &PendingRequest<'_>,
        request: &RpcRequest<'_>,
        text: String,
    ) -> Outcome<RpcResult> {
        let mut finished_stream = None;
        let sending = async {
            finished_stream = Box::pin(self.post_request(pending, request, text)).await?;
            Ok(())
        };
        let outcome = pending.reply_while_sending(sending).await;
        if let Some(stream) = finished_stream {
            stream.finish_after_end().await;
        }
        outcome
    }

    /// Posts a request once, and reads until it has its reply. Gives the stream that brought it.
    async fn post_request(
        &self,
        pending: &PendingRequest<'_>,
        request: &RpcRequest<'_>,
        text: String,
    ) -> Result<Option<Box<EventStream>>, Error> {
        self.reopen_get_stream();
        let response = self.session.post(request, text).await?;
        if request.method == "initialize" {
            let mut state = lock(&self.session.state);
            state.id = response.header("mcp-session-id").map(str::to_owned);
            if response.address().same_origin(&state.address) {
                // This saves every later request the same redirect.
                state.address = response.address().clone();
            }
        }
        if EventStream::is_event_stream(&response) {
            let stream = EventStream::new(response, ResumePoint::default());
            Ok(Some(Box::new(self.read_events(pending, stream).await?)))
        } else {
            self.read_json(pending, response).await?;
            Ok(None)
        }
    }

    async fn read_json(
        &self,
        pending: &PendingRequest<'_>,
        mut response: Response,
    ) -> Result<(), Fault> {
        let body = response.bytes(REPLY_LIMIT).await;
        let body = body.map_err(|f| {
            if f.cause == Cause::Failed {
                reply_too_large()
            } else {
                f
            }
        })?;
        for message in incoming::parse(&body)? {
            match message {
                // This body belongs to one request, so the response's id does not matter.
                Message::Response { outcome, .. } => {
                    self.session
                        .dispatcher
                        .complete(pending.id, outcome.map_err(Error::from));
                }
                other => self.session.dispatcher.dispatch(other, None),
            }
        }
        if pending.has_reply() {
            return Ok(());
        }
        let text = body_text(&response, &body, &self.session.dispatcher.context);
        let text = if text.is_empty() { "nothing" } else { &text };
        let message = format!(
            "{} answered {} without a JSON-RPC reply ({text}); check the server's URL",
            response.address(),
            response.status_line()
        );
        Err(Fault::new(Cause::Protocol, message))
    }

    async fn read_events(
        &self,
        pending: &PendingRequest<'_>,
        mut stream: EventStream,
    ) -> Result<EventStream, Fault> {
        loop {
            let broken = match stream
                .dispatch_messages(&self.session.dispatcher, Some(pending))
                .await
            {
                Ok(()) if pending.has_reply() => {
                    self.unanswered.store(0, Ordering::Relaxed);
                    return Ok(stream);
                }
                Ok(()) => Fault::new(Cause::Lost, "the stream of events ended before the reply"),
                Err(fault) if fault.cause == Cause::Lost => fault,
                Err(fault) => return Err(fault),
            };
            let resume_point = stream.resume_point();
            if resume_point.id.is_none() || lock(&self.session.state).revision.is_none() {
                // A session whose handler has crashed still takes requests, and answers none.
                if self.unanswered.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_UNANSWERED_STREAMS {
                    self.session.dispatcher.mark_stale();
                }
                return Err(broken);
            }
            stream.finish();
            stream = self.resume(resume_point).await.map_err(|error| {
                let reason = Fault::from(error);
                let message = format!("{broken}, and it could not be resumed: {reason}");
                Fault::new(Cause::Lost, message)
            })?;
        }
    }

    async fn resume(&self, resume_point: ResumePoint) -> Result<EventStream, Error> {
        let pause = resume_point
            .retry
            .unwrap_or(DEFAULT_RETRY_DELAY)
            .max(MIN_RETRY_DELAY);
        let is_transient = |error: &Error| {
            matches!(
                classify_before_call(error.clone()).cause,
                Cause::NotSent | Cause::Http(429)
            )
        };
        let mut attempts = 0;
        loop {
            Timer::after(pause).await;
            attempts += 1;
            match EventStream::get(&self.session, resume_point.clone()).await {
                Err(error) if is_transient(&error) && attempts < RESUME_ATTEMPTS => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn initialized(&self, revision: &'static str) -> Result<(), Error> {
        self.session.initialized(revision).await?;
        // Without a session the server could not tell whose GET stream it is.
        if self.session_id().is_some() {
            let (task, opened) = self.open_get_stream();
            *lock(&self.get_stream) = Some(task);
            // A question that is asked before the stream is open would be dropped.
            within(GET_STREAM_TIMEOUT, opened.recv()).await;
        }
        Ok(())
    }

    /// Opens the GET stream. The channel closes when the server has answered.
    fn open_get_stream(&self) -> (Task<bool>, Receiver<()>) {
        let (opening, opened) = channel::bounded(1);
        let session = self.session.clone();
        let task = smol::spawn(async move {
            let stream = EventStream::get(&session, ResumePoint::default()).await;
            drop(opening);
            let Ok(mut stream) = stream else {
                return false;
            };
            let ending = stream.dispatch_messages(&session.dispatcher, None).await;
            ending.err().is_none_or(|fault| fault.cause == Cause::Lost)
        });
        (task, opened)
    }

    /// Proxies close idle streams. It is reopened only before a request, to avoid idle traffic.
    fn reopen_get_stream(&self) {
        let mut get_stream = lock(&self.get_stream);
        let ended = get_stream.take_if(|task| task.is_finished());
        if ended.and_then(futures_util::FutureExt::now_or_never) == Some(true) {
            *get_stream = Some(self.open_get_stream().0);
        }
    }

    pub(super) fn session_id(&self) -> Option<String> {
        lock(&self.session.state).id.clone()
    }

    /// Joins a session whose handshake was made earlier, perhaps by another process.
    pub(super) fn rejoin(&self, id: &str, revision: &'static str) {
        lock(&self.session.state).id = Some(id.to_owned());
        self.session.dispatcher.skip_used_ids();
        self.session.start(revision);
        *lock(&self.get_stream) = Some(self.open_get_stream().0);
    }

    pub(super) async fn close(&self, keep_session: bool) {
        self.session.flush().await;
        lock(&self.get_stream).take();
        if !keep_session && self.session_id().is_some() {
            let request = self.session.request(Request::delete);
            within(CLOSE_TIMEOUT, self.session.send(request)).await;
        }
    }
}
