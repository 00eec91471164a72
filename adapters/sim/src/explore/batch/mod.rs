//! A batch under faults, typed again after each crash and signal until it ends.
//!
//! The `world` has the servers and the ledger, and knows which jobs really started.

mod world;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use stepgraph_engine::{Clock, Failure, FailureKind, Plan, RowState, StepId};

use super::Exploration;
use super::envelope_edit::with_simulated_lookups;
use super::invariant::{Checked, Invariant};
use crate::batch::{Batch, BatchProcess, exit_code};
use crate::simulation::Trace;
use crate::{Script, SimError, lock, timeline};
use world::{Faults, RowRecord, World};

/// Between two processes, in seconds.
const PAUSES: [u64; 5] = [0, 0, 1, 60, 3600];
const MAX_RESTARTS: u32 = 5;

pub(crate) struct BatchExplorer<'a> {
    /// Its lookups read the simulated server's list of jobs.
    batch: Batch,
    script: &'a Script,
    /// Each row's state and jobs without faults.
    baseline: Vec<(RowState, BTreeMap<StepId, u32>)>,
    requests: u64,
    elapsed: Duration,
}

/// The outcome of one faulted batch.
#[derive(Default)]
pub(super) struct BatchTrial {
    pub(super) exit: u8,
    pub(super) restarts: u32,
    pub(super) unscripted: Option<SimError>,
}

/// How a process ended.
enum End {
    Crashed,
    Exited { halt: Option<Failure> },
}

impl<'a> BatchExplorer<'a> {
    /// Plays the batch as it is scripted.
    pub(crate) fn new(batch: &Batch, script: &'a Script) -> Result<Self, SimError> {
        let world = World::new(batch, script, None);
        run_process(batch, &world, None, &Mutex::new(None))?;
        let mut state = world.state();
        state.servers.script_error.take().map_or(Ok(()), Err)?;
        let summary = |row: &RowRecord| (row.state(), row.jobs.clone());
        let mut batch = batch.clone();
        if let Some(command) = with_simulated_lookups(&batch.simulation.command) {
            batch.simulation.plan = Plan::compile(&command);
            batch.simulation.command = command;
        }
        Ok(Self {
            batch,
            script,
            baseline: state.rows.iter().map(summary).collect(),
            requests: state.servers.traffic.requests,
            elapsed: world.clock.now(),
        })
    }

    pub(crate) fn explore(&self, seeds: impl IntoIterator<Item = u64>) -> Exploration {
        let mut exploration = Exploration::of_batch();
        for seed in seeds {
            let mut trial = BatchTrial::default();
            let violation = self.run_trial(seed, &mut trial, None).err();
            exploration.add_batch(seed, trial, violation);
        }
        exploration
    }

    pub(crate) fn trace_seed(&self, seed: u64, trace: Trace<'_>) {
        let _ = self.run_trial(seed, &mut BatchTrial::default(), trace);
    }

    fn run_trial(&self, seed: u64, trial: &mut BatchTrial, trace: Trace<'_>) -> Checked {
        let (mut rng, trace) = (Rng::with_seed(seed), &Mutex::new(trace));
        let restarts = rng.u32(1..=MAX_RESTARTS);
        let faults = Faults::new(rng.fork(), self.requests, restarts);
        let world = World::new(&self.batch, self.script, Some(faults));
        let note = |what: &str| {
            if let Some(trace) = &mut *lock(trace) {
                trace(&format!(
                    "{:8}{}",
                    "",
                    timeline::line(world.clock.now(), "", what)
                ));
            }
        };
        let stuck = |error| Invariant::Ends.violation(error);
        for _ in 0..restarts {
            let share = rng.f64() / f64::from(restarts);
            let signal_at =
                (rng.u8(..3) == 0).then(|| world.clock.now() + self.elapsed.mul_f64(share));
            world
                .state()
                .prepare_process(signal_at.is_none(), rng.u8(..5) == 0);
            let end = run_process(&self.batch, &world, signal_at, trace).map_err(stuck)?;
            trial.restarts += u32::from(end.was_cut_short());
            match end {
                End::Crashed => note("CRASH"),
                End::Exited { halt } => note(&format!("EXIT {}", world.exit_code(halt.as_ref()))),
            }
            world.state().recover()?;
            let pause = Duration::from_secs(rng.choice(PAUSES).unwrap_or_default());
            let paused = world.clock.sleep_until(world.clock.now() + pause);
            world.clock.block_on(paused).map_err(stuck)?;
        }
        world.state().stop_faults();
        let End::Exited { halt } = run_process(&self.batch, &world, None, trace).map_err(stuck)?
        else {
            return Invariant::Ends.fail("it crashed by itself");
        };
        trial.exit = world.exit_code(halt.as_ref());
        note(&format!("EXIT {}", trial.exit));
        let mut state = world.state();
        state.recover()?;
        trial.unscripted = state.servers.script_error.take();
        let may_stop_short = halt.is_some() || trial.unscripted.is_some();
        (state.rows.iter().enumerate())
            .try_for_each(|(index, row)| self.judge(index, row, world.clock.now(), may_stop_short))
    }

