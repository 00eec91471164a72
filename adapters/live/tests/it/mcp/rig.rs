//! Scripted MCP servers, and a client that records its updates.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use smol::future::FutureExt;
use stepgraph_engine::{Cause, Fault, Progress, Reply, Request, Transport, Update};
use stepgraph_live::LiveTransport;
use stepgraph_schema::Server;

use crate::loopback::{Loopback, ReceivedRequest, Wire};

pub(super) const NAME: &str = "s";
/// Only a test that fails waits this long.
const TEST_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Client {
    pub(crate) transport: LiveTransport,
    updates: Arc<Mutex<Vec<Update>>>,
}

impl Client {
    pub(super) fn of(server: Server) -> Self {
        Self::with(LiveTransport::new().server(NAME, server))
    }

    pub(super) fn at(server: &Loopback) -> Self {
        Self::of(Server::http(server.url("/mcp")))
    }

    pub(crate) fn with(transport: LiveTransport) -> Self {
        let updates = Arc::default();
        Self { transport, updates }
    }

    pub(crate) fn begin(&self, request: Request) -> impl Future<Output = Result<Reply, Fault>> {
        let updates = self.updates.clone();
        let progress = Progress::new(move |update| updates.lock().unwrap().push(update));
        self.transport.send(request, progress)
    }

    pub(crate) fn send(&self, request: Request) -> Result<Reply, Fault> {
        finish(self.begin(request))
    }

    pub(super) fn call(&self, tool: &str) -> Result<Reply, Fault> {
        self.send(call(tool))
    }

    pub(super) fn poll_task(&self, task: &str) -> Result<Reply, Fault> {
        self.send(Request::task(NAME, task))
    }

    /// Begins a call, and drops it once `condition` holds.
    pub(super) fn drop_call_when(&self, tool: &str, condition: impl Fn() -> bool) {
        let call = async { panic!("it ended: {:?}", self.begin(call(tool)).await) };
        finish(call.or(until(condition)));
    }

    pub(super) fn close(&self) {
        finish(self.transport.close());
    }

    /// The updates since the last time.
    pub(crate) fn updates(&self) -> Vec<Update> {
        std::mem::take(&mut self.updates.lock().unwrap())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let warning = |update| match update {
            Update::Warning(text) => Some(text),
            _ => None,
        };
        self.updates().into_iter().filter_map(warning).collect()
    }
}

pub(super) fn call(tool: &str) -> Request {
    Request::call(NAME, tool, json!({}))
}

/// A call that is safe to repeat, as a poll is.
pub(super) fn repeatable_call(tool: &str) -> Request {
    let mut request = call(tool);
    if let Request::Call(call) = &mut request {
        call.repeatable = true;
    }
    request
}

pub(crate) fn finish<T>(work: impl Future<Output = T>) -> T {
    smol::block_on(work.or(async {
        smol::Timer::after(TEST_TIMEOUT).await;
        panic!("it hangs")
    }))
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TEST_TIMEOUT, "it never happens");
        smol::Timer::after(Duration::from_millis(5)).await;
    }
}

#[track_caller]
pub(crate) fn assert_fault(outcome: Result<Reply, Fault>, cause: Cause, text: &str) -> Fault {
    let fault = outcome.unwrap_err();
    assert_eq!(fault.cause, cause, "{fault}");
    assert!(fault.message.contains(text), "{fault}");
    fault
}

/// The result that the servers here give for a call that works.
pub(super) fn done() -> Value {
    json!({"content": [{"type": "text", "text": "done"}]})
}

#[track_caller]
pub(super) fn assert_done(outcome: Result<Reply, Fault>) {
    assert_eq!(outcome, Ok(Reply::result(done())));
}

/// One HTTP request, seen as MCP.
pub(crate) struct Exchange<'a> {
    pub(crate) seen: &'a ReceivedRequest,
    pub(crate) wire: &'a mut Wire,
    pub(super) message: Value,
    /// The JSON-RPC method, `answer` for a response, or the HTTP method if it is not POST.
    pub(crate) method: String,
}

