//! HTTP calls, from an envelope's step to a server on loopback.

mod checksums;
mod credentials;
mod helper;
mod redirects;
mod replies;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Effect, Event, Fault, Machine, Plan, Reply, Request};
use stepgraph_live::LiveTransport;
use stepgraph_schema::Envelope;
use tempfile::TempDir;

use crate::loopback::Loopback;
use crate::mcp::rig::Client;

const TOKEN: &str = "t0ken-of-the-api";
const KEY: &str = "k3y/of+the-api";

/// A transport that knows one API, and whose files are in an empty folder.
struct Api {
    declaration: Value,
    client: Client,
    folder: TempDir,
}

impl Api {
    /// An API under `/v1` of `server`, with [`TOKEN`] in a header and [`KEY`] in the query.
    fn at(server: &Loopback) -> Self {
        Self::with(server, json!({}))
    }

    /// The same, with `fields` in its declaration.
    fn with(server: &Loopback, fields: Value) -> Self {
        let declaration = json!({
            "url": server.url("/v1"),
            "headers": {"Authorization": format!("Bearer {TOKEN}")},
            "query": {"key": KEY},
        });
        let declaration = merged(declaration, &fields);
        let server = envelope(&declaration, &json!({"url": "/"})).server("api", &());
        let folder = TempDir::new().unwrap();
        let transport = LiveTransport::new().server("api", server.unwrap());
        Self {
            declaration,
            client: Client::with(transport.base_dir(folder.path())),
            folder,
        }
    }

    /// The request that the machine makes for `step`.
    fn request(&self, step: &Value) -> Request {
        let envelope = envelope(&self.declaration, step);
        let invocation = envelope.invoke(["go", "--output", "out"], &()).unwrap();
        let plan = Plan::compile(&invocation.command);
        let mut machine = Machine::new(&plan, invocation.inputs, 1).unwrap();
        machine.handle(Duration::ZERO, Event::Tick);
        let request =
            std::iter::from_fn(|| machine.poll_effect()).find_map(|effect| match effect {
                Effect::Send(_, request) => Some(request),
                _ => None,
            });
        request.unwrap()
    }

    fn send(&self, step: Value) -> Result<Reply, Fault> {
        self.client.send(self.request(&step))
    }

    /// The response to `step`: `status`, `url`, `headers`, `body` and `redirected`.
    #[track_caller]
    fn response(&self, step: Value) -> Value {
        match self.send(step) {
            Ok(Reply::Result(result)) => Arc::unwrap_or_clone(result),
            other => panic!("{other:?}"),
        }
    }
}

fn envelope(api: &Value, step: &Value) -> Envelope {
    let command = json!({"flags": {"output": {}}, "pipeline": [step]});
    let source = json!({"apis": {"api": api}, "toolOverrides": {"go": command}});
    Envelope::parse("e.json", source.to_string().as_bytes()).unwrap()
}

fn merged(mut object: Value, fields: &Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        object[name] = value.clone();
    }
    object
}

fn submit() -> Value {
    json!({"method": "POST", "url": "/jobs", "json": {"n": 1}})
}

fn download(url: &str, fields: Value) -> Value {
    merged(
        json!({"type": "download", "url": url, "outputFlag": "output"}),
        &fields,
    )
}

fn accepting() -> Loopback {
    Loopback::start(|_, wire| wire.reply(200, &[], "{}"))
}

/// Each request so far as its method and path.
fn requests(server: &Loopback) -> Vec<String> {
    let seen = server.seen().into_iter();
    seen.map(|seen| format!("{} {}", seen.method, seen.target.split('?').next().unwrap()))
        .collect()
}
