//! What both HTTP transports share: posting to a session, and noticing that it has expired.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use smol::Task;
use smol::channel::Receiver;
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::HttpEndpoint;

use super::RpcRequest;
use super::http_error::HttpError;
use crate::clock::within;
use crate::headers_helper::HeadersHelper;
use crate::http::{self, Address, Request, Response};
use crate::jsonrpc;
use crate::lock;
use crate::mcp::context::ServerContext;
use crate::mcp::dispatcher::{Dispatcher, Outgoing};
use crate::mcp::error::Error;
use crate::oauth::{Authorizer, Logins};

/// How long each step of closing may take.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_millis(400);
const MAX_CONCURRENT_ONE_WAY: usize = 32;
const ONE_WAY_TIMEOUT: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// A server's URL and credentials, which outlive its connections.
pub(in crate::mcp) struct HttpServer {
    pub(in crate::mcp) address: Address,
    headers: Vec<(String, String)>,
    helper: Option<HeadersHelper>,
    authorizer: Authorizer,
}

impl HttpServer {
    pub(in crate::mcp) fn new(
        endpoint: &HttpEndpoint,
        helper: Option<HeadersHelper>,
        client: &http::Client,
        logins: Option<Logins>,
    ) -> Result<Self, Fault> {
        let address = Address::parse(&endpoint.url)?;
        Ok(Self {
            authorizer: Authorizer::new(logins, client, &address, &endpoint.headers),
            headers: endpoint.headers.clone(),
            helper,
            address,
        })
    }

    /// Adds the helper's headers. After a 401 it runs again, and the request is sent once more.
    async fn send(&self, request: Request, context: &ServerContext) -> Result<Response, Fault> {
        let hide = |secret: &str| context.add_secret(secret);
        let is_own = |_: &&HeadersHelper| request.address().same_origin(&self.address);
        let Some(helper) = self.helper.as_ref().filter(is_own) else {
            return self.authorizer.send(request, hide).await;
        };
        let mut refused = None;
        loop {
            let headers = helper.headers(refused.as_ref(), &request).await?;
            let mut request = request.clone();
            for (name, value) in headers.iter() {
                hide(value);
                hide(value.split_once(' ').map_or("", |(_, token)| token));
                request = request.credential(name, value);
            }
            let mut names = headers.iter().map(|(name, _)| name);
            let outcome = match names.any(|name| name.eq_ignore_ascii_case("authorization")) {
                true => self.authorizer.send_as_it_is(request).await,
                false => self.authorizer.send(request, hide).await,
            };
            let is_refused = match &outcome {
                Ok(response) => response.status() == 401,
                Err(fault) => fault.cause == Cause::Auth,
            };
            if !is_refused || refused.replace(headers).is_some() {
                return outcome;
            }
        }
    }
}

pub(super) struct SessionState {
    pub(super) address: Address,
    /// The `Mcp-Session-Id` of Streamable HTTP.
    pub(super) id: Option<String>,
    /// HTTP+SSE has no id: its `address` names the session.
    pub(super) is_in_address: bool,
    /// Whether the server has accepted a request since the handshake.
    has_worked: bool,
    /// Set once a handshake has agreed on one.
    pub(super) revision: Option<&'static str>,
}

pub(super) struct HttpSession {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) state: Mutex<SessionState>,
    server: Arc<HttpServer>,
    outgoing: Receiver<Outgoing>,
    outbox_task: Mutex<Option<Task<()>>>,
}

impl HttpSession {
    pub(super) fn new(
        server: &Arc<HttpServer>,
        dispatcher: Arc<Dispatcher>,
        outgoing: Receiver<Outgoing>,
    ) -> Arc<Self> {
        let state = SessionState {
            address: server.address.clone(),
            id: None,
            is_in_address: false,
            has_worked: false,
            revision: None,
        };
        Arc::new(Self {
            dispatcher,
            state: Mutex::new(state),
            server: server.clone(),
            outgoing,
            outbox_task: Mutex::default(),
        })
    }

    /// A request with the configured headers and the session's.
    pub(super) fn request(&self, start: impl FnOnce(&Address) -> Request) -> Request {
        let state = lock(&self.state);
        let mut request = start(&state.address);
        for (name, value) in &self.server.headers {
            request = request.credential(name, value);
        }
        if let Some(id) = &state.id {
            request = request.credential("Mcp-Session-Id", id);
        }
        if let Some(revision) = state.revision {
            request = request.header("MCP-Protocol-Version", revision);
        }
        request
    }

