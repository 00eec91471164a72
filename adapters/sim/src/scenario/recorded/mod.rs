//! Turning the journal of a real run into a scenario.

mod credentials;
mod exchange_log;
mod http_reply;

use std::io::BufRead;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{FailureKind, JournalError, Notice, Recording, Report};
use stepgraph_schema::Command;
use stepgraph_schema::mask::UrlMasker;

use super::Scenario;
use super::verdict::job_ids;
use crate::Run;
use crate::timeline::seconds;
use credentials::Credentials;
use exchange_log::{ExchangeLog, Style};

/// A scenario made from a journal, and run once to see that it ends as the real run did.
#[derive(Debug)]
pub struct Recorded {
    /// The scenario's file.
    pub json: String,
    /// What of the run it does not hold.
    pub notes: Vec<&'static str>,
}

/// Why a journal gave no scenario.
#[derive(Debug, thiserror::Error)]
pub enum RecordedError {
    /// The journal does not replay.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The scenario does not behave as the run did.
    #[error("the scenario made from this journal does not end as the run did: {0}")]
    Mismatch(String),
}

/// The real run, up to its first resume.
struct RealRun<'a> {
    exchanges: ExchangeLog<'a>,
    credentials: Credentials,
    resumed: bool,
    last: Duration,
    last_sent: Duration,
    /// Without one, the run succeeded or was cut short.
    failure: Option<FailureKind>,
    report: Option<Report>,
}

impl<'a> RealRun<'a> {
    fn new(command: &'a Command) -> Self {
        Self {
            exchanges: ExchangeLog::new(command),
            credentials: Credentials::default(),
            resumed: false,
            last: Duration::ZERO,
            last_sent: Duration::ZERO,
            failure: None,
            report: None,
        }
    }

    fn observe(&mut self, at: Duration, notice: &Notice) {
        self.resumed |= matches!(notice, Notice::Resumed { .. });
        if self.resumed {
            return;
        }
        self.last = at;
        if matches!(notice, Notice::Sent { .. }) {
            self.last_sent = at;
        }
        self.exchanges.record(at, notice);
        if let Notice::Failed {
            failure, tolerated, ..
        } = notice
        {
            // A call in doubt decides the exit code, whatever else has failed.
            let first = !tolerated && self.failure.is_none();
            if first || failure.kind == FailureKind::Unknown {
                self.failure = Some(failure.kind);
            }
        }
    }

    /// When the run was stopped from outside, if it was.
    fn stopped_at(&self) -> Option<Duration> {
        match &self.report {
            Some(report) => {
                let mut failures = report.failure.iter().chain(&report.other_failures);
                let signal = failures.any(|one| matches!(one.kind, FailureKind::Interrupted(_)));
                signal.then_some(report.elapsed)
            }
            None => match self.failure {
                None | Some(FailureKind::Interrupted(_)) => Some(self.last),
                Some(_) => None,
            },
        }
    }

    /// The `cancelOn` that makes a scenario cancel the jobs, if the run did.
    fn cancel_cause(&self) -> Option<&'static str> {
        self.exchanges.first_cancel()?;
        Some(match self.failure {
            _ if self.stopped_at().is_some() => "interrupt",
            Some(FailureKind::Timeout) => "timeout",
            _ => "failure",
        })
    }

    fn was_detached(&self) -> bool {
        let reports = self.report.iter();
        let mut failures =
            reports.flat_map(|report| report.failure.iter().chain(&report.other_failures));
        failures.any(|failure| failure.kind == FailureKind::Pending)
    }

    fn has_same_exit_as(&self, run: &Run) -> bool {
        let exit = self.report.as_ref().map(Report::exit_code);
        match (
            exit.or(self.failure.map(FailureKind::exit_code)),
            run.report.exit_code(),
        ) {
            // It was either killed, or resumed after a success with tolerated failures.
            (None, _) if self.resumed => true,
            (None | Some(130 | 143), simulated) => simulated != 0,
            (Some(real), simulated) => real == simulated,
        }
    }
}

