//! Everything outside the engine during a faulted run: the server, the disks and the signals.

use std::future::{pending, poll_fn};
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use stepgraph_engine::{
    AttemptId, Cause, Clock, Fault, JournalSink, Progress, Reply, Request, Signal, Transport,
};

use super::Explorer;
use super::baseline::Baseline;
use super::declarations::Declarations;
use super::download_parts::Course;
use super::fault_injection::{FaultSchedule, InjectedFault};
use super::invariant::Violation;
use super::journal_disk::JournalDisk;
use super::judge::Judge;
use super::keyed_jobs::Lateness;
use super::output_disk::OutputDisk;
use super::process::Process;
use super::server::{Exchange, Origin, Server};
use super::wall_clock::WallClock;
use crate::playback::Playback;
use crate::script::default_fault;
use crate::{VirtualClock, lock};

/// Between two processes, in seconds. The longest outlasts a key's default life.
const PAUSES: [u64; 8] = [0, 0, 0, 1, 10, 60, 3600, 90_000];

#[derive(Debug)]
pub(super) struct Environment<'a> {
    pub(super) clock: VirtualClock,
    state: Mutex<State<'a>>,
}

#[derive(Debug)]
pub(super) struct State<'a> {
    pub(super) baseline: &'a Baseline,
    pub(super) declared: Declarations<'a>,
    pub(super) server: Server<'a>,
    pub(super) faults: FaultSchedule,
    pub(super) journal: JournalDisk,
    pub(super) output: OutputDisk,
    pub(super) process: Process,
    pub(super) wall_clock: WallClock,
    pub(super) judge: Judge<'a>,
    /// A request broke an invariant, which ends the trial.
    pub(super) violation: Option<Violation>,
    /// Every request and response, if they are being recorded for a baseline.
    pub(super) recording: Option<Vec<(Request, Exchange)>>,
}

impl<'a> Environment<'a> {
    pub(super) fn new(explorer: &'a Explorer<'a>, faults: FaultSchedule) -> Self {
        let (baseline, declared) = (&explorer.baseline, explorer.declared);
        let state = State {
            baseline,
            declared,
            server: Server::new(baseline, declared, explorer.script.clone()),
            faults,
            journal: JournalDisk::default(),
            output: OutputDisk::default(),
            process: Process::default(),
            wall_clock: WallClock::default(),
            judge: Judge::new(baseline, declared),
            violation: None,
            recording: None,
        };
        Self {
            clock: VirtualClock::new(),
            state: Mutex::new(state),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<'a>> {
        lock(&self.state)
    }

    /// Ready at the moment that `time` reads from the process, once a fault has set it.
    pub(super) async fn signal(&self, time: fn(&Process) -> Option<Duration>) -> Signal {
        let scheduled = poll_fn(|context| {
            let process = &mut self.state().process;
            process.waker = Some(context.waker().clone());
            time(process).map_or(Poll::Pending, Poll::Ready)
        });
        self.clock.sleep_until(scheduled.await).await;
        Signal::Interrupt
    }
}

impl State<'_> {
    pub(super) fn has_stopped(&self) -> bool {
        self.process.has_crashed || self.violation.is_some()
    }

    fn handle_request(&mut self, now: Duration, attempt: AttemptId, request: &Request) -> Exchange {
        let real_time = self.wall_clock.real_time(now);
        let mut exchange = self.server.respond(real_time, attempt, request);
        let writes = matches!(request, Request::Download(_) | Request::Save(_));
        let mut fault = self.faults.at_request(attempt.step(), request);
        if writes && self.process.is_output_full {
            exchange.playback = Playback::fault(default_fault(Cause::File));
            (exchange.origin, fault) = (Origin::Injected, None);
        }
        let fault = fault.filter(|fault| self.inject(now, *fault, request, &mut exchange));
        if fault.is_some() {
            self.faults.spend();
        } else if exchange.origin != Origin::Injected {
            self.server.advance(&exchange);
        }
        self.start_keyed_job(real_time, &mut exchange);
        if let Request::Download(download) = request
            && let Some(transfer) = &mut exchange.playback.transfer
        {
            let version = self.server.links.file_version(&download.url);
            let course = match (fault, &exchange.playback.outcome) {
                (Some(InjectedFault::ChangedFile), _) => Course::FileChanges,
                (_, Some(Ok(_))) => Course::Succeeds,
                _ => Course::BreaksOff,
            };
            let rng = self.faults.side_rng();
            transfer.validator = self.output.start_download(download, version, course, rng);
            if fault == Some(InjectedFault::ChangedFile) {
                self.server.links.change_file(&download.url);
            }
        }
        // A fresh link may be quoted in a form that the server does not recognize.
        let is_comparable =
            matches!(request, Request::Download(_)) || !self.server.links.any_expired();
        self.judge.note_attempt(exchange.owner, real_time);
        let checked =
            self.judge
                .check_request(now, &self.process, request, &exchange, is_comparable);
        self.violation = checked.err();
        if let Some(recording) = &mut self.recording {
            recording.push((request.clone(), exchange.clone()));
        }
        exchange
    }

