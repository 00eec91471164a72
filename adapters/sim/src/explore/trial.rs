//! One run under faults, through all its crashes and resumes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::{
    Clock, Driver, Failure, FailureKind, Machine, Notice, Plan, Recording, Replayed, Report,
    Resume, StopPolicy,
};
use stepgraph_schema::Command;

use super::Explorer;
use super::announcements::Announcements;
use super::envelope_edit::Edit;
use super::environment::Environment;
use super::fault_injection::FaultSchedule;
use super::invariant::{Checked, Invariant, Violation};
use super::judge::KeyUse;
use crate::simulation::{Trace, trace_notice};
use crate::{SimError, timeline};

/// The outcome of one faulted run.
#[derive(Debug, Default)]
pub struct Trial {
    /// The run's end. Crashes and signals are not ends: they are resumed.
    pub report: Option<Report>,
    /// If the run left something to do, the end of `resume` with no more faults.
    pub resumed: Option<Report>,
    /// If that held back a call that may have run, the end of `resume --resend`.
    pub resent: Option<Report>,
    /// The crashes and signals that it went through.
    pub restarts: u32,
    /// It began with a mistake in the envelope, which `resume --reload` corrected.
    pub reloaded: bool,
    /// One step was given `onError: continue`.
    pub continued_on_error: bool,
    /// A process ended early because of `--detach`.
    pub detached: bool,
    /// It sent an HTTP call.
    pub had_http_call: bool,
    /// What keys and lookups had to do.
    pub key_use: KeyUse,
    /// The first invariant that broke.
    pub violation: Option<Violation>,
    /// The faults led to a request that the script has no reply for.
    pub unscripted: Option<SimError>,
    /// The journal at the end.
    pub journal: Vec<u8>,
}

/// Does what a user would: runs the command, and resumes it when it stops.
pub(super) struct TrialRunner<'a, 't> {
    explorer: &'a Explorer<'a>,
    environment: &'a Environment<'a>,
    trace: Trace<'t>,
    trial: Trial,
    /// The envelope as a resume finds it.
    command: Command,
    /// How many of the next processes run with `--detach`.
    detaches: u32,
    /// The faults have stopped.
    is_calm: bool,
    /// The journal as the last process left it, unless it has not even a header.
    replayed: Option<(Replayed, Announcements)>,
}

impl Explorer<'_> {
    pub(super) fn run_trial(&self, faults: FaultSchedule, trace: Trace<'_>) -> Trial {
        let environment = Environment::new(self, faults);
        let mut runner = TrialRunner::new(self, &environment, trace);
        let violation = runner.run().err();
        let mut state = environment.state();
        Trial {
            violation,
            had_http_call: state.server.had_http_call,
            key_use: state.judge.key_use,
            unscripted: state.server.script.script_error.take(),
            journal: std::mem::take(&mut state.journal.bytes),
            ..runner.trial
        }
    }

    fn check_secrecy(&self, place: &str, text: impl FnOnce() -> String) -> Checked {
        if self.secrets.is_empty() {
            return Ok(());
        }
        let text = text();
        if self.secrets.iter().any(|secret| text.contains(secret)) {
            return Invariant::Secrecy.fail(format!("{place} holds one"));
        }
        Ok(())
    }
}

impl<'a, 't> TrialRunner<'a, 't> {
    pub(super) fn new(
        explorer: &'a Explorer<'a>,
        environment: &'a Environment<'a>,
        trace: Trace<'t>,
    ) -> Self {
        Self {
            explorer,
            environment,
            trace,
            trial: Trial::default(),
            command: explorer.simulation.command.clone(),
            detaches: 0,
            is_calm: false,
            replayed: None,
        }
    }

    fn run(&mut self) -> Checked {
        let report = self.run_to_end()?;
        self.environment.state().faults.stop();
        (self.detaches, self.is_calm) = (0, true);
        let report = self.trial.report.insert(report);
        if report.failure.is_none() && !report.is_resumable() {
            return Ok(());
        }
        let report = self.resume_without_faults(None)?;
        if report.is_resumable() && failures(&report).any(|failure| failure.needs_resend) {
            self.trial.resent = Some(self.resume_without_faults(Some(&report))?);
        }
        self.trial.resumed = Some(report);
        Ok(())
    }

