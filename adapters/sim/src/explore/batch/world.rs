//! The servers and the ledger of a batch under faults.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use stepgraph_engine::{
    Cause, Clock, Failure, FailureKind, Fault, Machine, Progress, Recording, Replayed, Reply,
    Report, Request, Resume, RowOutcome, RowStart, RowState, StepId, StopPolicy,
};

use crate::batch::{Batch, BatchHost};
use crate::explore::calls::{content_and_headers, error_of};
use crate::explore::invariant::{Checked, Invariant, Violation};
use crate::explore::journal_disk::JournalDisk;
use crate::explore::keyed_jobs::{JobReply, KeyedJobs, Lateness};
use crate::explore::server::{failing, may_have_run};
use crate::playback::Playback;
use crate::request_source::Role;
use crate::servers::{ScriptPosition, ScriptedServers};
use crate::throttle::is_submit;
use crate::{Script, VirtualClock, lock};

const MAX_FAULTS: u64 = 12;
/// With the last two, the server has done its work first.
const CAUSES: [Cause; 4] = [
    Cause::NotSent,
    Cause::Http(429),
    Cause::Lost,
    Cause::Http(502),
];

pub(super) struct World<'a> {
    batch: &'a Batch,
    pub(super) clock: VirtualClock,
    state: Mutex<State<'a>>,
}

pub(super) struct State<'a> {
    pub(super) servers: ScriptedServers<'a>,
    pub(super) rows: Vec<RowRecord>,
    /// Without them, the script alone answers repeated keys and lookups.
    faults: Option<Faults>,
    pub(super) has_crashed: bool,
    detaches: bool,
    runs_started: u64,
    violation: Option<Violation>,
}

pub(super) struct Faults {
    rng: Rng,
    remaining: u64,
    /// One request in this many meets a fault.
    one_in: u64,
    /// How many requests and synced writes the process has left, and the most that it is given.
    crash_in: Option<u64>,
    longest_life: u64,
}

/// What the ledger and the server have of one row.
#[derive(Default)]
pub(super) struct RowRecord {
    journal: JournalDisk,
    is_open: bool,
    pub(super) outcome: Option<RowOutcome>,
    position: ScriptPosition,
    keyed_jobs: KeyedJobs,
    /// How many jobs each step has started.
    pub(super) jobs: BTreeMap<StepId, u32>,
    pub(super) met_fault: bool,
    /// For each submit whose fate the process could not learn, when its key stops settling that.
    unanswered: Vec<Duration>,
}

impl Faults {
    /// `requests` is their number in a batch without faults.
    pub(super) fn new(mut rng: Rng, requests: u64, restarts: u32) -> Self {
        let remaining = rng.u64(..=MAX_FAULTS);
        Self {
            one_in: rng.u64(1..=(requests / remaining.max(1)).max(1)),
            crash_in: None,
            longest_life: (2 * requests / u64::from(restarts)).max(1),
            remaining,
            rng,
        }
    }

    fn pick(&mut self) -> Option<Cause> {
        (self.remaining > 0 && self.rng.u64(..self.one_in) == 0).then(|| {
            self.remaining -= 1;
            self.rng.choice(CAUSES)
        })?
    }
}

impl RowRecord {
    pub(super) fn state(&self) -> RowState {
        self.outcome
            .as_ref()
            .map_or(RowState::Pending, |outcome| outcome.state)
    }

    pub(super) fn may_be_in_doubt(&self, now: Duration) -> bool {
        self.unanswered.iter().any(|from| *from <= now)
    }

    /// `None` if the journal has not even a header.
    fn replay(&self) -> Checked<Option<Replayed>> {
        let journal = &self.journal.bytes[..];
        if !journal.contains(&b'\n') {
            return Ok(None);
        }
        let replayed = Recording::read(journal).and_then(|recording| recording.replay(|_, _| ()));
        (replayed.map(Some)).map_err(|error| Invariant::Replay.violation(error))
    }

