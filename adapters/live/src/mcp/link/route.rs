//! What both HTTP transports share: addressing a session, and reading a refusal.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use smol::Task;
use smol::channel::Receiver;
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::HttpEndpoint;

use super::Ask;
use crate::clock::within;
use crate::http::{self, Address, Request, Response};
use crate::mcp::error::{
    Error, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError, SERVER_ERROR,
};
use crate::mcp::lock;
use crate::mcp::rpc::{self, Message};
use crate::mcp::switchboard::{Outgoing, Switchboard};
use crate::oauth::{Authorizer, Logins};

/// How long each part of saying goodbye may take.
pub(super) const FAREWELL: Duration = Duration::from_millis(400);
/// The status is the answer; its body only explains it, and is not waited for long.
const ERROR_BODY_TIME: Duration = Duration::from_secs(5);
const ERROR_BODY_BYTES: usize = 1 << 20;
const NOTES_AT_ONCE: usize = 32;
const NOTE_TIME: Duration = Duration::from_secs(30);

/// A server's URL and credentials, which outlive its connections.
pub(in crate::mcp) struct Site {
    pub(in crate::mcp) address: Address,
    headers: Vec<(String, String)>,
    authorizer: Authorizer,
}

impl Site {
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
pub(super) struct Session {
    pub(super) address: Address,
    pub(super) id: Option<String>,
    /// Set once a handshake has agreed on one.
    pub(super) revision: Option<&'static str>,
}

pub(super) struct Route {
    pub(super) board: Arc<Switchboard>,
    pub(super) session: Mutex<Session>,
    site: Arc<Site>,
    outgoing: Receiver<Outgoing>,
    courier: Mutex<Option<Task<()>>>,
}

impl Route {
    pub(super) fn new(
        site: &Arc<Site>,
        board: Arc<Switchboard>,
        outgoing: Receiver<Outgoing>,
    ) -> Arc<Self> {
        let session = Session {
            address: site.address.clone(),
            id: None,
            revision: None,
        };
        Arc::new(Self {
            board,
            session: Mutex::new(session),
            site: site.clone(),
            outgoing,
            courier: Mutex::default(),
        })
    }

    /// A request with the configured headers and the session's.
    pub(super) fn request(&self, start: impl FnOnce(&Address) -> Request) -> Request {
        let session = lock(&self.session);
        let mut request = start(&session.address);
        for (name, value) in &self.site.headers {
            request = request.credential(name, value);
        }
        if let Some(id) = &session.id {
            request = request.credential("Mcp-Session-Id", id);
        }
        if let Some(revision) = session.revision {
            request = request.header("MCP-Protocol-Version", revision);
        }
        request
    }

    /// Sends `request`. Only a 2xx status is a response.
    pub(super) async fn send(&self, request: Request) -> Result<Response, Error> {
        let hide = |token: &str| self.board.peer.keep_secret(token);
        let response = Box::pin(self.site.authorizer.send(request, hide)).await?;
        if response.is_success() {
            Ok(response)
        } else {
            Err(self.refusal(response).await)
        }
    }

    pub(super) async fn post(&self, ask: &Ask<'_>, text: String) -> Result<Response, Error> {
        let mut request = self
            .request(|address| Request::post(address, text.into_bytes()))
            .header("Content-Type", "application/json")
            .header("Accept", "application/json, text/event-stream");
        for (name, value) in &ask.headers {
            request = request.header(name, value);
        }
        if let Some(progress) = ask.departure {
            request = request.progress(progress);
        }
        self.send(request).await
    }

    /// Posts a notification or a response.
    async fn note(&self, text: String) -> Result<(), Error> {
        self.post(&Ask::default(), text).await.map(Response::finish)
    }

