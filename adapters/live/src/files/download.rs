//! One attempt at a download.

use std::io;
use std::path::Path;

use percent_encoding::percent_decode_str;
use smol::future::FutureExt;
use stepgraph_engine::{Cause, Download, Fault, PartMap, Parts, Progress, Reply, Target, Update};

use super::body::{copy, keep_reporting, report_length};
use super::destination::Kind;
use super::partial::PartialFile;
use super::parts::{PartsDownload, ReceiveError, Source};
use super::range::{self, BodyRange};
use super::sink::Sink;
use super::work_files::{self, WorkFile};
use super::{Files, error_body, file_fault, web_page};
use crate::api::Route;
use crate::http::{Address, Request, Response};

impl Files {
    pub(crate) async fn download(
        &self,
        route: Route<'_>,
        download: &Download,
        max_connections: usize,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        let outcome = self
            .fetch_and_save(&route, download, max_connections, progress)
            .await;
        outcome.map_err(|mut fault| {
            fault.message = route.mask(&fault.message);
            fault
        })
    }

    async fn fetch_and_save(
        &self,
        route: &Route<'_>,
        download: &Download,
        max_connections: usize,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        let failed = |error| file_fault(&download.target, &error);
        let (target, destination) = self.resolve(&download.target).map_err(failed)?;
        let (target, directory) = (&*target, destination.directory().to_owned());
        if let Some(reply) = (self.find_saved(target, &destination).await).map_err(failed)? {
            return Ok(reply);
        }
        let address = route.address(|api_url| download.full_url(api_url))?;
        let partial = (download.validator.as_deref())
            .and_then(|validator| PartialFile::find(&directory, target, validator));
        let mut fetched = fetch(route, &address, download, partial.as_ref(), progress).await?;
        let (response, start) = (&mut fetched.response, fetched.range.start);
        let partial = partial.filter(|_| start > 0);

        let name = file_name(route, target, &address, response);
        if start == 0 {
            let output_name = match destination.kind {
                Kind::Directory => &name,
                _ => &destination.display_path,
            };
            web_page::refuse_unexpected(response, &address, output_name).await?;
        }
        let is_stream = matches!(destination.kind, Kind::Stream);
        let kept = partial.as_ref().and_then(PartialFile::length_with_map);
        let sink = match download.checksum {
            Some(_) if is_stream => Sink::spool(self, target, destination),
            _ => Sink::open(self, target, destination, kept.unwrap_or(start)).await,
        };
        let mut sink = sink.map_err(failed)?;

        let validator = range::strong_validator(response).filter(|_| !has_own_range(download));
        let is_resumable = start > 0 || validator.is_some();
        if start == 0 && validator != download.validator.as_deref() {
            progress.report(Update::Validator(validator.map(str::to_owned)));
        }
        // After a crash the journal may still hold the validator of an earlier version.
        let needs_note = download.validator.is_some() || validator.is_some_and(range::is_date);
        if needs_note && start == 0 && !is_stream {
            let validator = validator.unwrap_or_default();
            (self.note_validator(&directory, target, validator)).map_err(failed)?;
        }
        // Now, because after a signal or a stall this future is simply dropped.
        if is_resumable && self.keep_partial {
            sink.keep_partial();
        }
        warn_of_encoding(response, progress);

        let continued = partial.as_ref().map(|partial| partial.validator);
        let source = (continued.or(validator)).map(|validator| {
            Source::new(
                *route,
                download,
                &fetched.request,
                validator,
                max_connections,
            )
        });
        let (stored, total) = (partial.and_then(|partial| partial.map), fetched.range.total);
        match receive(fetched, source, stored, &mut sink, download, progress).await {
            Ok(()) => {}
            Err(ReceiveError::Stopped(fault)) => {
                if is_resumable {
                    sink.keep_partial();
                }
                return Err(fault);
            }
            Err(ReceiveError::NotSynced(error)) => {
                sink.discard();
                return Err(failed(error));
            }
        }
        finish(sink, &name, total, download, &address, progress).await
    }

    fn note_validator(&self, directory: &Path, target: &Target, validator: &str) -> io::Result<()> {
        // The note is removed with its partial file.
        let partial = WorkFile::Partial.path(directory, target);
        self.state().partials.insert(partial);
        work_files::write_note(&WorkFile::Validator.path(directory, target), validator)
    }
}

/// The first response of an attempt.
struct Fetched {
    response: Response,
    /// What it answers, after redirects.
    request: Request,
    range: BodyRange,
}

