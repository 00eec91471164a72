//! The loopback HTTP server that the demo's download links point to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::job::Job;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const HEAD_LIMIT: u64 = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct FileServer {
    address: SocketAddr,
}

impl FileServer {
    /// Listens on a free port until the process ends.
    pub(super) fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || answer(&stream));
            }
        });
        Ok(Self { address })
    }

    pub(super) fn url(&self, job: &Job) -> String {
        let id = job.to_string();
        let [id, name] = [&id, &job.node].map(|text| utf8_percent_encode(text, SEGMENT));
        format!("http://{}/{id}/{name}.csv", self.address)
    }
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(READ_TIMEOUT))?;
    // Closing with headers unread would reset the connection, so all of them are read.
    let head: Vec<String> = BufReader::new(stream.take(HEAD_LIMIT))
        .lines()
        .map_while(|line| line.ok().filter(|line| !line.is_empty()))
        .collect();
    let (status, media_type, body) = match head.first().and_then(|line| requested_job(line)) {
        Some(job) => ("200 OK", "text/csv", sheet(&job)?),
        None => ("404 Not Found", "text/plain", b"no such export\n".to_vec()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {media_type}; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), &body].concat())
}

fn requested_job(request_line: &str) -> Option<Job> {
    let (id, _) = request_line.strip_prefix("GET /")?.split_once('/')?;
    Job::from_id(&percent_decode_str(id).decode_utf8().ok()?)
}

fn sheet(job: &Job) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["sheet", "month", "orders", "revenue"])?;
    for month in 1..=12_u32 {
        let orders = 100 + month * month * 7 % 53;
        writer.serialize((&job.node, month, orders, orders * 25))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}