    /// The server's answer, after which it knows of any job that the request has started.
    fn answer(
        &mut self,
        servers: &mut ScriptedServers<'_>,
        now: Duration,
        step: StepId,
        request: &Request,
        knows_keys: bool,
    ) -> Playback {
        let source = servers.source(step, request);
        let key = source.and_then(|source| source.key_in(request));
        if knows_keys && let Some(source) = source {
            if source.role == Role::Lookup {
                return self.keyed_jobs.list(now, step, request).0;
            }
            let repeat = (key.as_ref()).and_then(|key| {
                self.keyed_jobs
                    .answer_repeat(now, (step, key), source.call, request)
            });
            if let Some((playback, _)) = repeat {
                return playback;
            }
        }
        let playback = servers.at_position(&mut self.position, |servers| {
            servers.accept(now, step, request)
        });
        let is_own = source.is_some_and(|source| source.role == Role::Step);
        // What a script answers to a key before its result has started no job.
        let has_started = match (&key, &playback.outcome) {
            (None, _) => may_have_run(request, &playback),
            (Some(_), Some(outcome)) => error_of(request, outcome).is_none(),
            (Some(_), None) => false,
        };
        if is_own && is_submit(request) && has_started {
            *self.jobs.entry(step).or_default() += 1;
            if let Some(key) = key {
                (self.keyed_jobs).start(
                    now,
                    &key,
                    job_reply(request, &playback),
                    Lateness::default(),
                );
            }
        }
        playback
    }
}

fn job_reply(request: &Request, playback: &Playback) -> JobReply {
    let result = match &playback.outcome {
        Some(Ok(Reply::Result(result))) => result,
        _ => &Value::Null,
    };
    let [content, headers] = content_and_headers(request, result);
    JobReply {
        playback: playback.clone(),
        content,
        headers,
        url: result["url"].as_str().map(Into::into),
    }
}

impl<'a> World<'a> {
    pub(super) fn new(batch: &'a Batch, script: &'a Script, faults: Option<Faults>) -> Self {
        let state = State {
            servers: ScriptedServers::new(script, Some(batch.simulation.command.pipeline())),
            rows: batch.rows.iter().map(|_| RowRecord::default()).collect(),
            faults,
            has_crashed: false,
            detaches: false,
            runs_started: 0,
            violation: None,
        };
        Self {
            batch,
            clock: batch.simulation.clock(),
            state: Mutex::new(state),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<'a>> {
        lock(&self.state)
    }
}

impl State<'_> {
    pub(super) fn prepare_process(&mut self, may_crash: bool, detaches: bool) {
        self.detaches = detaches;
        if let Some(faults) = &mut self.faults {
            faults.crash_in = may_crash.then(|| faults.rng.u64(..faults.longest_life));
        }
    }

    pub(super) fn stop_faults(&mut self) {
        self.prepare_process(false, false);
        if let Some(faults) = &mut self.faults {
            faults.remaining = 0;
        }
    }

    /// The rows that were left open, and then those that have not begun.
    pub(super) fn rows_to_run(&self) -> Vec<(usize, RowStart)> {
        let start_of = |(index, row): (usize, &RowRecord)| {
            let continues = row
                .outcome
                .as_ref()
                .is_some_and(|outcome| outcome.continues);
            match row.state() {
                RowState::Pending => Some((index, RowStart::New)),
                RowState::Unknown => continues.then_some((index, RowStart::InDoubt)),
                _ => continues.then_some((index, RowStart::Open)),
            }
        };
        let mut rows: Vec<_> = self.rows.iter().enumerate().filter_map(start_of).collect();
        rows.sort_by_key(|(_, start)| *start == RowStart::New);
        rows
    }

    /// Reads the rows that a crash left open from what remains of their journals.
    pub(super) fn recover(&mut self) -> Checked {
        self.has_crashed = false;
        for row in self.rows.iter_mut().filter(|row| row.is_open) {
            row.is_open = false;
            if let Some(faults) = &mut self.faults {
                let surviving = faults
                    .rng
                    .usize(row.journal.synced..=row.journal.bytes.len());
                row.journal.truncate(surviving);
            }
            row.outcome = row.replay()?.map(|replayed| match replayed.report() {
                Some(report) => RowOutcome::of_report(report),
                None => RowOutcome::of_crash(&replayed.status()),
            });
        }
        self.violation.take().map_or(Ok(()), Err)
    }

    fn count_toward_crash(&mut self) {
        if let Some(left) = self
            .faults
            .as_mut()
            .and_then(|faults| faults.crash_in.as_mut())
        {
            self.has_crashed |= *left == 0;
            *left = left.saturating_sub(1);
        }
    }

