//! Open connections, and the idle ones that wait for their next request.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::{AsyncRead, AsyncWrite};
use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::{TrySendError, http1};
use smol_hyper::rt::FuturesIo;

/// As many as a run has requests in flight.
const MAX_IDLE: usize = 128;
/// Node and uvicorn close after 5 s. A call that crosses the close would be left in doubt.
const MAX_IDLE_TIME: Duration = Duration::from_secs(4);
/// Large enough to make system calls rare, small enough to stay in the processor's cache.
pub(super) const READ_BUFFER: usize = 256 << 10;

pub(super) type Outgoing = hyper::Request<Full<Bytes>>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

type Driver = http1::Connection<FuturesIo<Box<dyn Stream>>, Full<Bytes>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Does the reading and writing when polled. `None` once the connection has closed.
    driver: Option<Box<Driver>>,
}

impl Connection {
    pub(super) async fn over(stream: Box<dyn Stream>) -> hyper::Result<Self> {
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(READ_BUFFER)
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(FuturesIo::new(stream))
            .await?;
        let driver = Some(Box::new(driver));
        Ok(Self { sender, driver })
    }

    /// The error holds the request if none of it was written.
    pub(super) async fn send(
        &mut self,
        request: Outgoing,
    ) -> Result<hyper::Response<Incoming>, Box<TrySendError<Outgoing>>> {
        let mut response = pin!(self.sender.try_send_request(request));
        poll_fn(|context| {
            self.drive(context);
            response.as_mut().poll(context).map_err(Box::new)
        })
        .await
    }

    pub(super) fn poll_chunk(
        &mut self,
        body: &mut Incoming,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Bytes>>> {
        let mut frame = Pin::new(&mut *body).poll_frame(context);
        if frame.is_pending() {
            self.drive(context);
            frame = Pin::new(body).poll_frame(context);
        }
        frame.map_ok(|frame| frame.into_data().unwrap_or_default())
    }

    /// Errors reach the response or its body, so the driver's own result adds nothing.
    fn drive(&mut self, context: &mut Context<'_>) {
        if let Some(driver) = &mut self.driver
            && Pin::new(driver).poll(context).is_ready()
        {
            self.driver = None;
        }
    }
}

struct Idle {
    origin: String,
    since: Instant,
    connection: Connection,
    /// What is unread of the last response, usually just its end.
    rest: Incoming,
}

impl Idle {
    /// Reads what has arrived meanwhile, which also shows whether the server has hung up.
    fn revive(mut self) -> Option<Connection> {
        const MAX_UNREAD_CHUNKS: usize = 8;
        let context = &mut Context::from_waker(Waker::noop());
        for _ in 0..MAX_UNREAD_CHUNKS {
            match self.connection.poll_chunk(&mut self.rest, context) {
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(None) => {
                    self.connection.drive(context);
                    return self.connection.sender.is_ready().then_some(self.connection);
                }
                Poll::Ready(Some(Err(_))) | Poll::Pending => break,
            }
        }
        None
    }
}

/// Idle connections, oldest first. They expire when the pool is next used, so it needs no timer.
#[derive(Default)]
pub(super) struct Pool(Mutex<VecDeque<Idle>>);

impl Pool {
    pub(super) fn take(&self, origin: &str) -> Option<Connection> {
        std::iter::from_fn(|| self.newest(origin)).find_map(Idle::revive)
    }

    pub(super) fn put(&self, origin: String, connection: Connection, rest: Incoming) {
        if connection.driver.is_none() {
            return;
        }
        let mut idle = self.fresh();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back(Idle {
            origin,
            since: Instant::now(),
            connection,
            rest,
        });
    }

    fn newest(&self, origin: &str) -> Option<Idle> {
        let mut idle = self.fresh();
        let position = idle.iter().rposition(|idle| idle.origin == origin)?;
        idle.remove(position)
    }

    fn fresh(&self) -> MutexGuard<'_, VecDeque<Idle>> {
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_stale = |idle: &mut Idle| idle.since.elapsed() > MAX_IDLE_TIME;
        while idle.pop_front_if(is_stale).is_some() {}
        idle
    }
}
