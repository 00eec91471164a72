//! The three transports behind one face: a request goes in, its outcome comes out.

mod events;
mod old_sse;
mod process;
mod route;
mod stdio;
mod streamable;

use std::sync::Arc;

use serde_json::Value;
use stepgraph_engine::{Cause, Fault, Progress};
use stepgraph_schema::StdioEndpoint;

use super::error::{Error, Outcome};
use super::headers::Headers;
use super::peer::Peer;
use super::rpc;
use super::switchboard::Switchboard;
use old_sse::OldSse;
pub(super) use route::Site;
use stdio::Stdio;
use streamable::Streamable;

/// One of our requests.
#[derive(Default)]
pub(super) struct Ask<'a> {
    pub(super) method: &'static str,
    pub(super) params: Value,
    /// For HTTP.
    pub(super) headers: Headers,
    /// Gets the server's progress notifications.
    pub(super) listener: Option<&'a Progress>,
    /// Is told while the request waits for a socket. Only for one that leaves nothing in doubt
    /// until it is sent.
    pub(super) departure: Option<&'a Progress>,
    /// Whether dropping it sends `notifications/cancelled`.
    pub(super) cancellable: bool,
}

impl Ask<'_> {
    pub(super) fn new(method: &'static str, params: Value) -> Self {
        Self {
            method,
            params,
            ..Self::default()
        }
    }
}

pub(super) struct Link {
    pub(super) board: Arc<Switchboard>,
    wire: Wire,
}

enum Wire {
    Stdio(Stdio),
    Streamable(Streamable),
    OldSse(OldSse),
}

impl Link {
    pub(super) fn stdio(peer: &Arc<Peer>, endpoint: &StdioEndpoint) -> Result<Self, Fault> {
        let (board, outgoing) = Switchboard::new(peer.clone());
        let wire = Wire::Stdio(Stdio::start(endpoint, board.clone(), outgoing)?);
        Ok(Self { board, wire })
    }

    pub(super) fn streamable(peer: &Arc<Peer>, site: &Arc<Site>) -> Self {
        let (board, outgoing) = Switchboard::new(peer.clone());
        let wire = Wire::Streamable(Streamable::new(site, board.clone(), outgoing));
        Self { board, wire }
    }

    pub(super) async fn old_sse(peer: &Arc<Peer>, site: &Arc<Site>) -> Result<Self, Error> {
        let (board, outgoing) = Switchboard::new(peer.clone());
        let wire = Wire::OldSse(OldSse::open(site, board.clone(), outgoing).await?);
        Ok(Self { board, wire })
    }

    pub(super) fn is_http(&self) -> bool {
        !matches!(self.wire, Wire::Stdio(_))
    }

    pub(super) async fn request(&self, mut ask: Ask<'_>) -> Outcome {
        let ticket = self.board.expect(ask.listener.cloned(), ask.cancellable)?;
        if ask.listener.is_some() {
            ask.params["_meta"]["progressToken"] = ticket.id.into();
        }
        let text = rpc::request(ticket.id, ask.method, &ask.params);
        match &self.wire {
            Wire::Stdio(_) => {
                self.board.queue(text, Some(ticket.id));
                ticket.reply().await
            }
            Wire::Streamable(wire) => wire.request(&ticket, &ask, text).await,
            Wire::OldSse(wire) => ticket.carried_by(Box::pin(wire.carry(&ask, text))).await,
        }
    }

    /// Ends the handshake, in which `revision` was agreed.
    pub(super) async fn initialized(&self, revision: &'static str) -> Result<(), Error> {
        match &self.wire {
            Wire::Stdio(_) => {
                self.board.queue(rpc::initialized(), None);
                Ok(())
            }
            Wire::Streamable(wire) => wire.initialized(revision).await,
            Wire::OldSse(wire) => wire.initialized(revision).await,
        }
    }

    /// What a child process has logged, as the end of a sentence.
    pub(super) fn stderr(&self) -> String {
        match &self.wire {
            Wire::Stdio(wire) => wire.stderr(),
            Wire::Streamable(_) | Wire::OldSse(_) => String::new(),
        }
    }

    /// Sends what is queued and says goodbye, within a second.
    pub(super) async fn close(&self) {
        self.board.close_outbox();
        match &self.wire {
            Wire::Stdio(wire) => wire.close().await,
            Wire::Streamable(wire) => wire.close().await,
            Wire::OldSse(wire) => wire.close().await,
        }
        self.board
            .end(&Fault::new(Cause::Lost, "the connection was closed"));
    }
}