    /// Sends a GET, a DELETE or a one-way message. Only a 2xx status is a response.
    ///
    /// Their errors do not end the session: a server without a route for GET answers 404 too.
    pub(super) async fn send(&self, request: Request) -> Result<Response, Error> {
        Ok(self.exchange(request).await??)
    }

    async fn exchange(&self, request: Request) -> Result<Result<Response, HttpError>, Fault> {
        let context = &self.dispatcher.context;
        let response = Box::pin(self.server.send(request, context)).await?;
        Ok(if response.is_success() {
            Ok(response)
        } else {
            Err(Box::pin(HttpError::read(response, context)).await)
        })
    }

    fn json_post(&self, text: String) -> Request {
        self.request(|address| Request::post(address, text.into_bytes()))
            .header("Content-Type", "application/json")
            .header("Accept", "application/json, text/event-stream")
    }

    /// Posts a JSON-RPC request. Only a 2xx status is a response.
    pub(super) async fn post(
        &self,
        request: &RpcRequest<'_>,
        text: String,
    ) -> Result<Response, Error> {
        let mut post = self.json_post(text).repeatable(request.repeatable);
        for (name, value) in &request.headers {
            post = post.header(name, value);
        }
        if let Some(progress) = request.send_status {
            post = post.progress(progress);
        }
        match self.exchange(post).await? {
            Ok(response) => {
                lock(&self.state).has_worked |= request.method != "initialize";
                Ok(response)
            }
            Err(error) => Err(Box::pin(self.handle_error(error, request)).await),
        }
    }

    /// If the session has expired, the next attempt opens a new one.
    async fn handle_error(&self, error: HttpError, request: &RpcRequest<'_>) -> Error {
        let (in_session, has_worked) = {
            let state = lock(&self.state);
            (state.id.is_some() || state.is_in_address, state.has_worked)
        };
        if !in_session || !error.suggests_expiry(has_worked) {
            return error.classify(request, in_session);
        }
        let cause = if !error.has_request_id {
            Cause::NotSent
        } else if request.repeatable {
            Cause::Lost
        } else if error.is_typescript_sdk_expiry() && self.rejects_a_ping_too().await {
            Cause::NotSent
        } else {
            // A tool that has run may have relayed this error from another server.
            if error.status == 404 {
                self.dispatcher.mark_stale();
            }
            return error.classify(request, in_session);
        };
        self.dispatcher.mark_stale();
        Error::new(cause, format!("the session has expired: {}", error.message))
    }

    /// No tool handles a ping, so the same error for one comes from the server's session check.
    async fn rejects_a_ping_too(&self) -> bool {
        let Ok(pending) = self.dispatcher.register(None, false) else {
            return false;
        };
        let ping = self.json_post(jsonrpc::request(pending.id, "ping", &json!({})));
        let outcome = within(PING_TIMEOUT, self.exchange(ping)).await;
        matches!(outcome, Some(Ok(Err(error))) if error.is_typescript_sdk_expiry())
    }

    /// Posts a notification or a response.
    async fn post_one_way(&self, text: String) -> Result<(), Error> {
        self.send(self.json_post(text)).await.map(Response::finish)
    }

    /// From now on, names `revision` in each request and posts what the dispatcher queues.
    pub(super) fn start(self: &Arc<Self>, revision: &'static str) {
        lock(&self.state).revision = Some(revision);
        // The task is stored in the session, so a strong reference would be a cycle.
        let session = Arc::downgrade(self);
        let post = move |Outgoing { text, .. }| {
            let session = session.upgrade();
            async move {
                if let Some(session) = session {
                    within(ONE_WAY_TIMEOUT, session.post_one_way(text)).await;
                }
            }
        };
        let outgoing = self.outgoing.clone();
        let outbox_task = smol::spawn(outgoing.for_each_concurrent(MAX_CONCURRENT_ONE_WAY, post));
        *lock(&self.outbox_task) = Some(outbox_task);
    }

    /// Ends the handshake.
    pub(super) async fn initialized(self: &Arc<Self>, revision: &'static str) -> Result<(), Error> {
        self.start(revision);
        match self.post_one_way(super::initialized_notification()).await {
            // A server that has no use for the notification may say so, and still take calls.
            Err(error) if matches!(error.cause(), Cause::Rpc(_) | Cause::Http(400..=405)) => Ok(()),
            other => other,
        }
    }

    /// Waits a moment for the last of the closed outbox to be posted.
    pub(super) async fn flush(&self) {
        let outbox_task = lock(&self.outbox_task).take();
        if let Some(outbox_task) = outbox_task {
            within(CLOSE_TIMEOUT, outbox_task).await;
        }
    }
}