    /// Ends the handshake, and from then on posts what the switchboard queues.
    pub(super) async fn initialized(self: &Arc<Self>, revision: &'static str) -> Result<(), Error> {
        lock(&self.session).revision = Some(revision);
        // The task is kept in the route, so it must not keep the route.
        let route = Arc::downgrade(self);
        let deliver = move |Outgoing { text, .. }| {
            let route = route.upgrade();
            async move {
                if let Some(route) = route {
                    within(NOTE_TIME, route.note(text)).await;
                }
            }
        };
        let outgoing = self.outgoing.clone();
        let courier = smol::spawn(outgoing.for_each_concurrent(NOTES_AT_ONCE, deliver));
        *lock(&self.courier) = Some(courier);
        match self.note(rpc::initialized()).await {
            // A server that has no use for the notification may say so, and still take calls.
            Err(error) if matches!(error.cause(), Cause::Rpc(_) | Cause::Http(400..=405)) => Ok(()),
            other => other,
        }
    }

    /// Waits a moment for the last of the closed outbox to be posted.
    pub(super) async fn flush(&self) {
        let courier = lock(&self.courier).take();
        if let Some(courier) = courier {
            within(FAREWELL, courier).await;
        }
    }

    /// Says that the server has forgotten the session, and so refused the request.
    pub(super) fn expired(&self, detail: &str) -> Error {
        self.board.retire();
        Error::new(Cause::NotSent, format!("the session has expired: {detail}"))
    }

    async fn refusal(&self, mut response: Response) -> Error {
        let body = within(ERROR_BODY_TIME, response.bytes(ERROR_BODY_BYTES)).await;
        let body = body.and_then(Result::ok).unwrap_or_default();
        let (error, has_our_id) = rpc_reply(&body);
        let words = match &error {
            Some(error) => error.describe(),
            None => self.body_in_words(&response, &body),
        };
        let mut message = format!("{} answered {}", response.address(), response.status_line());
        if !message.ends_with(&words) {
            message = format!("{message}: {words}");
        }

        let status = response.status();
        let code = error.as_ref().map(|error| error.code);
        let is_answer = has_our_id && !error.as_ref().is_some_and(|e| is_stock_expiry(status, e));
        let forgotten = !is_answer
            && lock(&self.session).id.is_some()
            && blames_the_session(status, code, &words);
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
    pub(super) fn body_in_words(&self, response: &Response, body: &[u8]) -> String {
        if response.media_type().as_deref() == Some("text/html") {
            return "a web page".to_owned();
        }
        let start = self.board.peer.excerpt(&String::from_utf8_lossy(body), 300);
        start.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// The JSON-RPC error in a body, whatever its id, and whether the body answers our request by its
/// id. What turns a request away unread sends a null, a zero or a word there.
fn rpc_reply(body: &[u8]) -> (Option<RpcError>, bool) {
    let last = rpc::parse(body).ok().and_then(|mut all| all.pop());
    let Some(Message::Response { id, outcome }) = last else {
        return (None, false);
    };
    let error = match outcome {
        Err(Error::Rpc(error)) => Some(*error),
        _ => None,
    };
    (error, rpc::own_id(&id).is_some_and(|id| id > 0))
}

/// The words of the TypeScript SDK's examples for an unknown session. Servers written after
/// server-everything add the request's id to them if they have parsed the body.
fn is_stock_expiry(status: u16, error: &RpcError) -> bool {
    (status, error.code) == (400, SERVER_ERROR)
        && error.message == "Bad Request: No valid session ID provided"
}

/// The specification says 404, but servers written after the TypeScript SDK's examples say 400.
/// A tool's own error must not pass for either, since the call would be sent again.
fn blames_the_session(status: u16, code: Option<i64>, words: &str) -> bool {
    let words = words.to_lowercase();
    match (status, code) {
        (404, _) => code != Some(INVALID_PARAMS),
        (400, None | Some(SERVER_ERROR | INVALID_REQUEST)) => {
            words.contains("session") || words.contains("not initialized")
        }
        _ => false,
    }
}
