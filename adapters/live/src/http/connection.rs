//! One HTTP/1.1 connection, driven by whoever awaits its response.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::{AsyncRead, AsyncWrite};
use hyper::HeaderMap;
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::{TrySendError, http1};

use super::body::OutgoingBody;
use super::socket::Socket;

/// Large enough to make system calls rare, small enough to stay in the processor's cache.
pub(super) const READ_BUFFER: usize = 256 << 10;

pub(super) type HyperRequest = hyper::Request<OutgoingBody>;
type Driver = http1::Connection<Socket, OutgoingBody>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub(super) struct Connection {
    sender: http1::SendRequest<OutgoingBody>,
    /// Does the reading and writing when polled. `None` once the connection has closed.
    driver: Option<Box<Driver>>,
    /// When the last request was sent.
    pub(super) last_request: Instant,
    /// The `Keep-Alive: timeout=` of the last response.
    pub(super) announced_timeout: Option<Duration>,
}

impl Connection {
    pub(super) async fn new(stream: Box<dyn Stream>) -> hyper::Result<Self> {
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(READ_BUFFER)
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(Socket::new(stream))
            .await?;
        Ok(Self {
            sender,
            driver: Some(Box::new(driver)),
            last_request: Instant::now(),
            announced_timeout: None,
        })
    }

    /// The error holds the request if none of it was written.
    pub(super) async fn send(
        &mut self,
        request: HyperRequest,
    ) -> Result<hyper::Response<Incoming>, Box<TrySendError<HyperRequest>>> {
        self.last_request = Instant::now();
        let mut response = pin!(self.sender.try_send_request(request));
        let response = poll_fn(|context| {
            self.drive(context);
            response.as_mut().poll(context).map_err(Box::new)
        });
        let response = response.await?;
        self.announced_timeout = keep_alive_timeout(response.headers());
        Ok(response)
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

    /// Whether a request could be sent now. It reads the socket, to see if the server has closed it.
    pub(super) fn is_ready(&mut self, context: &mut Context<'_>) -> bool {
        self.drive(context);
        self.sender.is_ready()
    }

    /// Ready once the request has been written whole, or never will be.
    pub(super) fn poll_sent(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self.is_ready(context) || self.is_closed() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.driver.is_none()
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

fn keep_alive_timeout(headers: &HeaderMap) -> Option<Duration> {
    let parameters = headers.get("keep-alive")?.to_str().ok()?.split(',');
    let (_, seconds) = parameters
        .filter_map(|parameter| parameter.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    Duration::try_from_secs_f64(seconds.trim().parse().ok()?).ok()
}
