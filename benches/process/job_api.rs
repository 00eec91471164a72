//! A REST API with jobs of a fixed duration, behind a token bucket.

use std::io::{self, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use crate::server::{read_head, respond};

/// A bucket that holds one second's requests, and is full at the first request.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) rate: f64,
    /// In seconds from the first request.
    pub(crate) halves_after: f64,
    pub(crate) sends_retry_after: bool,
}

impl Limit {
    /// The least time in which the bucket lets `requests` through.
    pub(crate) fn seconds_for(self, requests: usize) -> f64 {
        let at_full_rate = requests as f64 / self.rate - 1.0;
        at_full_rate + (at_full_rate - self.halves_after).max(0.0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub(crate) jobs: usize,
    pub(crate) requests: usize,
    refused: usize,
}

impl Counts {
    pub(crate) fn refused_percent(self) -> f64 {
        100.0 * self.refused as f64 / self.requests as f64
    }
}

#[derive(Default)]
struct State {
    submitted: Vec<Instant>,
    requests: usize,
    refused: usize,
    /// The first request, the latest one, and the tokens that it left.
    bucket: Option<(Instant, Instant, f64)>,
}

pub(crate) struct JobApi {
    pub(crate) url: String,
    pub(crate) job_seconds: f64,
    limit: Option<Limit>,
    state: Mutex<State>,
}

impl JobApi {
    pub(crate) fn start(job_seconds: f64, limit: Option<Limit>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The standard backlog of 128 would drop some of a thousand connections for a second.
        rustix::net::listen(&listener, 4096).unwrap();
        let api = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            job_seconds,
            limit,
            state: Mutex::default(),
        });
        let shared = api.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let api = shared.clone();
                thread::spawn(move || api.serve(socket));
            }
        });
        api
    }

    pub(crate) fn counts(&self) -> Counts {
        let state = self.state.lock().unwrap();
        Counts {
            jobs: state.submitted.len(),
            requests: state.requests,
            refused: state.refused,
        }
    }

    fn serve(&self, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut reader = BufReader::new(socket);
        while let Some((_, path, length)) = read_head(&mut reader)? {
            reader.read_exact(&mut vec![0; length])?;
            let (status, body) = self.answer(&path);
            respond(reader.get_mut(), status, &body)?;
        }
        Ok(())
    }

    fn answer(&self, path: &str) -> (&'static str, String) {
        let (mut state, now) = (self.state.lock().unwrap(), Instant::now());
        state.requests += 1;
        if let Some(limit) = self.limit.filter(|limit| !state.take_token(*limit, now)) {
            state.refused += 1;
            return match limit.sends_retry_after {
                true => ("429 Too Many Requests\r\nRetry-After: 1", String::new()),
                false => ("429 Too Many Requests", String::new()),
            };
        }
        let Some(id) = path.strip_prefix("/jobs/") else {
            state.submitted.push(now);
            return (
                "200 OK",
                format!(r#"{{"id":"{}"}}"#, state.submitted.len() - 1),
            );
        };
        let age = now - state.submitted[id.parse::<usize>().unwrap()];
        let status = if age.as_secs_f64() >= self.job_seconds {
            "done"
        } else {
            "running"
        };
        (
            "200 OK",
            format!(r#"{{"status":"{status}","requests":{}}}"#, state.requests),
        )
    }
}

impl State {
    fn take_token(&mut self, limit: Limit, now: Instant) -> bool {
        let (first, latest, tokens) = self.bucket.get_or_insert((now, now, limit.rate));
        let is_halved = (now - *first).as_secs_f64() > limit.halves_after;
        let rate = limit.rate / if is_halved { 2.0 } else { 1.0 };
        *tokens = rate.min(*tokens + (now - *latest).as_secs_f64() * rate);
        *latest = now;
        let has_token = *tokens >= 1.0;
        *tokens -= f64::from(u8::from(has_token));
        has_token
    }
}
