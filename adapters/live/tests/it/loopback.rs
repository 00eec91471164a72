//! An HTTP/1.1 server that writes whatever bytes a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// A request as it arrived.
#[derive(Clone, Debug)]
pub(crate) struct ReceivedRequest {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl ReceivedRequest {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let header = headers.find(|(own, _)| own.eq_ignore_ascii_case(name))?;
        Some(&header.1)
    }

    fn read(reader: &mut impl BufRead) -> Option<Self> {
        let lines = reader.lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let mut start = head.first()?.split(' ');
        let headers = head[1..].iter().filter_map(|line| line.split_once(':'));
        let mut seen = Self {
            method: start.next()?.into(),
            target: start.next()?.into(),
            headers: headers.map(|(n, v)| (n.into(), v.trim().into())).collect(),
            body: Vec::new(),
        };
        let length = seen.header("content-length").unwrap_or("0").parse().ok()?;
        reader.take(length).read_to_end(&mut seen.body).ok()?;
        Some(seen)
    }
}

/// The server's end of a connection.
pub(crate) struct Wire {
    socket: TcpStream,
    streaming: bool,
}

impl Wire {
    /// False once the client has gone.
    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.socket.write_all(bytes.as_ref()).is_ok()
    }

    /// A whole response, after which the connection stays open.
    pub(crate) fn reply(&mut self, status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) {
        let length = body.as_ref().len().to_string();
        let head = head(status, &[headers, &[("Content-Length", &length)]].concat());
        self.write([head.as_bytes(), body.as_ref()].concat());
    }

    /// Just the head of a response. The connection closes when the handler returns.
    pub(crate) fn stream(&mut self, status: u16, headers: &[(&str, &str)]) {
        self.streaming = true;
        self.write(head(
            status,
            &[headers, &[("Connection", "close")]].concat(),
        ));
    }

    /// Tells one connection from another.
    pub(crate) fn client_port(&self) -> u16 {
        self.socket.peer_addr().unwrap().port()
    }

    pub(crate) fn hang_up(&mut self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }

    pub(crate) fn wait_for_hang_up(&mut self) {
        io::copy(&mut self.socket, &mut io::sink()).ok();
    }
}

fn head(status: u16, headers: &[(&str, &str)]) -> String {
    let lines: Vec<_> = headers
        .iter()
        .map(|(n, v)| format!("{n}: {v}\r\n"))
        .collect();
    format!("HTTP/1.1 {status} Status\r\n{}\r\n", lines.concat())
}

/// Serves each connection on a thread of its own, for as long as the tests run.
pub(crate) struct Loopback {
    address: SocketAddr,
    seen: Arc<Mutex<Vec<ReceivedRequest>>>,
}

impl Loopback {
    pub(crate) fn start(
        handler: impl Fn(&ReceivedRequest, &mut Wire) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            seen: Arc::default(),
        };
        let log = server.seen.clone();
        let serve = Arc::new(move |socket: TcpStream| {
            socket.set_nodelay(true).ok();
            let mut reader = BufReader::new(socket.try_clone().unwrap());
            let streaming = false;
            let mut wire = Wire { socket, streaming };
            while !wire.streaming
                && let Some(seen) = ReceivedRequest::read(&mut reader)
            {
                log.lock().unwrap().push(seen.clone());
                handler(&seen, &mut wire);
            }
        });
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let serve = serve.clone();
                thread::spawn(move || serve(socket));
            }
        });
        server
    }

    pub(crate) fn url(&self, target: &str) -> String {
        format!("http://{}{target}", self.address)
    }

    /// The requests so far, in order.
    pub(crate) fn seen(&self) -> Vec<ReceivedRequest> {
        self.seen.lock().unwrap().clone()
    }
}
