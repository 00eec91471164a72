//! An HTTP response that is a stream of events.

use std::collections::VecDeque;
use std::time::Duration;

use stepgraph_engine::{Cause, Fault};

use super::session::HttpSession;
use crate::clock::within;
use crate::http::{Request, Response};
use crate::mcp::dispatcher::{Dispatcher, PendingRequest};
use crate::mcp::error::Error;
use crate::mcp::incoming;
use crate::mcp::sse::{Event, Parser, ResumePoint};

const MEDIA_TYPE: &str = "text/event-stream";
const STREAM_END_TIMEOUT: Duration = Duration::from_millis(5);

pub(super) struct EventStream {
    response: Response,
    parser: Parser,
    ready: VecDeque<Event>,
}

impl EventStream {
    pub(super) fn is_event_stream(response: &Response) -> bool {
        response.media_type().as_deref() == Some(MEDIA_TYPE)
    }

    pub(super) fn new(response: Response, resume_point: ResumePoint) -> Self {
        Self {
            response,
            parser: Parser::resuming(resume_point),
            ready: VecDeque::new(),
        }
    }

    /// Asks for the events after `resume_point`, or for a new stream if it has no id.
    pub(super) async fn get(
        session: &HttpSession,
        resume_point: ResumePoint,
    ) -> Result<Self, Error> {
        let mut request = session.request(Request::get).header("Accept", MEDIA_TYPE);
        if let Some(id) = &resume_point.id {
            request = request.header("Last-Event-ID", id);
        }
        let response = session.send(request).await?;
        if !Self::is_event_stream(&response) {
            let message = format!("{} gave no stream of events", response.address());
            response.finish();
            return Err(Error::new(Cause::Protocol, message));
        }
        Ok(Self::new(response, resume_point))
    }

    pub(super) fn response(&self) -> &Response {
        &self.response
    }

    pub(super) fn resume_point(&self) -> ResumePoint {
        self.parser.resume_point.clone()
    }

    pub(super) async fn next(&mut self) -> Result<Option<Event>, Fault> {
        while self.ready.is_empty() {
            let Some(chunk) = self.response.chunk().await? else {
                return Ok(None);
            };
            self.ready.extend(self.parser.feed(chunk)?);
        }
        Ok(self.ready.pop_front())
    }

    /// Dispatches messages until `owner` has its reply or the stream ends.
    pub(super) async fn dispatch_messages(
        &mut self,
        dispatcher: &Dispatcher,
        owner: Option<&PendingRequest<'_>>,
    ) -> Result<(), Fault> {
        let dispatch = |message| dispatcher.dispatch(message, owner.map(|pending| pending.id));
        while !owner.is_some_and(PendingRequest::has_reply) {
            let Some(event) = self.next().await? else {
                // A reply that lacks only the blank line after it is still used: it may hold a job id.
                let last = self.parser.unfinished().unwrap_or_default();
                let messages = incoming::parse(&last.data).unwrap_or_default();
                messages.into_iter().for_each(dispatch);
                break;
            };
            incoming::parse(&event.data)?.into_iter().for_each(dispatch);
        }
        Ok(())
    }

    /// Waits briefly for the stream to end, since only then can its connection be reused. That
    /// pays only where a new connection would cost a TLS handshake.
    pub(super) async fn finish_after_end(mut self: Box<Self>) {
        if self.response.address().is_https() {
            within(STREAM_END_TIMEOUT, self.response.chunk()).await;
        }
        self.finish();
    }

    /// Keeps the connection for another request.
    pub(super) fn finish(self) {
        self.response.finish();
    }
}
