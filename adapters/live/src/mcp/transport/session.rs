//! What both HTTP transports share: addressing a session, and reading a refusal.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use smol::Task;
use smol::channel::Receiver;
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::HttpEndpoint;

use super::RpcRequest;
use crate::clock::within;
use crate::http::{self, Address, Request, Response};
use crate::jsonrpc::{
    INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, Message, ResponseError, RpcError,
    SERVER_ERROR,
};
use crate::mcp::dispatcher::{Dispatcher, Outgoing};
use crate::mcp::error::Error;
use crate::mcp::incoming;
use crate::mcp::lock;
use crate::oauth::{Authorizer, Logins};

/// How long each step of closing may take.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_millis(400);
/// The status is the answer; its body only explains it, and is not waited for long.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_BODY_BYTES: usize = 1 << 20;
const MAX_CONCURRENT_ONE_WAY: usize = 32;
const ONE_WAY_TIMEOUT: Duration = Duration::from_secs(30);

/// A server's URL and credentials, which outlive its connections.
pub(in crate::mcp) struct HttpServer {
    pub(in crate::mcp) address: Address,
    headers: Vec<(String, String)>,
    authorizer: Authorizer,
}

impl HttpServer {
    pub(in crate::mcp) fn new(
        endpoint: &HttpEndpoint,
        client: &http::Client,
        logins: Option<Logins>,
    ) -> Result<Self, Fault> {
        let address = Address::parse(&endpoint.url)?;
        Ok(Self {
            authorizer: Authorizer::new(logins, client, &address, &endpoint.headers),
            headers: endpoint.headers.clone(),
            address,
        })
    }
}

#[derive(Clone)]
pub(super) struct SessionState {
    pub(super) address: Address,
    pub(super) id: Option<String>,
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

    /// Sends `request`. Only a 2xx status is a response.
    pub(super) async fn send(&self, request: Request) -> Result<Response, Error> {
        let hide = |token: &str| self.dispatcher.context.add_secret(token);
        let response = Box::pin(self.server.authorizer.send(request, hide)).await?;
        if response.is_success() {
            Ok(response)
        } else {
            Err(self.refusal(response).await)
        }
    }

    pub(super) async fn post(
        &self,
        message: &RpcRequest<'_>,
        text: String,
    ) -> Result<Response, Error> {
        let mut request = self
            .request(|address| Request::post(address, text.into_bytes()))
            .header("Content-Type", "application/json")
            .header("Accept", "application/json, text/event-stream");
        for (name, value) in &message.headers {
            request = request.header(name, value);
        }
        if let Some(progress) = message.send_status {
            request = request.progress(progress);
        }
        self.send(request).await
    }

    /// Posts a notification or a response.
    async fn post_one_way(&self, text: String) -> Result<(), Error> {
        self.post(&RpcRequest::default(), text)
            .await
            .map(Response::finish)
    }

    /// Ends the handshake, and from then on posts what the dispatcher queues.
    pub(super) async fn initialized(self: &Arc<Self>, revision: &'static str) -> Result<(), Error> {
        lock(&self.state).revision = Some(revision);
        // The task is stored in the session, so a strong reference would be a cycle.
        let session = Arc::downgrade(self);
        let deliver = move |Outgoing { text, .. }| {
            let session = session.upgrade();
            async move {
                if let Some(session) = session {
                    within(ONE_WAY_TIMEOUT, session.post_one_way(text)).await;
                }
            }
        };
        let outgoing = self.outgoing.clone();
        let outbox_task =
            smol::spawn(outgoing.for_each_concurrent(MAX_CONCURRENT_ONE_WAY, deliver));
        *lock(&self.outbox_task) = Some(outbox_task);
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

    /// Says that the server has forgotten the session, and so refused the request.
    pub(super) fn expired(&self, detail: &str) -> Error {
        self.dispatcher.mark_stale();
        Error::new(Cause::NotSent, format!("the session has expired: {detail}"))
    }

    async fn refusal(&self, mut response: Response) -> Error {
        let body = within(ERROR_BODY_TIMEOUT, response.bytes(MAX_ERROR_BODY_BYTES)).await;
        let body = body.and_then(Result::ok).unwrap_or_default();
        let (error, has_our_id) = rpc_reply(&body);
        let text = match &error {
            Some(error) => error.describe(),
            None => self.body_text(&response, &body),
        };
        let mut message = format!("{} answered {}", response.address(), response.status_line());
        if !message.ends_with(&text) {
            message = format!("{message}: {text}");
        }

        let status = response.status();
        let code = error.as_ref().map(|error| error.code);
        let is_answer = has_our_id && !error.as_ref().is_some_and(|e| is_stock_expiry(status, e));
        let forgotten =
            !is_answer && lock(&self.state).id.is_some() && blames_the_session(status, code, &text);
        let (cause, advice) = match (status, error) {
            (401 | 403, _) => (Cause::Auth, "; check the server's credentials"),
            (408 | 429, _) => (Cause::Http(status), ""),
            (_, Some(error)) if error.code == METHOD_NOT_FOUND => return error.into(),
            _ if forgotten => return self.expired(&message),
            (400..500, Some(error)) => return error.into(),
            (400..500, None) if is_answer => (Cause::Protocol, ""),
            (300..400 | 404 | 405, _) => (Cause::Http(status), "; check the server's URL"),
            _ => (Cause::Http(status), ""),
        };
        let fault = Fault::new(cause, message + advice);
        fault.retry_after(response.retry_after()).into()
    }

    /// The start of a body that is not JSON-RPC, on one line. A web page says nothing of use.
    pub(super) fn body_text(&self, response: &Response, body: &[u8]) -> String {
        if response.media_type().as_deref() == Some("text/html") {
            return "a web page".to_owned();
        }
        let start = self
            .dispatcher
            .context
            .excerpt(&String::from_utf8_lossy(body), 300);
        start.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// The JSON-RPC error in a body, whatever its id, and whether the body answers our request by its
/// id. What turns a request away unread sends a null, a zero or a word there.
fn rpc_reply(body: &[u8]) -> (Option<RpcError>, bool) {
    let last = incoming::parse(body).ok().and_then(|mut all| all.pop());
    let Some(Message::Response { id, outcome }) = last else {
        return (None, false);
    };
    let error = match outcome {
        Err(ResponseError::Rpc(error)) => Some(error),
        _ => None,
    };
    (error, incoming::own_id(&id).is_some_and(|id| id > 0))
}

/// The words of the TypeScript SDK's examples for an unknown session. Servers written after
/// server-everything add the request's id to them if they have parsed the body.
fn is_stock_expiry(status: u16, error: &RpcError) -> bool {
    (status, error.code) == (400, SERVER_ERROR)
        && error.message == "Bad Request: No valid session ID provided"
}

/// The specification says 404, but servers written after the TypeScript SDK's examples say 400.
/// A tool's own error must not pass for either, since the call would be sent again.
fn blames_the_session(status: u16, code: Option<i64>, text: &str) -> bool {
    let text = text.to_lowercase();
    match (status, code) {
        (404, _) => code != Some(INVALID_PARAMS),
        (400, None | Some(SERVER_ERROR | INVALID_REQUEST)) => {
            text.contains("session") || text.contains("not initialized")
        }
        _ => false,
    }
}
