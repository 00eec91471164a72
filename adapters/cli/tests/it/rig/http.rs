//! An MCP and file server on loopback, whose answers a test scripts.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::wait_until;

/// One request.
#[derive(Clone, Debug)]
pub(crate) struct ReceivedRequest {
    /// The tool of a call, the method of any other MCP request, or `GET`.
    pub(crate) name: String,
    /// How many requests of that name came before.
    pub(crate) earlier: usize,
    pub(crate) path: String,
    /// By their names in lower case.
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: Value,
    /// The body as it came.
    pub(crate) text: String,
    /// The fields of the query, and of a body that is a form.
    pub(crate) form: BTreeMap<String, String>,
}

impl ReceivedRequest {
    pub(crate) fn args(&self) -> &Value {
        &self.body["params"]["arguments"]
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// The URL of `path` on this server.
    pub(crate) fn link(&self, path: &str) -> String {
        format!("http://{}{path}", self.headers["host"])
    }
}

pub(crate) enum Answer {
    /// The `result` of an MCP request.
    Result(Value),
    /// These bytes, on a connection that stays open. Too few of them make a stall.
    Bytes(Vec<u8>),
    /// These bytes, and then the connection closes.
    Cut(Vec<u8>),
}

impl Answer {
    pub(crate) const HANG: Self = Self::Bytes(Vec::new());
    pub(crate) const DROP: Self = Self::Cut(Vec::new());

    /// A tool's result, as JSON in a text block.
    pub(crate) fn content(content: Value) -> Self {
        Self::Result(json!({"content": [{"type": "text", "text": content.to_string()}]}))
    }

    pub(crate) fn http(status: u16, headers: &[&str], body: &str) -> Self {
        Self::Bytes(Self::response(status, headers, body.len(), body))
    }

    /// A response that declares `length` bytes, whatever `body` has.
    pub(crate) fn response(status: u16, headers: &[&str], length: usize, body: &str) -> Vec<u8> {
        let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
        format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\n\r\n{body}").into()
    }
}

type Script = dyn Fn(&ReceivedRequest) -> Answer + Send + Sync;
type Gate = dyn Fn(&ReceivedRequest) -> Option<Answer> + Send + Sync;

struct Shared {
    gate: Box<Gate>,
    script: Box<Script>,
    tools: Value,
    seen: Mutex<BTreeMap<String, Vec<ReceivedRequest>>>,
}

pub(crate) struct HttpServer {
    pub(crate) url: String,
    shared: Arc<Shared>,
}

impl HttpServer {
    /// `script` answers tool calls and GETs.
    pub(crate) fn start(
        script: impl Fn(&ReceivedRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::listing(json!([]), script)
    }

    /// A server that lists `tools`.
    pub(crate) fn listing(
        tools: Value,
        script: impl Fn(&ReceivedRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::gated(|_| None, tools, script)
    }

    /// `gate` sees every request first, and may answer it.
    pub(crate) fn gated(
        gate: impl Fn(&ReceivedRequest) -> Option<Answer> + Send + Sync + 'static,
        tools: Value,
        script: impl Fn(&ReceivedRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            gate: Box::new(gate),
            script: Box::new(script),
            tools,
            seen: Mutex::default(),
        });
        let state = Arc::clone(&shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                thread::spawn(move || state.serve(&stream));
            }
        });
        Self { url, shared }
    }

    pub(crate) fn seen(&self, name: &str) -> Vec<ReceivedRequest> {
        let seen = self.shared.seen.lock().unwrap();
        seen.get(name).cloned().unwrap_or_default()
    }

    pub(crate) fn count(&self, name: &str) -> usize {
        self.shared
            .seen
            .lock()
            .unwrap()
            .get(name)
            .map_or(0, Vec::len)
    }

    pub(crate) fn is_untouched(&self) -> bool {
        self.shared.seen.lock().unwrap().is_empty()
    }

    #[track_caller]
    pub(crate) fn await_count(&self, name: &str, count: usize) {
        wait_until(name, || self.count(name) >= count);
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        loop {
            let mut request = read_request(&mut reader)?;
            let mut seen = self.seen.lock().unwrap();
            let same_name = seen.entry(request.name.clone()).or_default();
            request.earlier = same_name.len();
            same_name.push(request.clone());
            drop(seen);
            match (self.gate)(&request).unwrap_or_else(|| self.answer(&request)) {
                Answer::Result(result) => {
                    let id = &request.body["id"];
                    let body = json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string();
                    let kind = ["Content-Type: application/json"];
                    stream.write_all(&Answer::response(200, &kind, body.len(), &body))?;
                }
                Answer::Bytes(bytes) => stream.write_all(&bytes)?,
                Answer::Cut(bytes) => return stream.write_all(&bytes),
            }
        }
    }

    fn answer(&self, request: &ReceivedRequest) -> Answer {
        match request.name.as_str() {
            "server/discover" => Answer::Result(
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            ),
            "tools/list" => Answer::Result(json!({"tools": self.tools})),
            _ => (self.script)(request),
        }
    }
}

fn read_request(reader: &mut impl BufRead) -> io::Result<ReceivedRequest> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut slots = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut slots);
    request.parse(&head).unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let headers: BTreeMap<_, _> = (request.headers.iter())
        .map(|header| (header.name.to_lowercase(), text(header.value)))
        .collect();
    let length = headers.get("content-length");
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    Read::read_exact(reader, &mut body)?;
    let (_, query) = request.path.unwrap().split_once('?').unwrap_or_default();
    let fields = [query.as_bytes(), &body].map(url::form_urlencoded::parse);
    let form = fields
        .into_iter()
        .flat_map(|pairs| pairs.into_owned())
        .collect();
    let text = String::from_utf8_lossy(&body).into_owned();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let name = (body["params"]["name"].as_str())
        .or(body["method"].as_str())
        .or(request.method);
    Ok(ReceivedRequest {
        name: name.unwrap().to_owned(),
        earlier: 0,
        path: request.path.unwrap().to_owned(),
        headers,
        body,
        text,
        form,
    })
}
