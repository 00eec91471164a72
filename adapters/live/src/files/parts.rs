//! The connections and the writes of a download in parts. [`Parts`] makes the decisions.

use std::fs::File;
use std::future::pending;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use smol::Timer;
use smol::future::or;
use smol::lock::{Semaphore, SemaphoreGuard};
use stepgraph_engine::{Cause, Download, Fault, PartMap, PartRequest, Parts, Progress, Target};

use super::body::{REPORT_INTERVAL, keep_reporting, report_length, too_short};
use super::{file_fault, range, sync};
use crate::api::Route;
use crate::http::{Request, Response};

/// The connections that all downloads of this process may have besides the first of each.
static EXTRA_CONNECTIONS: Semaphore = Semaphore::new(16);

/// A kill loses the bytes of this long, and those that came during one sync.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);

/// Where the parts of a file come from.
pub(super) struct Source<'a> {
    route: Route<'a>,
    /// The request that brought the first response, as its redirects left it.
    request: Request,
    validator: String,
    max_connections: usize,
}

impl<'a> Source<'a> {
    pub(super) fn new(
        route: Route<'a>,
        download: &Download,
        request: &Request,
        validator: &str,
        max_connections: usize,
    ) -> Self {
        // The rate limit of the API that a download names counts it as one request, so it makes
        // one. Storage that the API redirects to is not under that limit.
        let is_rate_limited =
            download.sends_credentials && route.api.is_some_and(|api| api.owns(request.address()));
        Self {
            route,
            request: request.clone(),
            validator: validator.into(),
            max_connections: if is_rate_limited { 1 } else { max_connections },
        }
    }

    pub(super) fn allows_parts(&self) -> bool {
        self.max_connections > 1
    }
}

/// One attempt at the missing parts of a partial file.
pub(super) struct PartsDownload<'a> {
    source: Source<'a>,
    file: &'a File,
    target: &'a Target,
    progress: &'a Progress,
    total: u64,
    parts: Mutex<Parts>,
}

/// Why an attempt did not complete the file.
pub(super) enum ReceiveError {
    /// The partial file can be continued.
    Stopped(Fault),
    /// After a failed sync, there is no telling which bytes the disk has.
    NotSynced(io::Error),
}

enum Event {
    Answered(PartRequest, Result<Box<Response>, Fault>),
    Ended(u32, Result<(), Fault>),
    /// The bytes that this map shows are on the disk.
    Synced(io::Result<PartMap>),
    Tick,
    /// No connection is left, which the last failure should have shown.
    Idle,
}

/// Keeps the map at the file's end up to date.
struct Checkpoints<'a> {
    /// Until the file has a map, it must have no gap.
    has_map: bool,
    /// When the last one began, and the bytes that the file had then.
    last: (Instant, u64),
    syncing: Option<BoxFuture<'a, io::Result<PartMap>>>,
}

impl<'a> PartsDownload<'a> {
    pub(super) fn new(
        source: Source<'a>,
        map: PartMap,
        file: &'a File,
        target: &'a Target,
        progress: &'a Progress,
    ) -> Self {
        Self {
            total: map.total(),
            parts: Mutex::new(Parts::new(map, &source.validator, source.max_connections)),
            source,
            file,
            target,
            progress,
        }
    }

    /// Fetches what is missing. `first` starts at the first missing byte.
    pub(super) async fn run(&self, first: Response, has_map: bool) -> Result<(), ReceiveError> {
        if has_map {
            // The attempt that wrote it may have been killed before it could sync it.
            self.wait_for_disk(self.sync()).await?;
        }
        let mut checkpoints = Checkpoints {
            has_map,
            last: (Instant::now(), self.length()),
            syncing: None,
        };
        let outcome = self.transfer(first, &mut checkpoints).await;
        self.report();
        if checkpoints.has_map && !matches!(outcome, Err(ReceiveError::NotSynced(_))) {
            // A disk reports an error to one sync only, so none may be left unfinished.
            if let Some(syncing) = checkpoints.syncing {
                self.wait_for_disk(syncing).await?;
            }
            let map = self.wait_for_disk(self.sync()).await?;
            // The earlier map stays true if this one cannot be written.
            let _ = self.write_map(&map);
        }
        outcome
    }

