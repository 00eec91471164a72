//! Copies one body in order, and reports a download's progress.

use std::time::{Duration, Instant};

use smol::Timer;
use stepgraph_engine::{Cause, Download, Fault, Progress, Update};

use super::file_fault;
use super::sink::Sink;
use crate::http::{Address, Response};

pub(super) const REPORT_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn copy(
    response: &mut Response,
    sink: &mut Sink<'_>,
    total: Option<u64>,
    download: &Download,
    progress: &Progress,
) -> Result<(), Fault> {
    report_length(sink.length(), total, progress);
    let mut reported = Instant::now();
    while let Some(chunk) = response.chunk().await? {
        let written = sink.write(chunk).await;
        written.map_err(|error| file_fault(&download.target, &error))?;
        if reported.elapsed() >= REPORT_INTERVAL {
            report_length(sink.length(), total, progress);
            reported = Instant::now();
        }
    }
    // A server may answer with a shorter range than was asked for.
    match total {
        Some(total) if total != sink.length() => {
            Err(too_short(response.address(), sink.length(), total))
        }
        _ => Ok(()),
    }
}

pub(super) fn too_short(address: &Address, length: u64, total: u64) -> Fault {
    Fault::new(
        Cause::Lost,
        format!("{address} sent {length} of {total} bytes"),
    )
}

pub(super) async fn keep_reporting<T>(length: u64, total: Option<u64>, progress: &Progress) -> T {
    loop {
        Timer::after(REPORT_INTERVAL).await;
        report_length(length, total, progress);
    }
}

pub(super) fn report_length(received: u64, total: Option<u64>, progress: &Progress) {
    progress.report(Update::Bytes { received, total });
}
