//! One attempt at a download.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use stepgraph_engine::{Cause, Download, Fault, Progress, Reply, Update};
use url::Url;

use super::range::{self, Prefix, Span};
use super::sink::Sink;
use super::{Files, file_fault};
use crate::http::{Address, Client, Request, Response};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

impl Files {
    pub(crate) async fn download(
        &self,
        client: &Client,
        download: &Download,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        let failed = |error| file_fault(&download.target, &error);
        let (target, destination) = self.place(&download.target).map_err(failed)?;
        let target = &*target;
        let prefix = download.validator.as_deref().and_then(|validator| {
            let partial = fs::symlink_metadata(destination.partial(target)).ok()?;
            let length = partial.len();
            (partial.is_file() && length > 0).then_some(Prefix { length, validator })
        });
        let (mut response, span) = fetch(client, download, prefix.as_ref()).await?;
        let sink = Sink::open(self, target, destination, span.start).await;
        let mut sink = sink.map_err(failed)?;

        let validator = range::validator(&response).filter(|_| !has_own_range(download));
        let is_resumable = span.start > 0 || validator.is_some();
        if span.start == 0 && validator != download.validator.as_deref() {
            progress.report(Update::Validator(validator.map(str::to_owned)));
        }
        // Now, because after a signal or a stall this future is simply dropped.
        if is_resumable && self.keep_partial {
            sink.preserve();
        }
        warn_of_encoding(&response, progress);

        if let Err(fault) = copy(&mut response, &mut sink, span.total, download, progress).await {
            report_length(&sink, span.total, progress);
            if is_resumable {
                sink.preserve();
            }
            return Err(fault);
        }
        let suggested = response
            .header("content-disposition")
            .and_then(suggested_name);
        let name = target.file_name(suggested.as_deref(), Some(naming_url(download, &response)));
        sink.finish(&name).await.map_err(failed)
    }
}

/// Gets a body that continues `prefix` if the server has one, else the whole file.
async fn fetch(
    client: &Client,
    download: &Download,
    prefix: Option<&Prefix<'_>>,
) -> Result<(Response, Span), Fault> {
    let address = Address::parse(&download.url)?;
    let mut request = Request::get(&address).without_decompression();
    for (name, value) in &download.headers {
        request = request.credential(name, value);
    }
    if let Some(prefix) = prefix {
        let rest = request
            .clone()
            .header("range", format!("bytes={}-", prefix.length))
            .header("if-range", prefix.validator);
        let response = client.send(rest).await?;
        if response.status() != 416 {
            let response = accepted(response)?;
            if let Some(span) = Span::of(&response, Some(prefix)) {
                return Ok((response, span));
            }
        }
    }
    let response = accepted(client.send(request).await?)?;
    let span = if has_own_range(download) {
        Some(Span::whole(&response))
    } else {
        Span::of(&response, None)
    };
    let span = span.ok_or_else(|| {
        let message = format!("{address} sent only a part of the file, though none was asked for");
        Fault::new(Cause::Protocol, message)
    })?;
    Ok((response, span))
}

/// The step's own headers ask for a part, which is then all that is wanted.
fn has_own_range(download: &Download) -> bool {
    let mut names = download.headers.iter().map(|(name, _)| name);
    names.any(|name| name.eq_ignore_ascii_case("range"))
}

/// An error's body is left unread: storage services echo the link's signature in it.
fn accepted(response: Response) -> Result<Response, Fault> {
    let (cause, meaning) = match response.status() {
        202 => (Cause::NotSent, ": the file is not ready yet"),
        status @ (204 | 205) => (Cause::Http(status), ": it has no file to give"),
        _ if response.is_success() => return Ok(response),
        status => (Cause::Http(status), ""),
    };
    let message = format!("{} answered {}", response.address(), response.status_line());
    Err(Fault::new(cause, message + meaning).retry_after(response.retry_after()))
}

fn warn_of_encoding(response: &Response, progress: &Progress) {
    if let Some(encoding @ ("gzip" | "br" | "zstd" | "deflate")) =
        response.header("content-encoding")
    {
        let warning =
            format!("the file is saved as the server sent it, compressed with {encoding}");
        progress.report(Update::Warning(warning));
    }
}

async fn copy(
    response: &mut Response,
    sink: &mut Sink<'_>,
    total: Option<u64>,
    download: &Download,
    progress: &Progress,
) -> Result<(), Fault> {
    report_length(sink, total, progress);
    let mut reported = Instant::now();
    while let Some(chunk) = response.chunk().await? {
        let written = sink.write(chunk).await;
        written.map_err(|error| file_fault(&download.target, &error))?;
        if reported.elapsed() >= REPORT_INTERVAL {
            report_length(sink, total, progress);
            reported = Instant::now();
        }
    }
    // A server may answer with a shorter range than was asked for.
    match total {
        Some(total) if total != sink.length() => {
            let (address, length) = (response.address(), sink.length());
            let message = format!("{address} sent {length} of {total} bytes");
            Err(Fault::new(Cause::Lost, message))
        }
        _ => Ok(()),
    }
}

fn report_length(sink: &Sink, total: Option<u64>, progress: &Progress) {
    let received = sink.length();
    progress.report(Update::Bytes { received, total });
}

/// The link's own name is the one that the user saw, unless it is only the likes of `/result`.
fn naming_url<'a>(download: &'a Download, response: &'a Response) -> &'a str {
    let has_extension = |url: &Url| Path::new(url.path()).extension().is_some();
    let last = response.address().url();
    if has_extension(last) && !Url::parse(&download.url).is_ok_and(|url| has_extension(&url)) {
        return last.as_str();
    }
    &download.url
}

fn suggested_name(disposition: &str) -> Option<String> {
    let parameters = |header: &str| mailparse::parse_content_disposition(header).params;
    let mut given = parameters(disposition);
    // Where both forms stand, mail prefers the plain one and HTTP the extended (RFC 6266).
    let extended = given.remove("filename*");
    extended
        .and_then(|name| parameters(&format!("attachment; filename*={name}")).remove("filename"))
        .or_else(|| {
            let plain = given.remove("filename")?;
            Some(percent_decode_str(&plain).decode_utf8_lossy().into_owned())
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::suggested_name;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            cases: 2_000,
            ..ProptestConfig::default()
        })]

        /// The parser is a mail library's, with assertions about continued parameters.
        #[test]
        fn odd_parameters_neither_panic_nor_hide_the_name(
            odd in r#"(;[ab]?(\*|\*[01]|\*00){0,3}=(utf-8''|x'|%|%e9|\\|""){0,3}){0,6}"#,
        ) {
            let name = suggested_name(&format!("attachment; filename=a.csv{odd}"));
            prop_assert_eq!(name.as_deref(), Some("a.csv"));
        }
    }
}
