//! A response with an error status: what it says, and whether the request may have run.

use std::time::Duration;

use stepgraph_engine::{Cause, Fault};

use super::RpcRequest;
use crate::clock::within;
use crate::http::Response;
use crate::jsonrpc::{
    INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, Message, ResponseError, RpcError,
    SERVER_ERROR,
};
use crate::mcp::context::ServerContext;
use crate::mcp::error::Error;
use crate::mcp::incoming;

/// The body only explains the status, and is not waited for long.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 1 << 20;
const SHOWN_CHARS: usize = 300;

pub(super) struct HttpError {
    pub(super) status: u16,
    /// The address, the status and the server's words.
    pub(super) message: String,
    /// Whether the body is, or if unreadable may be, a JSON-RPC response with the request's id.
    /// A tool that has run can cause that. A server that rejects a request without reading it
    /// sends null, zero or a word as the id.
    pub(super) has_request_id: bool,
    rpc_error: Option<RpcError>,
    mentions_session: bool,
    retry_after: Option<Duration>,
}

impl HttpError {
    pub(super) async fn read(mut response: Response, context: &ServerContext) -> Self {
        let body = within(BODY_TIMEOUT, response.bytes(MAX_BODY_BYTES)).await;
        let body = body.and_then(Result::ok);
        let messages = body.as_ref().and_then(|body| incoming::parse(body).ok());
        // Servers send a tool's own errors under these statuses too.
        let may_hide_id = messages.is_none()
            && matches!(response.status(), 400 | 404)
            && response.media_type().as_deref() == Some("application/json");
        let (id, rpc_error) = match messages.and_then(|mut all| all.pop()) {
            Some(Message::Response { id, outcome }) => match outcome {
                Err(ResponseError::Rpc(error)) => (incoming::own_id(&id), Some(error)),
                _ => (incoming::own_id(&id), None),
            },
            _ => (None, None),
        };
        let text = match &rpc_error {
            Some(error) => error.describe(),
            None => body_text(&response, &body.unwrap_or_default(), context),
        };
        let mut message = format!("{} answered {}", response.address(), response.status_line());
        if !message.ends_with(&text) {
            message = format!("{message}: {text}");
        }
        let text = text.to_lowercase();
        Self {
            status: response.status(),
            message,
            has_request_id: may_hide_id || id.is_some_and(|id| id > 0),
            rpc_error,
            mentions_session: text.contains("session") || text.contains("not initialized"),
            retry_after: response.retry_after(),
        }
    }

    /// Whether a request that was sent in a session may have found it expired. The specification
    /// says 404, but servers written after the TypeScript SDK's examples say 400.
    ///
    /// A 404 that may be a tool's own counts only if the session `has_worked`, so that the same
    /// answer in the next session is final.
    pub(super) fn suggests_expiry(&self, has_worked: bool) -> bool {
        match (self.status, self.code(), self.has_request_id) {
            (_, None, true) => false,
            (404, ..) if self.mentions_session => true,
            (404, _, true) => has_worked,
            (404, code, false) => !matches!(code, Some(METHOD_NOT_FOUND | INVALID_PARAMS)),
            (400, None | Some(SERVER_ERROR | INVALID_REQUEST), _) => self.mentions_session,
            _ => false,
        }
    }

    /// The answer of the TypeScript SDK's examples to an unknown session. Servers written after
    /// server-everything add the request's id to it.
    pub(super) fn is_typescript_sdk_expiry(&self) -> bool {
        let expected = RpcError::new(SERVER_ERROR, "Bad Request: No valid session ID provided");
        self.status == 400 && self.rpc_error == Some(expected)
    }

    /// The error of a JSON-RPC request whose session, if it has one, has not expired.
    pub(super) fn classify(mut self, request: &RpcRequest<'_>, in_session: bool) -> Error {
        let may_pay_twice = self.has_request_id && !request.repeatable;
        match (self.status, &mut self.rpc_error) {
            (400..500, None) if may_pay_twice => Error::new(Cause::Protocol, self.message),
            (402, Some(error)) if may_pay_twice => {
                error.message.insert_str(0, "HTTP 402 Payment Required: ");
                error.clone().into()
            }
            // The machine retries this status for a job that is too new to be found.
            (404, Some(_))
                if request.method == "tools/call" && request.repeatable && !in_session =>
            {
                Error::new(Cause::Http(404), self.message)
            }
            _ => self.into(),
        }
    }

    fn code(&self) -> Option<i64> {
        self.rpc_error.as_ref().map(|error| error.code)
    }
}

impl From<HttpError> for Error {
    fn from(error: HttpError) -> Self {
        let status = error.status;
        let (cause, advice) = match (status, error.rpc_error) {
            (401 | 403, _) => (Cause::Auth, "; check the server's credentials"),
            (402 | 408 | 429, _) => (Cause::Http(status), ""),
            (_, Some(error)) if error.code == METHOD_NOT_FOUND => return error.into(),
            (400..500, Some(error)) => return error.into(),
            (400..500, None) if error.has_request_id && status != 404 => (Cause::Protocol, ""),
            (300..400 | 404 | 405, _) => (Cause::Http(status), "; check the server's URL"),
            _ => (Cause::Http(status), ""),
        };
        let fault = Fault::new(cause, error.message + advice);
        fault.retry_after(error.retry_after).into()
    }
}

/// The start of a body that is not JSON-RPC, masked and on one line.
pub(super) fn body_text(response: &Response, body: &[u8], context: &ServerContext) -> String {
    let mut text = context.mask(&String::from_utf8_lossy(body));
    // Express labels plain text as HTML too.
    if response.media_type().as_deref() == Some("text/html") && text.contains('<') {
        text = format!("a web page: {}", text_between_tags(&text));
    }
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    context.excerpt(text.trim_end_matches(':'), SHOWN_CHARS)
}

/// Enough of HTML for the message in a framework's error page.
fn text_between_tags(html: &str) -> String {
    let is_code = |tag: &str| tag.starts_with("script") || tag.starts_with("style");
    let pieces = html.split('<').filter_map(|piece| piece.split_once('>'));
    let texts = pieces
        .filter(|(tag, _)| !is_code(tag))
        .map(|(_, text)| text);
    texts.collect::<Vec<_>>().join(" ")
}