    /// Leaves `exchange.ran` true for a keyed submit only if it starts a job.
    fn start_keyed_job(&mut self, real_time: Duration, exchange: &mut Exchange) {
        let Some((key, call)) = (exchange.key.as_ref()).zip(self.declared.call(exchange.owner))
        else {
            return;
        };
        let job = self.baseline.keyed_job(exchange.owner, &exchange.text);
        let job = job.filter(|_| exchange.ran && !exchange.is_repeat);
        exchange.ran = job.is_some();
        if let Some(job) = job {
            let lateness = match exchange.origin {
                Origin::Injected => Lateness::pick(call, &mut self.faults),
                _ => Lateness::default(),
            };
            (self.server.keyed_jobs).start(real_time, key, job.clone(), lateness);
        }
    }

    /// Lets real time pass before the next process, and returns how much, and whether the system's
    /// clock was set back. With `until_settled`, the server has caught up by then.
    pub(super) fn pause(&mut self, now: Duration, until_settled: bool) -> (Duration, bool) {
        let mut length = Duration::from_secs(self.faults.pick(&PAUSES));
        if until_settled {
            let settled_at = self.server.keyed_jobs.settled_at();
            length = length.max(settled_at.saturating_sub(self.wall_clock.real_time(now)));
        }
        let goes_back = self.faults.pick(&[0, 1, 2, 3, 4, 5, 6, 7]) == 7;
        if goes_back {
            self.wall_clock.set_back(now);
        }
        self.wall_clock.pause(length);
        self.process.started_at = self.wall_clock.real_time(now);
        (length, goes_back)
    }

    fn deliver(
        &mut self,
        now: Duration,
        request: &Request,
        exchange: &Exchange,
        outcome: &mut Result<Reply, Fault>,
    ) {
        let file = match request {
            Request::Download(download) => Some((&download.target, Some(&*download.url))),
            Request::Save(save) => Some((&save.target, None)),
            _ => None,
        };
        match (&mut *outcome, file) {
            (Ok(Reply::File { path, .. }), Some((target, url))) => {
                let transfer = exchange.playback.transfer.as_ref();
                let name = transfer.and_then(|transfer| transfer.offered_name.as_deref());
                *path = self.output.commit(exchange.step(), target, name, url);
                // Files that want the same name are numbered in the order in which they arrive.
                if self.baseline.files.get(&exchange.step()) != Some(path) {
                    self.judge.allow_different_requests();
                }
            }
            (Err(fault), Some(_)) if fault.cause == Cause::File => {
                self.process.write_failed_at.get_or_insert(now);
            }
            _ => {}
        }
        self.judge.record_response(request, exchange, outcome);
    }

    /// Does to the journal what a crash may, and returns the number of bytes that are lost.
    pub(super) fn lose_unsynced(&mut self) -> usize {
        let length = self.journal.bytes.len();
        let surviving = self.faults.surviving_length(&self.journal);
        self.journal.truncate(surviving);
        length - self.journal.bytes.len()
    }
}

impl Clock for Environment<'_> {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn system_time(&self) -> Option<SystemTime> {
        self.state().wall_clock.system_time(self.clock.now())
    }

    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> + Send {
        self.clock.sleep_until(deadline)
    }
}

impl Transport for Environment<'_> {
    fn supports_http(&self) -> bool {
        true
    }

    async fn send(&self, request: Request, progress: Progress) -> Result<Reply, Fault> {
        if self.state().has_stopped() {
            return pending().await;
        }
        let (now, attempt) = (self.clock.now(), progress.attempt());
        let exchange = self.state().handle_request(now, attempt, &request);
        let playback = exchange.playback.clone();
        let mut outcome = playback.play(&self.clock, &progress).await;
        let mut state = self.state();
        if !state.has_stopped() {
            state.deliver(self.clock.now(), &request, &exchange, &mut outcome);
        }
        outcome
    }
}

impl JournalSink for &Environment<'_> {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        let state = &mut *self.state();
        if !state.has_stopped() && !state.process.is_journal_full {
            let length = state.journal.bytes.len() + lines.len();
            match state.faults.at_journal_write(length, sync) {
                None => {
                    state.journal.append(lines, sync);
                    return Ok(());
                }
                Some(InjectedFault::Crash) => {
                    state.process.has_crashed = true;
                    state.journal.append(lines, false);
                }
                Some(_) => {
                    state.process.is_journal_full = true;
                    let room = state.faults.below(lines.len() as u64) as usize;
                    let written = lines.get(..room).unwrap_or_default();
                    state.journal.append(written, false);
                }
            }
        }
        state.process.has_lost_records = true;
        let failed_at = &mut state.process.write_failed_at;
        failed_at.get_or_insert(self.clock.now());
        Err(io::ErrorKind::StorageFull.into())
    }
}
