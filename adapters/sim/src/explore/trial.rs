//! One run under faults, through all its crashes and resumes.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::{
    AttemptId, Clock, Driver, FailureKind, Machine, Notice, Recording, Replayed, Report, Resume,
    StepId,
};

use super::weather::Weather;
use super::world::World;
use super::{Explorer, Invariant, Violation};
use crate::simulation::{Trace, interrupt_at, trace_notice};
use crate::{SimError, timeline};

/// What came of one faulted run.
#[derive(Debug, Default)]
pub struct Trial {
    /// The run's end. Crashes and signals are not ends: they are resumed.
    pub report: Option<Report>,
    /// After a failure, the end of `resume` with no more faults.
    pub resumed: Option<Report>,
    /// If that failed for a call that may have run, the end of `resume --resend`.
    pub resent: Option<Report>,
    /// The crashes and signals that it went through.
    pub restarts: u32,
    /// The first invariant that broke.
    pub violation: Option<Violation>,
    /// The faults led to a request that the script has no reply for.
    pub unscripted: Option<SimError>,
    /// The journal at the end.
    pub journal: Vec<u8>,
    pub(super) steps: Vec<StepId>,
}

struct Player<'a, 't> {
    explorer: &'a Explorer<'a>,
    world: &'a World<'a>,
    trace: Trace<'t>,
    trial: Trial,
    /// The journal as the last process left it, unless it has not even a header.
    left: Option<Left>,
}

struct Left {
    replayed: Replayed,
    /// The attempts whose answers it holds.
    kept: BTreeSet<AttemptId>,
    done: BTreeSet<StepId>,
}

type Checked<T> = Result<T, Violation>;

fn broken(invariant: Invariant, detail: impl ToString) -> Violation {
    let detail = detail.to_string();
    Violation { invariant, detail }
}

impl Explorer<'_> {
    pub(super) fn trial(&self, weather: Weather, trace: Trace<'_>) -> Trial {
        let world = World::new(self.script, &self.rules, weather);
        let mut player = Player {
            explorer: self,
            world: &world,
            trace,
            trial: Trial::default(),
            left: None,
        };
        let violation = player.play().err();
        let mut state = world.state();
        Trial {
            violation: state.ledger.violation.take().or(violation),
            unscripted: state.servers.script_error.take(),
            journal: std::mem::take(&mut state.disk.bytes),
            steps: state.ledger.steps(),
            ..player.trial
        }
    }
}

impl Player<'_, '_> {
    fn play(&mut self) -> Checked<()> {
        let report = self.run_to_an_end()?;
        self.world.state().weather.clear();
        if self.trial.report.insert(report).failure.is_none() {
            return Ok(());
        }
        let report = self.resume_calmly(false)?;
        let mut failures = report.failure.iter().chain(&report.other_failures);
        let needs_resend = failures.any(|failure| failure.needs_resend);
        if self.trial.resumed.insert(report).failure.is_some() && needs_resend {
            self.trial.resent = Some(self.resume_calmly(true)?);
        }
        Ok(())
    }

    /// Ends, because the weather has only so many crashes and signals.
    fn run_to_an_end(&mut self) -> Checked<Report> {
        let mut machine = self.start()?;
        let mut scripted_signal = self.explorer.simulation.interrupt_at;
        loop {
            let added_signal = self.world.state().weather.signal_after();
            let report = match self.process(machine, scripted_signal.take().or(added_signal))? {
                Some(report) => Some(report),
                None => self.crash()?,
            };
            match report {
                Some(report) if !interrupted(&report) => return Ok(report),
                _ => self.trial.restarts += 1,
            }
            machine = self.resume(false)?;
        }
    }

    fn resume_calmly(&mut self, resend: bool) -> Checked<Report> {
        let machine = self.resume(resend)?;
        let report = self.process(machine, None)?;
        report.ok_or_else(|| broken(Invariant::Ends, "it crashed without a cause"))
    }

    fn start(&self) -> Checked<Machine> {
        let machine = self.explorer.simulation.machine();
        let machine = machine.map_err(|error| broken(Invariant::Replay, error))?;
        Ok(machine.journaled(Value::Null))
    }