    /// With the response comes the entry that it has added to the row's unanswered submits.
    fn respond(
        &mut self,
        now: Duration,
        row: usize,
        step: StepId,
        request: &Request,
    ) -> Option<(Playback, Option<Duration>)> {
        if self.has_crashed {
            return None;
        }
        self.count_toward_crash();
        let (servers, row) = (&mut self.servers, self.rows.get_mut(row)?);
        let key = servers
            .source(step, request)
            .and_then(|source| source.call.idempotency_key.as_ref());
        let unanswered = is_submit(request)
            .then(|| now.saturating_add(key.map(|key| key.valid).unwrap_or_default()));
        row.unanswered.extend(unanswered);
        if let Some(refusal) = servers.at_position(&mut row.position, |servers| {
            servers.refuse(now, step, request)
        }) {
            return Some((refusal, unanswered));
        }
        let faults = self
            .faults
            .as_mut()
            .filter(|_| !matches!(request, Request::Save(_)));
        let fault = faults
            .and_then(Faults::pick)
            .and_then(|cause| failing(request, cause, None));
        row.met_fault |= fault.is_some();
        let playback = match fault {
            Some(fault) if !may_have_run(request, &fault) => fault,
            fault => {
                let answer = row.answer(servers, now, step, request, self.faults.is_some());
                fault.unwrap_or(answer)
            }
        };
        Some((playback, unanswered))
    }
}

impl BatchHost for World<'_> {
    fn machine(&self, index: usize) -> Result<Machine, Failure> {
        let state = &mut *self.state();
        let mut policy = StopPolicy::default();
        (policy.in_batch, policy.detach) = (true, state.detaches);
        let row = state.rows.get_mut(index).filter(|_| !state.has_crashed);
        let row =
            row.ok_or_else(|| Failure::new(FailureKind::Failed, "the process has crashed"))?;
        row.is_open = true;
        let replayed = match row
            .outcome
            .as_ref()
            .is_some_and(|outcome| outcome.has_started)
        {
            true => row.replay().unwrap_or_default(),
            false => None,
        };
        row.journal
            .truncate(replayed.as_ref().map_or(0, Replayed::intact_len) as usize);
        let Some(replayed) = replayed else {
            state.runs_started += 1;
            let machine = self.batch.new_machine(index, state.runs_started, policy)?;
            return Ok(machine.journaled(Value::Null));
        };
        let inputs = self.batch.inputs(index);
        let mut resume = Resume::default();
        (resume.policy, resume.now) = (policy, self.clock.system_time());
        resume.command = Some(self.batch.simulation.command.clone());
        let flags = inputs.flags.into_iter();
        resume.secrets = flags
            .filter(|(name, _)| inputs.secrets.contains(name))
            .collect();
        replayed.resume(resume)
    }

    async fn send(&self, row: usize, request: Request, progress: Progress) -> Result<Reply, Fault> {
        let step = progress.attempt().step();
        let response = self.state().respond(self.clock.now(), row, step, &request);
        let Some((playback, unanswered)) = response else {
            return pending().await;
        };
        let may_have_run = may_have_run(&request, &playback);
        let outcome = playback.play(&self.clock, &progress).await;
        let is_clear = !may_have_run || error_of(&request, &outcome).is_none();
        let state = &mut *self.state();
        if let Some(row) = state
            .rows
            .get_mut(row)
            .filter(|_| is_clear && !state.has_crashed)
            && let Some(place) = row
                .unanswered
                .iter()
                .position(|entry| Some(*entry) == unanswered)
        {
            row.unanswered.swap_remove(place);
        }
        outcome
    }

    fn append(&self, row: usize, lines: &[u8], sync: bool) -> io::Result<()> {
        let state = &mut *self.state();
        let crashed = || io::Error::other("the process has crashed");
        if state.has_crashed {
            return Err(crashed());
        }
        if sync {
            state.count_toward_crash();
        }
        let row = state.rows.get_mut(row).ok_or_else(crashed)?;
        row.journal.append(lines, sync && !state.has_crashed);
        if state.has_crashed {
            // The record may be that of a submit, or of its reply.
            row.unanswered.push(Duration::ZERO);
            return Err(crashed());
        }
        Ok(())
    }

    fn finish(&self, row: usize, outcome: &RowOutcome, report: Option<Report>) {
        let state = &mut *self.state();
        let Some(row) = state.rows.get_mut(row).filter(|_| !state.has_crashed) else {
            return;
        };
        (row.is_open, row.outcome) = (false, Some(outcome.clone()));
        row.journal.synced = row.journal.bytes.len();
        let checked = row.replay().and_then(|replayed| {
            match replayed.as_ref().and_then(Replayed::report) == report.as_ref() {
                true => Ok(()),
                false => Invariant::Replay.fail("a row's report differs"),
            }
        });
        state.violation = state.violation.take().or(checked.err());
        if outcome.state == RowState::Done {
            row.journal = JournalDisk::default();
        }
    }
}
