//! One interface to the three MCP transports: stdio, Streamable HTTP and HTTP+SSE.

mod event_stream;
mod http_error;
mod legacy_sse;
mod process;
mod session;
mod stdio;
mod streamable;

use std::sync::Arc;

use serde_json::Value;
use stepgraph_engine::{Cause, Fault, Progress};
use stepgraph_schema::StdioEndpoint;

use super::context::ServerContext;
use super::dispatcher::Dispatcher;
use super::error::{Error, Outcome};
use super::headers::Headers;
use crate::jsonrpc::{self, RpcResult};
use legacy_sse::LegacySse;
pub(super) use session::HttpServer;
use stdio::Stdio;
use streamable::Streamable;

/// One of our requests.
pub(super) struct RpcRequest<'a> {
    pub(super) method: &'static str,
    pub(super) params: Value,
    /// For HTTP.
    pub(super) headers: Headers,
    /// Gets the server's progress notifications.
    pub(super) progress: Option<&'a Progress>,
    /// Gets `Connecting` and `Sending`. Not set for the later rounds of a call, which has
    /// already reached the server.
    pub(super) send_status: Option<&'a Progress>,
    /// Whether dropping it sends `notifications/cancelled`.
    pub(super) cancellable: bool,
    /// Whether it does no harm if it runs twice.
    pub(super) repeatable: bool,
}

impl RpcRequest<'_> {
    pub(super) fn new(method: &'static str, params: Value) -> Self {
        Self {
            method,
            params,
            headers: Headers::new(),
            progress: None,
            send_status: None,
            cancellable: false,
            repeatable: true,
        }
    }
}

pub(super) struct McpTransport {
    pub(super) dispatcher: Arc<Dispatcher>,
    kind: Kind,
}

enum Kind {
    Stdio(Stdio),
    Streamable(Streamable),
    LegacySse(LegacySse),
}

impl McpTransport {
    pub(super) fn stdio(
        context: &Arc<ServerContext>,
        endpoint: &StdioEndpoint,
    ) -> Result<Self, Fault> {
        let (dispatcher, outgoing) = Dispatcher::new(context.clone());
        let kind = Kind::Stdio(Stdio::start(endpoint, dispatcher.clone(), outgoing)?);
        Ok(Self { dispatcher, kind })
    }

    pub(super) fn streamable(context: &Arc<ServerContext>, server: &Arc<HttpServer>) -> Self {
        let (dispatcher, outgoing) = Dispatcher::new(context.clone());
        let kind = Kind::Streamable(Streamable::new(server, dispatcher.clone(), outgoing));
        Self { dispatcher, kind }
    }

    /// Streamable HTTP in an existing session. Only the first request shows if it has expired.
    pub(super) fn rejoin(
        context: &Arc<ServerContext>,
        server: &Arc<HttpServer>,
        session_id: &str,
        revision: &'static str,
    ) -> Self {
        let (dispatcher, outgoing) = Dispatcher::new(context.clone());
        let streamable = Streamable::new(server, dispatcher.clone(), outgoing);
        streamable.rejoin(session_id, revision);
        let kind = Kind::Streamable(streamable);
        Self { dispatcher, kind }
    }

    pub(super) async fn legacy_sse(
        context: &Arc<ServerContext>,
        server: &Arc<HttpServer>,
    ) -> Result<Self, Error> {
        let (dispatcher, outgoing) = Dispatcher::new(context.clone());
        let kind = Kind::LegacySse(LegacySse::open(server, dispatcher.clone(), outgoing).await?);
        Ok(Self { dispatcher, kind })
    }

    /// The other transports' sessions end with their process or stream, and have no id.
    pub(super) fn session_id(&self) -> Option<String> {
        match &self.kind {
            Kind::Streamable(http) => http.session_id(),
            Kind::Stdio(_) | Kind::LegacySse(_) => None,
        }
    }

    pub(super) fn is_http(&self) -> bool {
        !matches!(self.kind, Kind::Stdio(_))
    }

    pub(super) async fn request(&self, request: RpcRequest<'_>) -> Outcome {
        self.send(request).await.map(RpcResult::into_value)
    }

    /// Like [`request`](Self::request), but a tool's large result stays unparsed.
    pub(super) async fn send(&self, mut request: RpcRequest<'_>) -> Outcome<RpcResult> {
        let pending = self
            .dispatcher
            .register(request.progress.cloned(), request.cancellable)?;
        if request.progress.is_some() {
            request.params["_meta"]["progressToken"] = pending.id.into();
        }
        let text = jsonrpc::request(pending.id, request.method, &request.params);
        match &self.kind {
            Kind::Stdio(stdio) => stdio.request(&pending, &request, text).await,
            Kind::Streamable(http) => http.request(&pending, &request, text).await,
            Kind::LegacySse(sse) => {
                pending
                    .reply_while_sending(Box::pin(sse.post_request(&request, text)))
                    .await
            }
        }
    }

    /// Ends the handshake, in which `revision` was agreed.
    pub(super) async fn initialized(&self, revision: &'static str) -> Result<(), Error> {
        match &self.kind {
            Kind::Stdio(_) => {
                self.dispatcher.queue(initialized_notification());
                Ok(())
            }
            Kind::Streamable(http) => http.initialized(revision).await,
            Kind::LegacySse(sse) => sse.initialized(revision).await,
        }
    }

    /// A child process's stderr, as text to append to an error message.
    pub(super) fn stderr(&self) -> String {
        match &self.kind {
            Kind::Stdio(stdio) => stdio.stderr(),
            Kind::Streamable(_) | Kind::LegacySse(_) => String::new(),
        }
    }

    /// Sends what is queued and ends the session or the process. Only a session with an id can
    /// be kept.
    pub(super) async fn close(&self, keep_session: bool) {
        self.dispatcher.close_outbox();
        match &self.kind {
            Kind::Stdio(stdio) => stdio.close().await,
            Kind::Streamable(http) => http.close(keep_session).await,
            Kind::LegacySse(sse) => sse.close().await,
        }
        self.dispatcher
            .fail_all(&Fault::new(Cause::Lost, "the connection was closed"));
    }
}

fn initialized_notification() -> String {
    jsonrpc::notification("notifications/initialized", None).to_string()
}