/// Gets a body that continues `partial` if the server has one, else the whole file.
async fn fetch(
    route: &Route<'_>,
    address: &Address,
    download: &Download,
    partial: Option<&PartialFile<'_>>,
    progress: &Progress,
) -> Result<Fetched, Fault> {
    let mut request = Request::get(address)
        .without_decompression()
        .progress(progress)
        .warnings_only();
    for (name, value) in &download.headers {
        request = request.credential(name, value);
    }
    if let Some(partial) = partial {
        let rest = request
            .clone()
            .header("range", format!("bytes={}-", partial.length))
            .header("if-range", partial.validator);
        let (response, request) = route.get(rest).await?;
        if response.status() != 416 {
            let response = check_status(route, response, download).await?;
            if let Some(range) = BodyRange::of(&response, Some(partial)) {
                return Ok(Fetched {
                    response,
                    request,
                    range,
                });
            }
        }
    }
    let (response, request) = route.get(request).await?;
    let response = check_status(route, response, download).await?;
    let range = if has_own_range(download) {
        Some(BodyRange::whole(&response))
    } else {
        BodyRange::of(&response, None)
    };
    let range = range.ok_or_else(|| {
        let message = format!("{address} sent only a part of the file, though none was asked for");
        Fault::new(Cause::Protocol, message)
    })?;
    Ok(Fetched {
        response,
        request,
        range,
    })
}

/// The step's own headers ask for a part, which is then all that is wanted.
fn has_own_range(download: &Download) -> bool {
    let mut names = download.headers.iter().map(|(name, _)| name);
    names.any(|name| name.eq_ignore_ascii_case("range"))
}

async fn check_status(
    route: &Route<'_>,
    mut response: Response,
    download: &Download,
) -> Result<Response, Fault> {
    let status = response.status();
    let (cause, reason) = match status {
        202 => (Cause::NotSent, Some("the file is not ready yet".into())),
        204 | 205 => (Cause::Http(status), Some("it has no file to give".into())),
        _ if response.is_success() => return Ok(response),
        _ => {
            let reason = error_body::read_reason(route, &mut response, download).await;
            (Cause::Http(status), reason)
        }
    };
    let reason = reason
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    let (address, status) = (response.address(), response.status_line());
    Err(
        Fault::new(cause, format!("{address} answered {status}{reason}"))
            .retry_after(response.retry_after()),
    )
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

/// Brings the rest of the file into `sink`: in parts if `stored` says that it was begun so, or
/// if that is possible and may help.
async fn receive(
    fetched: Fetched,
    source: Option<Source<'_>>,
    stored: Option<PartMap>,
    sink: &mut Sink<'_>,
    download: &Download,
    progress: &Progress,
) -> Result<(), ReceiveError> {
    let (mut response, range) = (fetched.response, fetched.range);
    let has_map = stored.is_some();
    let can_split =
        range::accepts_ranges(&response) && source.as_ref().is_some_and(Source::allows_parts);
    let total = (range.total).filter(|total| can_split && Parts::is_worth_planning(*total));
    let map = stored.or(total.map(|total| PartMap::after(range.start, total)));
    if let (Some(map), Some(source), Some(file)) = (map, source, sink.partial_file()) {
        let total = map.total();
        let parts = PartsDownload::new(source, map, file, &download.target, progress);
        Box::pin(parts.run(response, has_map)).await?;
        sink.set_length(total);
        return Ok(());
    }
    let copied = copy(&mut response, sink, range.total, download, progress).await;
    copied.map_err(|fault| {
        report_length(sink.length(), range.total, progress);
        ReceiveError::Stopped(fault)
    })
}

/// Puts a whole file in its place, or discards it if its checksum is not the step's.
async fn finish(
    mut sink: Sink<'_>,
    name: &str,
    total: Option<u64>,
    download: &Download,
    address: &Address,
    progress: &Progress,
) -> Result<Reply, Fault> {
    let failed = |error| file_fault(&download.target, &error);
    // A slow disk is not a stalled download, but a pipe that nobody reads is.
    let length = sink.length();
    let reporting = keep_reporting(length, total, progress);
    if let Some(checksum) = download.checksum
        && let checked = sink.find_mismatch(checksum).or(reporting).await
        && let Some(mismatch) = checked.map_err(failed)?
    {
        sink.discard();
        let message = format!("the file from {address} was discarded: {mismatch}");
        return Err(Fault::new(Cause::Failed, message));
    }
    let reporting = keep_reporting(length, total, progress);
    match sink.partial_file() {
        Some(_) => sink.finish(name).or(reporting).await.map_err(failed),
        None => sink.finish(name).await.map_err(failed),
    }
}

fn file_name(route: &Route<'_>, target: &Target, link: &Address, response: &Response) -> String {
    let disposition = response.header("content-disposition");
    let suggested = disposition
        .and_then(suggested_name)
        .map(|name| route.conceal(name));
    target.file_name(suggested.as_deref(), Some(&naming_url(link, response)))
}

/// The URL that names the file: the link, unless only its redirect's target has an extension.
fn naming_url(link: &Address, response: &Response) -> String {
    let has_extension = |address: &Address| Path::new(address.url().path()).extension().is_some();
    match response.address() {
        last if has_extension(last) && !has_extension(link) => last.to_text(),
        _ => link.to_text(),
    }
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
