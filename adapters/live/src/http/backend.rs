//! surf's `HttpClient`, on hyper.
//!
//! The bundled back ends panic on unusual statuses and headers, accept cut bodies, or send a POST
//! again on their own.

use std::fmt;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use futures_util::{AsyncBufRead, AsyncRead};
use hyper::Method;
use hyper::body::{Body, Buf, Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, PROXY_AUTHORIZATION};
use percent_encoding::{AsciiSet, percent_encode};
use stepgraph_engine::{Cause, Fault, Progress, Update};
use surf::{StatusCode, http};

use super::body::OutgoingBody;
use super::connect::Connector;
use super::connection::{Connection, HyperRequest};
use super::pool::Pool;
use super::{Address, root_cause};

/// A shorter body has been handed to the system by the time that a server can answer.
const MAX_BUFFERED_BODY: u64 = 4 << 10;

/// Whether a request does no harm if it runs twice.
pub(super) struct Repeatable(pub(super) bool);

/// The status as it was sent. surf knows only the registered ones.
pub(super) struct ExactStatus(pub(super) u16);

/// Whether a response's connection goes back to the pool when the response is dropped.
#[derive(Clone, Default)]
pub(super) struct ReuseFlag(Arc<AtomicBool>);

impl ReuseFlag {
    pub(super) fn allow(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Backend {
    connector: Connector,
    pool: Arc<Pool>,
}

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Backend").finish_non_exhaustive()
    }
}

#[surf::utils::async_trait]
impl surf::HttpClient for Backend {
    async fn send(&self, request: http::Request) -> surf::Result<http::Response> {
        Ok(self.exchange(request).await?)
    }
}

impl Backend {
    async fn exchange(&self, mut request: http::Request) -> Result<http::Response, Fault> {
        let address = match request.ext_mut().remove() {
            Some(address) => address,
            None => Address::parse(request.url().as_str())?,
        };
        let progress = request.ext_mut().remove::<Progress>();
        let is_repeatable = matches!(request.ext().get(), Some(Repeatable(true)));
        let proxy = self.connector.proxy(&address)?;
        let outgoing = hyper_request(request, &address, proxy);
        let outgoing = outgoing.map_err(|error| {
            let message = format!("no request to {address} can be made: {error}");
            Fault::new(Cause::Unusable, message)
        })?;
        let sending = outgoing.body().state.clone();
        let is_large = outgoing.body().size_hint().lower() > MAX_BUFFERED_BODY;
        let origin = address.origin();
        let mut connection = match self.pool.take(&origin, is_repeatable) {
            Some(connection) => connection,
            None => {
                let report = |update| progress.as_ref().map(|progress| progress.report(update));
                report(Update::Connecting);
                let connection = self.connector.connect(&address, proxy).await?;
                report(Update::Sending);
                connection
            }
        };
        let response = connection.send(outgoing).await.map_err(|failure| {
            let cause = match failure.message() {
                Some(_) => Cause::NotSent,
                None if failure.error().is_parse() => Cause::Protocol,
                None => Cause::Lost,
            };
            let detail = root_cause(failure.error());
            Fault::new(cause, format!("no HTTP reply from {address}: {detail}"))
        })?;
        let (head, body) = response.into_parts();
        // A server may answer before it has read the request. Only a success wants the rest.
        if !head.status.is_success() {
            sending.stop();
        }
        let reader = BodyReader {
            is_sending: head.status.is_success() && is_large,
            open: Some((connection, body)),
            chunk: Bytes::new(),
            origin,
            pool: Arc::clone(&self.pool),
            reuse: ReuseFlag::default(),
        };
        let mut response = surf_response(&head, reader);
        response.ext_mut().insert(sending);
        Ok(response)
    }
}

fn hyper_request(
    mut request: http::Request,
    address: &Address,
    proxy: Option<&Address>,
) -> surf::Result<HyperRequest> {
    let method: Method = request.ext_mut().remove().unwrap_or_default();
    let body = request.ext_mut().remove();
    let body = body.map_or_else(OutgoingBody::empty, OutgoingBody::new);
    let mut builder = hyper::Request::builder().method(&method);
    // hyper leaves it out, and some servers then answer 411.
    if body.is_end_stream() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
        builder = builder.header(CONTENT_LENGTH, 0);
    }
    // An https request goes through a tunnel, where it looks like a direct one.
    match proxy {
        Some(proxy) if !address.is_https() => {
            builder = builder.uri(address.origin() + address.target());
            if let Some(credentials) = proxy.basic_auth() {
                builder = builder.header(PROXY_AUTHORIZATION, credentials);
            }
        }
        _ => builder = builder.uri(address.target()),
    }
    for (name, values) in &request {
        builder = builder.header(name.as_str(), values.as_str());
    }
    Ok(builder.body(body)?)
}

fn surf_response(head: &hyper::http::response::Parts, reader: BodyReader) -> http::Response {
    let status = head.status.as_u16();
    let known = StatusCode::try_from(status).or_else(|_| StatusCode::try_from(status / 100 * 100));
    let mut response = http::Response::new(known.unwrap_or(StatusCode::InternalServerError));
    response.ext_mut().insert(ExactStatus(status));
    response.ext_mut().insert(reader.reuse.clone());
    // Without a length, hyper alone decides where the body ends.
    response.set_body(http::Body::from_reader(reader, None));
    response.remove_header("content-type");
    for (name, value) in &head.headers {
        let ascii = percent_encode(value.as_bytes(), &AsciiSet::EMPTY).to_string();
        response.append_header(name.as_str(), ascii);
    }
    response
}

/// Reads a body out of hyper's buffers, without copying them.
struct BodyReader {
    /// `None` once the body has ended.
    open: Option<(Connection, Incoming)>,
    /// Whether the request's body may still be on its way when this one ends.
    is_sending: bool,
    chunk: Bytes,
    origin: String,
    pool: Arc<Pool>,
    reuse: ReuseFlag,
}

impl BodyReader {
    fn release(&mut self) {
        if let Some((connection, unread)) = self.open.take() {
            let origin = std::mem::take(&mut self.origin);
            self.pool.put(origin, connection, unread);
        }
    }
}

impl AsyncBufRead for BodyReader {
    fn poll_fill_buf(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        while this.chunk.is_empty()
            && let Some((connection, body)) = &mut this.open
        {
            // hyper reuses its buffer only if nothing else points into it.
            this.chunk = Bytes::new();
            match ready!(connection.poll_chunk(body, context)) {
                Some(chunk) => this.chunk = chunk.map_err(io::Error::other)?,
                None => {
                    if this.is_sending {
                        ready!(connection.poll_sent(context));
                    }
                    this.release();
                }
            }
        }
        Poll::Ready(Ok(&this.chunk))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        let amount = amount.min(self.chunk.len());
        self.chunk.advance(amount);
    }
}

impl AsyncRead for BodyReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut chunk = ready!(self.as_mut().poll_fill_buf(context))?;
        let amount = io::Read::read(&mut chunk, buffer)?;
        self.consume(amount);
        Poll::Ready(Ok(amount))
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        let has_ended = |(_, body): &(_, Incoming)| body.is_end_stream();
        if self.reuse.0.load(Ordering::Relaxed) || self.open.as_ref().is_some_and(has_ended) {
            self.release();
        }
    }
}
