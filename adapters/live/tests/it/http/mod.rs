//! What the HTTP client does for every request, as tool calls and downloads see it.

mod compression;
mod cookies;
mod keep_alive;

use serde_json::{Value, json};
use stepgraph_engine::{Fault, Reply, Request};
use stepgraph_live::LiveTransport;
use stepgraph_schema::Server;

use crate::loopback::{Loopback, ReceivedRequest};
use crate::mcp::rig::Client;

const JSON: (&str, &str) = ("Content-Type", "application/json");

/// A client that sends tool calls to `server` with no handshake.
fn client_of(server: &Loopback) -> Client {
    let mut server = Server::http(server.url("/mcp"));
    server.protocol = Some("none".into());
    Client::with(LiveTransport::new().server("s", server))
}

fn submit() -> Request {
    Request::call("s", "submit", json!({}))
}

/// The JSON-RPC response to `call`.
fn response_to(call: &ReceivedRequest) -> String {
    let call: Value = serde_json::from_slice(&call.body).unwrap();
    json!({"jsonrpc": "2.0", "id": call["id"], "result": {"content": []}}).to_string()
}

fn success() -> Result<Reply, Fault> {
    Ok(Reply::result(json!({"content": []})))
}