    /// Runs the command, and resumes it after each crash and signal.
    pub(super) fn run_to_end(&mut self) -> Checked<Report> {
        let first_plan = self.edit_envelope();
        self.detaches = self.environment.state().faults.pick_detaches();
        let mut machine = self.start(first_plan)?;
        let mut scripted_signal = self.explorer.simulation.interrupt_at;
        let mut has_mistake = self.trial.reloaded;
        loop {
            let report = match self.run_process(machine, scripted_signal.take())? {
                Some(report) => Some(report),
                None => self.crash()?,
            };
            match report {
                Some(report) if is_detached(&report) => self.trial.detached = true,
                Some(report) if has_mistake && report.failure.is_some() => {}
                Some(report) if !is_interrupted(&report) => return Ok(report),
                _ => self.trial.restarts += 1,
            }
            has_mistake = false;
            machine = self.resume(None)?;
        }
    }

    /// Applies the schedule's edit, if it has one, and returns the plan of the first process.
    fn edit_envelope(&mut self) -> Option<Plan> {
        let explorer = self.explorer;
        let (edit, step) = self.environment.state().faults.pick_edit(&explorer.steps)?;
        let edited = edit.apply(&self.command, explorer.declared, step)?;
        self.trace_line(&edit.describe(step));
        let plan = Plan::compile(&edited);
        if edit == Edit::Mistake {
            self.trial.reloaded = true;
        } else {
            (self.trial.continued_on_error, self.command) = (true, edited);
        }
        Some(plan)
    }

    fn next_policy(&mut self) -> StopPolicy {
        let mut policy = StopPolicy::default();
        policy.detach = self.detaches > 0;
        self.detaches = self.detaches.saturating_sub(1);
        policy
    }

    fn start(&mut self, plan: Option<Plan>) -> Checked<Machine> {
        let simulation = &self.explorer.simulation;
        let machine = simulation.machine(plan.as_ref().unwrap_or(&simulation.plan));
        let machine = machine.map_err(|error| Invariant::Replay.violation(error))?;
        Ok(machine
            .stop_policy(self.next_policy())
            .journaled(Value::Null))
    }

    fn resume_without_faults(&mut self, resend_after: Option<&Report>) -> Checked<Report> {
        let machine = self.resume(resend_after)?;
        let report = self.run_process(machine, None)?;
        let report = report.ok_or_else(|| Invariant::Ends.violation("it crashed by itself"))?;
        let (now, state) = (self.environment.now(), &mut *self.environment.state());
        state.judge.check_recovery(&report)?;
        (state.judge).check_settled(now, &state.wall_clock, &state.server.keyed_jobs, &report)?;
        Ok(report)
    }

    /// Runs one process, from its start to its report. There is none after a crash.
    fn run_process(
        &mut self,
        machine: Machine,
        stop_at: Option<Duration>,
    ) -> Checked<Option<Report>> {
        let (environment, explorer, trace) = (self.environment, self.explorer, &mut self.trace);
        let (clock, mut sink, mut secrecy) = (&environment.clock, environment, Ok(()));
        environment.state().process.stop_at = stop_at;
        let observer = |_, notice: &Notice| {
            if secrecy.is_ok() {
                secrecy = explorer.check_secrecy("a notice", || format!("{notice:?}"));
            }
            let mut state = environment.state();
            if !state.has_stopped() {
                state.judge.observe(notice);
                trace_notice(
                    trace,
                    &self.explorer.simulation.command,
                    clock.now(),
                    notice,
                );
            }
        };
        let driver = Driver::new(environment, environment)
            .journal(&mut sink)
            .observe(observer)
            .drain_on(environment.signal(|process| process.drain_at))
            .stop_on(environment.signal(|process| process.stop_at));
        let ended = clock.block_on(until_stopped(environment, driver.run(machine)));
        let report = ended.map_err(|stuck| Invariant::Ends.violation(stuck))?;
        environment.state().violation.take().map_or(secrecy, Err)?;
        explorer.check_secrecy("the journal", || {
            String::from_utf8_lossy(&environment.state().journal.bytes).into()
        })?;
        if let Some(report) = &report {
            self.trace_line(&format!("EXIT {}", report.exit_code()));
            self.check_report(report)?;
        }
        Ok(report)
    }