impl Recorded {
    /// Replays `recording` and writes down its replies, with the URLs' queries and what may be a
    /// credential masked.
    pub fn new<R: BufRead>(recording: Recording<R>) -> Result<Self, RecordedError> {
        let (envelope, mut argv) = recording.command().to_standalone(recording.inputs());
        let timing = recording.inputs().timing;
        for (option, time) in [
            ("poll-timeout", timing.poll_timeout),
            ("poll-interval", timing.poll_interval),
            ("timeout", timing.call_timeout),
        ] {
            argv.extend(time.map(|time| format!("--{option}={}", time.as_secs_f64())));
        }
        let mut base = json!({"envelope": envelope, "argv": argv, "seed": recording.seed()});
        let (command, inputs) = (recording.command().clone(), recording.inputs().clone());
        let mut real_run = RealRun::new(&command);
        let replayed = recording.replay(|at, notice: &Notice| real_run.observe(at, notice))?;
        real_run.report = replayed.report().filter(|_| !real_run.resumed).cloned();
        real_run.credentials = real_run.exchanges.credentials();
        real_run.credentials.add_header_flags(&command, &inputs);
        if let Some(cause) = real_run.cancel_cause() {
            base["cancelOn"] = json!([cause]);
        }
        if real_run.was_detached() {
            base["detach"] = true.into();
        }
        let build_from = |base: &Value, style| {
            let stop_at = real_run.stopped_at();
            let stop_at = stop_at.map(|end| real_run.exchanges.first_cancel().unwrap_or(end));
            // After a signal a run waits for replies but sends nothing. A scenario that stops at
            // its end would go on to requests that have no reply.
            build_scenario(base, &real_run, style, stop_at).or_else(|error| {
                stop_at.ok_or(error)?;
                build_scenario(base, &real_run, style, Some(real_run.last_sent))
            })
        };
        // A live run is paced, so its items may have outlasted more 429s than they have attempts.
        let mut paced = base.clone();
        paced["throttle"] = json!({});
        let build = |style| {
            build_from(&base, style).or_else(|error| build_from(&paced, style).or(Err(error)))
        };
        let with_urls = real_run
            .exchanges
            .has_http_calls()
            .then_some(Style::WithUrls);
        let mut readable = [Style::Short].into_iter().chain(with_urls).map(build);
        let same = readable.find(|built| matches!(built, Ok((_, true))));
        let built = same.unwrap_or_else(|| build(Style::Exact));
        let (mut scenario, same_result) = built.map_err(RecordedError::Mismatch)?;
        let mut notes = Vec::new();
        if real_run.resumed {
            notes.push("the scenario holds the run up to its first resume");
        }
        if !same_result && let Some(expect) = scenario["expect"].as_object_mut() {
            expect.retain(|field, _| field != "result" && field != "files");
            notes.push("the scenario expects no result, since the simulated one differs");
        }
        let json = format!("{scenario:#}\n");
        let verdict = parse(&json).map_err(RecordedError::Mismatch)?.check();
        if !verdict.passed() {
            return Err(RecordedError::Mismatch(verdict.to_string()));
        }
        Ok(Self { json, notes })
    }
}

fn parse(json: &str) -> Result<Scenario, String> {
    Scenario::parse("the scenario", json.as_bytes()).map_err(|errors| errors.to_string())
}

/// A scenario that exits as the run did, and whether its result is the same too.
fn build_scenario(
    base: &Value,
    real_run: &RealRun<'_>,
    style: Style,
    stop_at: Option<Duration>,
) -> Result<(Value, bool), String> {
    let mut masker = UrlMasker::new()?;
    let credentials = &real_run.credentials;
    let (mut scenario, mut replies) =
        (base.clone(), real_run.exchanges.replies(style, credentials));
    credentials.mask(&mut scenario["argv"]);
    credentials.mask(&mut replies);
    masker.mask(&mut scenario["argv"]);
    masker.mask(&mut replies);
    masker.mask_envelope(&mut scenario["envelope"]);
    if let Some(time) = stop_at {
        // A moment later, so that the last replies are in.
        scenario["interruptAtSec"] = seconds(time.saturating_add(Duration::from_millis(1))).into();
    }
    for (field, list) in replies.as_object_mut().into_iter().flatten() {
        scenario[field] = list.take();
    }
    scenario["expect"] = json!({"exit": 0});
    let parsed = parse(&scenario.to_string())?;
    let simulation = parsed
        .simulation()
        .ok_or_else(|| parsed.check().to_string())?;
    let run = simulation
        .run(parsed.script())
        .map_err(|error| error.to_string())?;
    if !real_run.has_same_exit_as(&run) {
        return Err(format!("it gives exit {}", run.report.exit_code()));
    }
    let expect = &mut scenario["expect"];
    expect["exit"] = run.report.exit_code().into();
    for (name, count) in real_run.exchanges.call_counts() {
        // Real timers run late, so a real poll that timed out made fewer calls.
        if run.traffic.calls(&name) == count {
            expect["calls"][name] = count.into();
        }
    }
    let really_cancelled = real_run
        .report
        .as_ref()
        .map(|real| job_ids(&real.cancelled));
    if let Some(ids) =
        really_cancelled.filter(|ids| !ids.is_empty() && *ids == job_ids(&run.report.cancelled))
    {
        expect["cancelled"] = ids.into();
    }
    let Some(real) = real_run
        .report
        .as_ref()
        .filter(|real| real.failure.is_none())
    else {
        return Ok((scenario, true));
    };
    let mut real_result = real.result.clone();
    credentials.mask(&mut real_result);
    let same_result = masker.equal_without_queries(&real_result, &run.report.result);
    expect["files"] = run.report.files.into();
    expect["result"] = run.report.result;
    Ok((scenario, same_result))
}