    /// Compares where a row stands at the end with what the server did for it.
    fn judge(&self, index: usize, row: &RowRecord, now: Duration, may_stop_short: bool) -> Checked {
        let Some((usual_state, usual_jobs)) = self.baseline.get(index) else {
            return Ok(());
        };
        let (key, state) = (self.batch.key(index), row.state());
        for (step, count) in &row.jobs {
            if *count > usual_jobs.get(step).copied().unwrap_or(1) {
                return Invariant::NoRepeat
                    .fail(format!("step {step} of row `{key}` started {count} jobs"));
            }
        }
        let has_job = !row.jobs.is_empty();
        let broken = match state {
            RowState::Pending if has_job && state != *usual_state => Invariant::NoForgottenJob,
            _ if may_stop_short || *usual_state != RowState::Done => return Ok(()),
            RowState::Unknown if row.may_be_in_doubt(now) => return Ok(()),
            RowState::Unknown => Invariant::NoNeedlessDoubt,
            RowState::Failed if row.met_fault || !has_job => return Ok(()),
            RowState::Done => return Ok(()),
            _ => Invariant::NoDeadEnd,
        };
        broken.fail(format!("row `{key}` is {}", state.name()))
    }
}

impl End {
    fn was_cut_short(&self) -> bool {
        match self {
            Self::Crashed => true,
            Self::Exited { halt } => {
                (halt.as_ref()).is_some_and(|halt| matches!(halt.kind, FailureKind::Interrupted(_)))
            }
        }
    }
}

impl World<'_> {
    fn exit_code(&self, halt: Option<&Failure>) -> u8 {
        exit_code(halt, self.state().rows.iter().map(RowRecord::state))
    }
}

/// Types the command once.
fn run_process(
    batch: &Batch,
    world: &World<'_>,
    drain_at: Option<Duration>,
    trace: &Mutex<Trace<'_>>,
) -> Result<End, SimError> {
    let process = BatchProcess {
        clock: &world.clock,
        trace,
        drain_at,
        stop_at: None,
    };
    let rows = world.state().rows_to_run();
    let mut run = pin!(batch.execute(world, &process, rows));
    world.clock.block_on(poll_fn(|context| {
        let polled = run.as_mut().poll(context);
        match world.state().has_crashed {
            true => Poll::Ready(End::Crashed),
            false => polled.map(|halt| End::Exited { halt }),
        }
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Scenario;

    /// The judge is shown rows that the engine never leaves.
    #[test]
    fn the_judge_sees_a_second_job_a_forgotten_one_and_a_needless_doubt() {
        let scenario = json!({
            "envelope": {"toolOverrides": {"job": {"flags": {"row": {}}, "pipeline": [{"tool": "submit"}]}}},
            "argv": ["job"], "rows": 1, "tools": {"submit": [{"content": {}}]}, "expect": {"exit": 0},
        });
        let scenario = Scenario::parse("test.json", scenario.to_string().as_bytes()).unwrap();
        let explorer = BatchExplorer::new(scenario.batch().unwrap(), scenario.script()).unwrap();
        for (state, jobs, broken) in [
            (RowState::Done, 1, None),
            (RowState::Done, 2, Some(Invariant::NoRepeat)),
            (RowState::Pending, 1, Some(Invariant::NoForgottenJob)),
            (RowState::Running, 1, Some(Invariant::NoDeadEnd)),
            (RowState::Unknown, 1, Some(Invariant::NoNeedlessDoubt)),
        ] {
            let mut row = RowRecord::default();
            row.jobs.insert(StepId::parse("0").unwrap(), jobs);
            let outcome =
                stepgraph_engine::RowOutcome::unstarted(Failure::new(FailureKind::Failed, ""));
            row.outcome.insert(outcome).state = state;
            let judged = explorer.judge(0, &row, Duration::ZERO, false);
            assert_eq!(judged.err().map(|violation| violation.invariant), broken);
        }
    }
}