    fn check_report(&mut self, report: &Report) -> Checked {
        let (explorer, now) = (self.explorer, self.environment.clock.now());
        explorer.check_secrecy("the report", || format!("{report:?}"))?;
        let has_lost_records = self.environment.state().process.has_lost_records;
        if self.replay()? != Some(report) && !has_lost_records {
            return Invariant::Replay.fail("its report differs");
        }
        let state = &mut *self.environment.state();
        state.judge.check_report(now, &state.process, report)?;
        if report.failure.is_none() {
            let has_secret = |path: &str| explorer.simulation.mask(path) != path;
            state.judge.check_files(&state.output, report, has_secret)?;
        }
        Ok(())
    }

    /// Loses some of the journal. What is left may show that the run had just ended.
    fn crash(&mut self) -> Checked<Option<Report>> {
        let lost = self.environment.state().lose_unsynced();
        self.trace_line(&format!("CRASH, and the journal loses {lost} bytes"));
        Ok(self.replay()?.cloned())
    }

    /// Reads the journal as the next process would, and returns the report that it ends with.
    fn replay(&mut self) -> Checked<Option<&Report>> {
        let journal = &self.environment.state().journal.bytes;
        if !journal.contains(&b'\n') {
            return Ok(None);
        }
        let mut announced = Announcements::default();
        let replayed = Recording::read(&journal[..])
            .and_then(|recording| recording.replay(|_, notice| announced.observe(notice)))
            .map_err(|error| Invariant::Replay.violation(error))?;
        Ok(self.replayed.insert((replayed, announced)).0.report())
    }

    /// With `resend_after`, the user has read that report and agrees to repeat the calls it names.
    fn resume(&mut self, resend_after: Option<&Report>) -> Checked<Machine> {
        let (replayed, announced) = self.replayed.take().unzip();
        let mut state = self.environment.state();
        let intact = replayed.as_ref().map_or(0, Replayed::intact_len);
        state.journal.truncate(intact as usize);
        let ended = std::mem::take(&mut state.process);
        if ended.has_crashed || ended.has_lost_records {
            // A validator that the journal has lost must not become current again.
            state.server.links.retire_versions();
        }
        state.judge.restart(&ended, announced.unwrap_or_default())?;
        let (pause, is_set_back) = state.pause(self.environment.now(), self.is_calm);
        if !pause.is_zero() {
            self.trace_line(&format!("{} s pass", pause.as_secs_f64()));
        }
        if is_set_back {
            self.trace_line("the system's clock is set back");
        }
        let Some(replayed) = replayed else {
            // Without a journal to resume, a user runs the command again.
            return self.start(Some(Plan::compile(&self.command)));
        };
        if let Some(report) = resend_after {
            let named = failures(report).filter(|failure| failure.needs_resend);
            state
                .judge
                .allow_resend(named.filter_map(|failure| failure.step));
        }
        let mut resume = Resume::default();
        resume.resend = resend_after.is_some();
        resume.now = state.wall_clock.system_time(self.environment.now());
        resume.policy = self.next_policy();
        resume.command = Some(self.command.clone());
        let secrets = self.explorer.simulation.secrets();
        resume.secrets = secrets
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let machine = replayed.resume(resume);
        machine.map_err(|failure| Invariant::NoDeadEnd.violation(format!("resume says: {failure}")))
    }

    fn trace_line(&mut self, what: &str) {
        if let Some(trace) = &mut self.trace {
            trace(&timeline::line(self.environment.clock.now(), "", what));
        }
    }
}

fn failures(report: &Report) -> impl Iterator<Item = &Failure> {
    report.failure.iter().chain(&report.other_failures)
}

fn is_detached(report: &Report) -> bool {
    failures(report).any(|failure| failure.kind == FailureKind::Pending)
}

fn is_interrupted(report: &Report) -> bool {
    failures(report).any(|failure| matches!(failure.kind, FailureKind::Interrupted(_)))
}

/// Drops `run` where it stands once the process has crashed or broken an invariant.
async fn until_stopped(
    environment: &Environment<'_>,
    run: impl Future<Output = Report>,
) -> Option<Report> {
    let mut run = pin!(run);
    poll_fn(|context| {
        let polled = run.as_mut().poll(context);
        if environment.state().has_stopped() {
            return Poll::Ready(None);
        }
        polled.map(Some)
    })
    .await
}