impl Exchange<'_> {
    pub(super) fn params(&self) -> &Value {
        &self.message["params"]
    }

    pub(super) fn response(&self, result: &Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.message["id"], "result": result})
    }

    pub(crate) fn result(&mut self, result: &Value) {
        let body = self.response(result).to_string();
        self.wire.reply(200, &[JSON], body);
    }

    pub(super) fn error(&mut self, status: u16, error: &Value) {
        let body = json!({"jsonrpc": "2.0", "id": null, "error": error});
        self.wire.reply(status, &[JSON], body.to_string());
    }

    pub(super) fn refuse(&mut self, status: u16, code: i64, message: &str) {
        self.error(status, &json!({"code": code, "message": message}));
    }

    /// An error with the request's id, such as a tool can raise or relay.
    pub(super) fn fail(&mut self, status: u16, code: i64, message: &str) {
        let error = json!({"code": code, "message": message});
        let body = json!({"jsonrpc": "2.0", "id": self.message["id"], "error": error});
        self.wire.reply(status, &[JSON], body.to_string());
    }

    pub(super) fn status(&mut self, status: u16) {
        self.wire.reply(status, &[], "");
    }

    /// Begins a stream of events, which ends when the handler does.
    pub(super) fn stream(&mut self) {
        self.wire
            .stream(200, &[("Content-Type", "text/event-stream")]);
    }

    pub(super) fn event(&mut self, message: &Value) {
        self.wire
            .write(format!("event: message\r\ndata: {message}\r\n\r\n"));
    }

    /// Answers as a server of the 2026-07-28 revision.
    pub(crate) fn stateless(&mut self) {
        match self.method.as_str() {
            "server/discover" => self.result(&json!({"supportedVersions": ["2026-07-28"]})),
            "tools/list" => self.result(&json!({"tools": []})),
            "tools/call" => self.result(&done()),
            _ => self.refuse(404, -32601, "Method not found"),
        }
    }

    /// Answers as a server with a handshake and sessions.
    pub(super) fn handshake(&mut self) {
        self.handshake_with(&json!({}));
    }

    pub(super) fn handshake_with(&mut self, capabilities: &Value) {
        match self.method.as_str() {
            "initialize" => {
                let revision = &self.params()["protocolVersion"];
                let result = json!({"protocolVersion": revision, "capabilities": capabilities});
                let body = self.response(&result).to_string();
                self.wire
                    .reply(200, &[JSON, ("Mcp-Session-Id", "s-1")], body);
            }
            _ if self.seen.header("mcp-session-id") != Some("s-1") => {
                self.refuse(400, -32000, "Bad Request: Missing session ID");
            }
            "tools/call" => self.result(&done()),
            "GET" | "DELETE" => self.status(405),
            _ => self.status(202),
        }
    }
}

const JSON: (&str, &str) = ("Content-Type", "application/json");

pub(crate) fn serve(handler: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static) -> Loopback {
    Loopback::start(move |seen, wire| {
        handler(&mut Exchange {
            message: message(seen),
            method: method(seen),
            seen,
            wire,
        });
    })
}

/// A stateless server whose calls go to `handler`.
pub(super) fn serve_calls(handler: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static) -> Loopback {
    serve(move |x| match x.method.as_str() {
        "tools/call" => handler(x),
        _ => x.stateless(),
    })
}

pub(super) fn message(seen: &ReceivedRequest) -> Value {
    serde_json::from_slice(&seen.body).unwrap_or_default()
}

fn method(seen: &ReceivedRequest) -> String {
    match seen.method.as_str() {
        "POST" => message(seen)["method"]
            .as_str()
            .unwrap_or("answer")
            .to_owned(),
        other => other.to_owned(),
    }
}

/// What the server was sent, in order.
pub(super) fn methods(server: &Loopback) -> Vec<String> {
    server.seen().iter().map(method).collect()
}

pub(super) fn received(server: &Loopback, wanted: &str) -> Vec<ReceivedRequest> {
    let mut seen = server.seen();
    seen.retain(|seen| method(seen) == wanted);
    seen
}

/// True the first time only.
#[derive(Default)]
pub(super) struct First(OnceLock<()>);

impl First {
    pub(super) fn time(&self) -> bool {
        self.0.set(()).is_ok()
    }
}
