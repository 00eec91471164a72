//! A quick HTTP/1.1 server on loopback, so that the client's own time shows.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use rustls::crypto::ring;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::tools::Tools;

static BLOCK: [u8; 1 << 20] = [b'x'; 1 << 20];

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) origin: String,
    pub(crate) tools: Tools,
    open: AtomicUsize,
    pub(crate) most_open: AtomicUsize,
}

/// A TLS set-up for 127.0.0.1, and the certificate that clients have to trust, as PEM.
#[allow(deprecated, reason = "ring is what the client under test uses")]
pub(crate) fn self_signed() -> (Arc<ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into());
    (Arc::new(config.unwrap()), made.cert.pem())
}

impl Server {
    pub(crate) fn start(tools: Tools, tls: Option<Arc<ServerConfig>>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let origin = format!(
            "{}://{address}",
            if tls.is_some() { "https" } else { "http" }
        );
        let server = Arc::new(Self {
            address,
            origin,
            tools,
            open: 0.into(),
            most_open: 0.into(),
        });
        let shared = server.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (server, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || server.accept(socket, tls));
            }
        });
        server
    }

    /// The endpoint of the 2026-07-28 revision.
    pub(crate) fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    fn accept(&self, socket: TcpStream, tls: Option<Arc<ServerConfig>>) {
        self.most_open
            .fetch_max(self.open.fetch_add(1, SeqCst) + 1, SeqCst);
        socket.set_nodelay(true).unwrap();
        // Clients hang up whenever they like.
        let _ = match tls {
            Some(config) => self.serve(StreamOwned::new(
                ServerConnection::new(config).unwrap(),
                socket,
            )),
            None => self.serve(socket),
        };
        self.open.fetch_sub(1, SeqCst);
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        while let Some((method, path, length)) = read_head(&mut reader)? {
            if let Some(size) = path.strip_prefix("/upload/") {
                receive_file(&mut reader, length, size.parse().unwrap())?;
                continue;
            }
            let mut body = vec![0; length];
            reader.read_exact(&mut body)?;
            let stream = reader.get_mut();
            match (method.as_str(), path.strip_prefix("/file/")) {
                ("GET", Some("loop")) => respond(stream, "302 Found\r\nLocation: /file/loop", "")?,
                ("GET", Some(size)) => send_file(stream, size.parse().unwrap())?,
                ("POST", _) if path == "/jobs" => respond(stream, "200 OK", r#"{"id":"a"}"#)?,
                ("GET", _) if path == "/jobs/a" => {
                    let job =
                        json!({"status": "done", "url": format!("{}/file/1024", self.origin)});
                    respond(stream, "200 OK", &job.to_string())?;
                }
                ("POST", _) if path == "/rows" => {
                    let rows = crate::memory::page(&serde_json::from_slice(&body)?);
                    respond(stream, "200 OK", &rows)?;
                }
                ("POST", _) => self.post(stream, &path, &serde_json::from_slice(&body)?)?,
                _ => respond(stream, "405 Method Not Allowed", "")?,
            }
            stream.flush()?;
        }
        Ok(())
    }

    fn post(&self, stream: &mut impl Write, path: &str, message: &Value) -> io::Result<()> {
        if message["params"]["name"] == "endless" {
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: ")?;
            // Far past the limit of one reply, which is as endless as the client needs.
            return (0..1024).try_for_each(|_| stream.write_all(&BLOCK));
        }
        let (status, body) = self.tools.answer(&self.origin, path == "/mcp", message);
        respond(stream, status, &body)
    }
}

/// The method, the path and the length of the body.
pub(crate) fn read_head(reader: &mut impl BufRead) -> io::Result<Option<(String, String, usize)>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Ok(None);
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).unwrap();
    let length = request
        .headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let length = length.map_or(0, |header| {
        String::from_utf8_lossy(header.value).parse().unwrap()
    });
    Ok(Some((
        request.method.unwrap().into(),
        request.path.unwrap().into(),
        length,
    )))
}

/// Discards the body, and refuses one that is not of the size that the path names.
fn receive_file(
    reader: &mut BufReader<impl Read + Write>,
    length: usize,
    size: u64,
) -> io::Result<()> {
    let mut body = BufReader::with_capacity(BLOCK.len(), reader.take(length as u64));
    let is_whole = io::copy(&mut body, &mut io::sink())? == size;
    let status = if is_whole {
        "200 OK"
    } else {
        "400 Bad Request"
    };
    respond(reader.get_mut(), status, "{}")?;
    reader.get_mut().flush()
}

pub(crate) fn respond(stream: &mut impl Write, status: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(response.as_bytes())
}

fn send_file(stream: &mut impl Write, size: usize) -> io::Result<()> {
    stream.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n").as_bytes())?;
    (0..size)
        .step_by(BLOCK.len())
        .try_for_each(|sent| stream.write_all(&BLOCK[..BLOCK.len().min(size - sent)]))
}