    async fn transfer<'s>(
        &'s self,
        first: Response,
        checkpoints: &mut Checkpoints<'s>,
    ) -> Result<(), ReceiveError> {
        let mut connections = FuturesUnordered::new();
        connections.push(self.receive(Parts::FIRST_CONNECTION, first).boxed());
        let mut permits = Vec::new();
        let started_at = Instant::now();
        let mut tick = Timer::after(Parts::MEASURE_INTERVAL);
        let mut reported = (started_at, self.report());
        while self.length() < self.total {
            let ticked = FutureExt::map(&mut tick, |_| Event::Tick);
            let moved = connections.next().map(|event| event.unwrap_or(Event::Idle));
            let failure = match or(ticked, or(checkpoints.synced(), moved)).await {
                Event::Answered(request, Ok(response)) => {
                    let accepted = self.accept(&request, checkpoints).await?;
                    if accepted.is_ok() {
                        connections.push(self.receive(request.connection, *response).boxed());
                    }
                    accepted.err().map(|fault| (request.connection, fault))
                }
                Event::Answered(request, Err(fault)) => Some((request.connection, fault)),
                Event::Ended(_, Err(fault)) if fault.cause == Cause::File => {
                    return Err(ReceiveError::Stopped(fault));
                }
                Event::Ended(connection, ended) => ended.err().map(|fault| (connection, fault)),
                Event::Synced(map) => {
                    let written = self.write_map(&map.map_err(ReceiveError::NotSynced)?);
                    written.map_err(ReceiveError::Stopped)?;
                    None
                }
                Event::Tick => {
                    tick.set_after(Parts::MEASURE_INTERVAL);
                    self.parts().measure(started_at.elapsed());
                    // A report without new bytes would hide a stall.
                    if reported.0.elapsed() >= REPORT_INTERVAL && reported.1 < self.length() {
                        reported = (Instant::now(), self.report());
                    }
                    checkpoints.start_if_due(self.length(), || self.sync().boxed());
                    None
                }
                Event::Idle => return Err(ReceiveError::Stopped(self.incomplete())),
            };
            if let Some((connection, fault)) = failure {
                self.parts().fail(connection);
                if self.parts().connections() == 0 && self.length() < self.total {
                    return Err(ReceiveError::Stopped(fault));
                }
            }
            while let Some(request) = self.next_request(&mut permits) {
                connections.push(self.request(request).boxed());
            }
        }
        Ok(())
    }

    /// Leaves `permits` with one for each connection but the first.
    fn next_request(&self, permits: &mut Vec<SemaphoreGuard<'_>>) -> Option<PartRequest> {
        let mut parts = self.parts();
        if permits.len() < parts.connections() {
            permits.push(EXTRA_CONNECTIONS.try_acquire()?);
        }
        let request = parts.next_request();
        permits.truncate(parts.connections().saturating_sub(1));
        request
    }

    /// Any failure counts as a lost connection. If it ends the attempt, the next one asks the link
    /// itself, and so finds out whether that has expired or the file has changed.
    async fn request(&self, part: PartRequest) -> Event {
        let bytes = format!("bytes={}-{}", part.range.start, part.range.end - 1);
        let request = (self.source.request.clone())
            .header("range", bytes)
            .header("if-range", &self.source.validator);
        let answer = match self.source.route.get(request).await {
            Ok((response, _)) => self.check(&part, response),
            Err(fault) => Err(Fault::new(Cause::Lost, fault.message)),
        };
        Event::Answered(part, answer)
    }

    fn check(&self, part: &PartRequest, response: Response) -> Result<Box<Response>, Fault> {
        if range::part_of(&response).is_some_and(|head| self.parts().matches(part, &head)) {
            return Ok(Box::new(response));
        }
        let (address, status) = (response.address(), response.status_line());
        let message = format!("{address} answered {status}, without the rest of the same file");
        Err(Fault::new(Cause::Lost, message).retry_after(response.retry_after()))
    }

    /// The inner error says that the file has no room for a map, which a single part does not need.
    async fn accept(
        &self,
        request: &PartRequest,
        checkpoints: &mut Checkpoints<'_>,
    ) -> Result<Result<(), Fault>, ReceiveError> {
        if !checkpoints.has_map {
            let map = self.wait_for_disk(self.sync()).await?;
            if let Err(fault) = self.write_map(&map) {
                let restored = self.file.set_len(map.first_missing());
                return restored
                    .map(|()| Err(fault))
                    .map_err(ReceiveError::NotSynced);
            }
            self.wait_for_disk(self.sync()).await?;
            checkpoints.has_map = true;
        }
        self.parts().accept(request);
        Ok(Ok(()))
    }

    async fn receive(&self, connection: u32, mut response: Response) -> Event {
        Event::Ended(connection, self.copy(connection, &mut response).await)
    }

    async fn copy(&self, connection: u32, response: &mut Response) -> Result<(), Fault> {
        while self.parts().missing_of(connection).is_some() {
            let Some(chunk) = response.chunk().await? else {
                return Err(self.incomplete());
            };
            // Asked again, since the part may have been split during the wait.
            let mut parts = self.parts();
            let missing = parts.missing_of(connection).unwrap_or_default();
            let length = (missing.end - missing.start).min(chunk.len() as u64);
            self.write_at(&chunk[..length as usize], missing.start)?;
            parts.advance(connection, length);
        }
        Ok(())
    }

    fn incomplete(&self) -> Fault {
        too_short(self.source.request.address(), self.length(), self.total)
    }

    /// Syncs the file, and gives a map that a power cut cannot make untrue.
    async fn sync(&self) -> io::Result<PartMap> {
        let map = self.parts().map();
        sync::file(self.file.try_clone()?).await?;
        Ok(map)
    }

    /// A slow disk is not a stalled download.
    async fn wait_for_disk(
        &self,
        syncing: impl Future<Output = io::Result<PartMap>>,
    ) -> Result<PartMap, ReceiveError> {
        let reporting = keep_reporting(self.length(), Some(self.total), self.progress);
        or(syncing, reporting)
            .await
            .map_err(ReceiveError::NotSynced)
    }

    fn write_map(&self, map: &PartMap) -> Result<(), Fault> {
        self.write_at(&map.encode(&self.source.validator), self.total)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), Fault> {
        let written = self.file.write_all_at(bytes, offset);
        written.map_err(|error| file_fault(self.target, &error))
    }

    /// The number of bytes that the file has, in all its parts.
    fn length(&self) -> u64 {
        self.total - self.parts().missing_bytes()
    }

    fn report(&self) -> u64 {
        let length = self.length();
        report_length(length, Some(self.total), self.progress);
        length
    }

    fn parts(&self) -> MutexGuard<'_, Parts> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Checkpoints<'a> {
    fn start_if_due(
        &mut self,
        length: u64,
        sync: impl FnOnce() -> BoxFuture<'a, io::Result<PartMap>>,
    ) {
        let is_due = self.last.0.elapsed() >= CHECKPOINT_INTERVAL && self.last.1 < length;
        if self.has_map && is_due && self.syncing.is_none() {
            (self.last, self.syncing) = ((Instant::now(), length), Some(sync()));
        }
    }

    async fn synced(&mut self) -> Event {
        let Some(syncing) = &mut self.syncing else {
            return pending().await;
        };
        let map = syncing.await;
        self.syncing = None;
        Event::Synced(map)
    }
}