    /// One process, from its start to its report or its crash.
    fn process(&mut self, machine: Machine, signal: Option<Duration>) -> Checked<Option<Report>> {
        let (world, explorer, trace) = (self.world, self.explorer, &mut self.trace);
        let (clock, mut sink, mut leak) = (&world.clock, world, None);
        let observer = |_, notice: &Notice| {
            if leak.is_none() {
                leak = explorer.leak("a notice", || format!("{notice:?}")).err();
            }
            if trace.is_some() && !world.state().dead {
                trace_notice(trace, clock.now(), notice);
            }
        };
        let signal = signal.map(|after| clock.now().saturating_add(after));
        let driver = Driver::new(clock, world).journal(&mut sink);
        let driver = driver
            .observe(observer)
            .stop_on(interrupt_at(clock, signal));
        let ended = clock.block_on(unless_dead(world, driver.run(machine)));
        let report = ended.map_err(|stuck| broken(Invariant::Ends, stuck))?;
        leak.map_or(Ok(()), Err)?;
        explorer.leak("the journal", || {
            String::from_utf8_lossy(&world.state().disk.bytes).into()
        })?;
        if let Some(report) = &report {
            explorer.leak("the report", || format!("{report:?}"))?;
            world.state().ledger.reported(report);
            if self.replay()? != Some(report) {
                return Err(broken(Invariant::Replay, "its report differs"));
            }
        }
        Ok(report)
    }

    /// Loses some of the journal. What is left may show that the run had just ended.
    fn crash(&mut self) -> Checked<Option<Report>> {
        let lost = self.world.state().lose_unsynced();
        if let Some(trace) = &mut self.trace {
            let what = format!("CRASH, and the journal loses {lost} bytes");
            trace(&timeline::line(self.world.clock.now(), "", &what));
        }
        Ok(self.replay()?.cloned())
    }

    /// Reads the journal as the next process would, and gives the report that it ends with.
    fn replay(&mut self) -> Checked<Option<&Report>> {
        let journal = &self.world.state().disk.bytes;
        if !journal.contains(&b'\n') {
            return Ok(None);
        }
        let (mut kept, mut done) = (BTreeSet::new(), BTreeSet::new());
        let replayed = Recording::read(&journal[..]).and_then(|recording| {
            recording.replay(|_, notice: &Notice| match notice {
                Notice::Settled { attempt, .. } => _ = kept.insert(*attempt),
                Notice::Done { step, .. } => _ = done.insert(*step),
                _ => {}
            })
        });
        let replayed = replayed.map_err(|error| broken(Invariant::Replay, error))?;
        Ok(self
            .left
            .insert(Left {
                replayed,
                kept,
                done,
            })
            .replayed
            .report())
    }

    /// Without a journal to resume, a user would run the command again.
    fn resume(&mut self, resend: bool) -> Checked<Machine> {
        let Some(Left {
            replayed,
            kept,
            done,
        }) = self.left.take()
        else {
            self.world.state().restart(0, &BTreeSet::new());
            return self.start();
        };
        let intact = replayed.intact_len() as usize;
        self.world.state().restart(intact, &kept);
        if resend {
            self.world.state().ledger.allow_resend(&done);
        }
        let simulation = self.explorer.simulation;
        let mut resume = Resume::default();
        resume.resend = resend;
        resume.command = Some(simulation.command.clone());
        let secrets = simulation.secrets();
        resume.secrets = secrets
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let machine = replayed.resume(resume);
        machine.map_err(|failure| broken(Invariant::Replay, format!("resume says: {failure}")))
    }
}

impl Explorer<'_> {
    fn leak(&self, place: &str, text: impl FnOnce() -> String) -> Checked<()> {
        let text = if self.secrets.is_empty() {
            String::new()
        } else {
            text()
        };
        if self.secrets.iter().any(|secret| text.contains(secret)) {
            return Err(broken(Invariant::Secrecy, format!("{place} holds one")));
        }
        Ok(())
    }
}

fn interrupted(report: &Report) -> bool {
    let mut failures = report.failure.iter().chain(&report.other_failures);
    failures.any(|failure| matches!(failure.kind, FailureKind::Interrupted(_)))
}

/// Drops `run` where it stands once the process has crashed.
async fn unless_dead(world: &World<'_>, run: impl Future<Output = Report>) -> Option<Report> {
    let mut run = pin!(run);
    poll_fn(|context| {
        let polled = run.as_mut().poll(context);
        if world.state().dead {
            return Poll::Ready(None);
        }
        polled.map(Some)
    })
    .await
}
