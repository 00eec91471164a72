//! An HTTP response, whose body is read on demand.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_compression::futures::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder};
use futures_util::io::BufReader;
use futures_util::{AsyncBufReadExt, AsyncRead, TryStreamExt, stream};
use hyper::StatusCode;
use stepgraph_engine::{Cause, Fault};

use super::backend::{ExactStatus, ReuseFlag};
use super::body::SendState;
use super::{Address, root_cause};

/// A fast server always has more to read, and must not keep timers and signals waiting.
const BYTES_PER_YIELD: usize = 1 << 20;

/// Each layer of compression takes a decoder and its memory.
const MAX_ENCODINGS: usize = 3;

pub(crate) struct Response {
    inner: surf::Response,
    body: surf::Body,
    /// The length of the last chunk, which is consumed when the next is asked for.
    unconsumed: usize,
    bytes_since_yield: usize,
    address: Address,
}

impl Response {
    pub(super) fn new(mut inner: surf::Response, address: Address) -> Self {
        // Taking the body makes surf invent a Content-Type where there is none.
        let has_type = inner.header("content-type").is_some();
        let body = inner.take_body();
        if !has_type {
            inner.remove_header("content-type");
        }
        Self {
            inner,
            body,
            unconsumed: 0,
            bytes_since_yield: 0,
            address,
        }
    }

    /// Undoes the body's `Content-Encoding`. Limits then apply to the decompressed bytes.
    pub(crate) fn decompress(&mut self) {
        if self.content_length() == Some(0) || matches!(self.status(), 204 | 304) {
            return;
        }
        let encodings: Vec<_> = self.headers("content-encoding").collect();
        let encodings = encodings.join(",").to_ascii_lowercase();
        for encoding in encodings.rsplit(',').take(MAX_ENCODINGS) {
            let body = std::mem::replace(&mut self.body, surf::Body::empty());
            self.body = decoder(encoding.trim(), body);
        }
    }

    pub(crate) fn status(&self) -> u16 {
        self.inner.ext().map_or(0, |ExactStatus(status)| *status)
    }

    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status())
    }

    /// Such as `HTTP 404 Not Found`.
    pub(crate) fn status_line(&self) -> String {
        let status = self.status();
        let known = StatusCode::from_u16(status).ok();
        match known.and_then(|code| code.canonical_reason()) {
            Some(reason) => format!("HTTP {status} {reason}"),
            None => format!("HTTP {status}"),
        }
    }

    /// Where the response came from, after redirects.
    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// Names the response after `address`, the form of its own address that may be shown.
    pub(crate) fn shown_at(mut self, address: Address) -> Self {
        self.address = address;
        self
    }

    pub(crate) fn redirect_target(&self, location: &str) -> Result<Address, Fault> {
        self.address.join(location).map_err(|fault| {
            let message = format!("{} redirects to a bad address: {fault}", self.address);
            Fault::new(Cause::Unusable, message)
        })
    }

    /// Whether all of the request's body has been sent. Ask once the response has been read.
    pub(crate) fn took_whole_request(&self) -> bool {
        (self.inner.ext::<Arc<SendState>>()).is_none_or(|state| state.is_complete())
    }

    pub(crate) fn all_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.inner
            .iter()
            .flat_map(|(name, values)| values.iter().map(|value| (name.as_str(), value.as_str())))
    }

    /// The first value of a header. Bytes outside ASCII come percent-encoded.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub(crate) fn headers<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let values = self.inner.header(name).into_iter().flatten();
        values.map(|value| value.as_str())
    }

    /// `Content-Type` in lower case, without parameters.
    pub(crate) fn media_type(&self) -> Option<String> {
        let essence = self.header("content-type")?.split(';').next()?;
        Some(essence.trim().to_ascii_lowercase())
    }

    pub(crate) fn content_length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        if let Ok(seconds) = value.parse() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        // The server's own clock, where it tells it, cancels out any skew.
        let now = self.date("date").unwrap_or_else(SystemTime::now);
        let wait = self.date("retry-after")?.duration_since(now);
        Some(wait.unwrap_or_default())
    }

    pub(crate) fn date(&self, name: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(name)?).ok()
    }

    /// The next piece of the body, or `None` at its end. Dropping the future loses nothing.
    pub(crate) async fn chunk(&mut self) -> Result<Option<&[u8]>, Fault> {
        self.body
            .consume_unpin(std::mem::take(&mut self.unconsumed));
        if self.bytes_since_yield >= BYTES_PER_YIELD {
            self.bytes_since_yield = 0;
            smol::future::yield_now().await;
        }
        let chunk = self.body.fill_buf().await;
        let chunk = chunk.map_err(|error| body_fault(&self.address, &error))?;
        self.unconsumed = chunk.len();
        self.bytes_since_yield += chunk.len();
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    /// The start of the unread body, which stays unread. Empty at the body's end.
    pub(crate) async fn peek(&mut self) -> Result<&[u8], Fault> {
        self.body
            .consume_unpin(std::mem::take(&mut self.unconsumed));
        let chunk = self.body.fill_buf().await;
        chunk.map_err(|error| body_fault(&self.address, &error))
    }

    /// The rest of the body, which must not be longer than `limit`.
    pub(crate) async fn bytes(&mut self, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        if self.content_length().unwrap_or(0) <= limit as u64 {
            loop {
                match self.chunk().await? {
                    None => return Ok(bytes),
                    Some(chunk) if chunk.len() > limit - bytes.len() => break,
                    Some(chunk) => bytes.extend_from_slice(chunk),
                }
            }
        }
        let limit = match limit >> 20 {
            0 => format!("{limit} bytes"),
            mebibytes => format!("{mebibytes} MiB"),
        };
        let message = format!(
            "the reply from {} passes the limit of {limit}",
            self.address
        );
        Err(Fault::new(Cause::Failed, message))
    }

    /// Discards the rest of the body. Unlike dropping, this keeps the connection for reuse.
    pub(crate) fn finish(self) {
        if let Some(reuse) = self.inner.ext::<ReuseFlag>() {
            reuse.allow();
        }
    }
}

/// Misconfigured servers name the likes of `utf-8` as an encoding, so an unknown one is ignored.
fn decoder(encoding: &str, body: surf::Body) -> surf::Body {
    fn buffered(decoder: impl AsyncRead + Send + Sync + Unpin + 'static) -> surf::Body {
        surf::Body::from_reader(BufReader::new(decoder), None)
    }
    match encoding {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(body);
            decoder.multiple_members(true);
            buffered(decoder)
        }
        "deflate" => buffered(ZlibDecoder::new(body)),
        "br" => buffered(BrotliDecoder::new(body)),
        "zstd" => {
            let error = io::Error::other("zstd is not supported, and was not asked for");
            buffered(stream::iter([Err::<Vec<u8>, _>(error)]).into_async_read())
        }
        _ => body,
    }
}

fn body_fault(address: &Address, error: &io::Error) -> Fault {
    let is_from_connection = error
        .get_ref()
        .is_some_and(|inner| inner.is::<hyper::Error>());
    let (cause, problem) = if is_from_connection || error.kind() == ErrorKind::UnexpectedEof {
        (Cause::Lost, "broke off")
    } else {
        (Cause::Protocol, "cannot be decompressed")
    };
    let detail = root_cause(error);
    Fault::new(
        cause,
        format!("the reply from {address} {problem}: {detail}"),
    )
}
