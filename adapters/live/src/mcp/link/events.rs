//! An HTTP response that is a stream of events.

use std::collections::VecDeque;
use std::time::Duration;

use stepgraph_engine::{Cause, Fault};

use super::route::Route;
use crate::clock::within;
use crate::http::{Request, Response};
use crate::mcp::error::Error;
use crate::mcp::rpc;
use crate::mcp::sse::{Bookmark, Event, Parser};
use crate::mcp::switchboard::{Switchboard, Ticket};

const MEDIA_TYPE: &str = "text/event-stream";
const LINGER: Duration = Duration::from_millis(5);

pub(super) struct EventStream {
    response: Response,
    parser: Parser,
    ready: VecDeque<Event>,
}

impl EventStream {
    pub(super) fn is_one(response: &Response) -> bool {
        response.media_type().as_deref() == Some(MEDIA_TYPE)
    }

    pub(super) fn new(response: Response, bookmark: Bookmark) -> Self {
        Self {
            response,
            parser: Parser::resuming(bookmark),
            ready: VecDeque::new(),
        }
    }

    /// Asks for the events after `bookmark`, or for a new stream if it has no id.
    pub(super) async fn get(route: &Route, bookmark: Bookmark) -> Result<Self, Error> {
        let mut request = route.request(Request::get).header("Accept", MEDIA_TYPE);
        if let Some(id) = &bookmark.id {
            request = request.header("Last-Event-ID", id);
        }
        let response = route.send(request).await?;
        if !Self::is_one(&response) {
            let message = format!("{} gave no stream of events", response.address());
            response.finish();
            return Err(Error::new(Cause::Protocol, message));
        }
        Ok(Self::new(response, bookmark))
    }

    pub(super) fn response(&self) -> &Response {
        &self.response
    }

    pub(super) fn bookmark(&self) -> Bookmark {
        self.parser.bookmark.clone()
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

    /// Delivers messages until `owner` has its reply or the stream ends.
    pub(super) async fn pump(
        &mut self,
        board: &Switchboard,
        owner: Option<&Ticket<'_>>,
    ) -> Result<(), Fault> {
        let deliver = |message| board.deliver(message, owner.map(|ticket| ticket.id));
        while !owner.is_some_and(Ticket::is_settled) {
            let Some(event) = self.next().await? else {
                // A reply that lacks only the blank line after it is too dear to throw away.
                let last = self.parser.unfinished().unwrap_or_default();
                let messages = rpc::parse(&last.data).unwrap_or_default();
                messages.into_iter().for_each(deliver);
                break;
            };
            rpc::parse(&event.data)?.into_iter().for_each(deliver);
        }
        Ok(())
    }

    /// A stream's end comes just after its reply, and only then can the connection be used again.
    /// That is worth a moment where a new one would cost a TLS handshake.
    pub(super) async fn linger(mut self: Box<Self>) {
        if self.response.address().is_https() {
            within(LINGER, self.response.chunk()).await;
        }
        self.finish();
    }

    /// Keeps the connection for another request.
    pub(super) fn finish(self) {
        self.response.finish();
    }
}
