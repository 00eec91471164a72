//! The summary of an exploration.

use std::collections::BTreeMap;
use std::fmt;

use stepgraph_engine::{FailureKind, Report, StepId};
use stepgraph_schema::printable;

use super::batch::BatchTrial;
use super::fault_injection::{InjectedFault, Site, site};
use super::{Trial, Violation};
use crate::{SimError, Simulation};

/// The outcome of [`Simulation::explore`].
///
/// `Display` tells how the runs ended, and at which steps a single fault stops the pipeline.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Exploration {
    /// A batch is neither edited nor tried with single faults.
    is_batch: bool,
    runs: u64,
    restarts: u64,
    /// Runs that began with a mistake in the envelope.
    reloaded: u64,
    /// Runs with an added `onError: continue`. How they end says nothing about the real envelope.
    continued_on_error: u64,
    /// By exit code and the step that failed.
    outcomes: BTreeMap<(u8, Option<Site>), Tally>,
    /// Runs that the faults led past the script, and why the first one went there.
    unscripted: Option<(u64, String)>,
    weak_spots: BTreeMap<(Site, u8), WeakSpot>,
    /// Steps that were not tried with single faults.
    pub(super) untried: usize,
    /// The first one, and its seed unless a single fault caused it.
    violation: Option<(Violation, Option<u64>)>,
}

#[derive(Clone, Debug, Default)]
struct Tally {
    label: String,
    runs: u64,
    resumed: u64,
    resent: u64,
    first_seed: u64,
}

#[derive(Clone, Debug)]
struct WeakSpot {
    step: String,
    faults: Vec<&'static str>,
    advice: &'static str,
}

impl Exploration {
    /// Whether every invariant held in every run. Runs that end in an error do not count against it.
    pub fn passed(&self) -> bool {
        self.violation.is_none()
    }

    /// The first seed under which an invariant broke.
    pub fn failing_seed(&self) -> Option<u64> {
        self.violation.as_ref()?.1
    }

    pub(super) fn add_violation(&mut self, violation: Option<Violation>, seed: Option<u64>) {
        if let Some(violation) = violation {
            self.violation.get_or_insert((violation, seed));
        }
    }

    pub(super) fn of_batch() -> Self {
        Self {
            is_batch: true,
            ..Self::default()
        }
    }

    pub(super) fn add_batch(&mut self, seed: u64, trial: BatchTrial, violation: Option<Violation>) {
        self.runs += 1;
        self.restarts += u64::from(trial.restarts);
        if let Some(error) = trial.unscripted {
            self.add_unscripted(seed, &error);
        } else if violation.is_none() {
            let first = || Tally {
                label: format!("exit {}", trial.exit),
                first_seed: seed,
                ..Tally::default()
            };
            self.outcomes
                .entry((trial.exit, None))
                .or_insert_with(first)
                .runs += 1;
        }
        self.add_violation(violation, Some(seed));
    }

    fn add_unscripted(&mut self, seed: u64, error: &SimError) {
        let first = || (0, format!("seed {seed}: {error}"));
        self.unscripted.get_or_insert_with(first).0 += 1;
    }

    pub(super) fn add_seeded(&mut self, simulation: &Simulation, seed: u64, trial: Trial) {
        self.runs += 1;
        self.restarts += u64::from(trial.restarts);
        self.reloaded += u64::from(trial.reloaded);
        self.add_violation(trial.violation, Some(seed));
        if trial.continued_on_error {
            self.continued_on_error += 1;
            return;
        }
        if let Some(error) = trial.unscripted {
            return self.add_unscripted(seed, &error);
        }
        let Some(report) = trial.report else { return };
        let step = report.failure.as_ref().and_then(|failure| failure.step);
        let key = (report.exit_code(), step.map(site));
        let tally = self.outcomes.entry(key).or_insert_with(|| {
            let kind = report
                .failure
                .as_ref()
                .map_or("done", |failure| failure.kind.name());
            let place = step.map(|step| format!(" at {}", step_name(simulation, step)));
            Tally {
                label: format!("exit {} ({kind}){}", key.0, place.unwrap_or_default()),
                first_seed: seed,
                ..Tally::default()
            }
        });
        let succeeded = |report: Option<Report>| report.is_some_and(|end| end.failure.is_none());
        tally.runs += 1;
        if report.failure.is_some() {
            tally.resumed += u64::from(trial.resent.is_none() && succeeded(trial.resumed));
            tally.resent += u64::from(succeeded(trial.resent));
        }
    }

    /// Notes what one `fault` at `step` did to a run that otherwise ends with `usual_exit`.
    pub(super) fn add_single(
        &mut self,
        simulation: &Simulation,
        step: StepId,
        fault: InjectedFault,
        usual_exit: Option<u8>,
        trial: Trial,
    ) {
        if let Some(mut violation) = trial.violation {
            violation.detail += &format!(", after {} at step {step}", fault.name());
            self.violation.get_or_insert((violation, None));
        }
        let failure = trial.report.and_then(|report| report.failure);
        let Some(failure) = failure.filter(|_| trial.unscripted.is_none()) else {
            return;
        };
        let exit = failure.kind.exit_code();
        if fault.is_transient() && usual_exit != Some(exit) {
            let spot = self.weak_spots.entry((site(step), exit));
            let spot = spot.or_insert_with(|| WeakSpot {
                step: step_name(simulation, step),
                faults: Vec::new(),
                advice: advice(failure.kind, failure.step.map(site) == Some(site(step))),
            });
            spot.faults.push(fault.name());
        }
    }
}

/// Leaves out the item, since all items of a for-each are counted together.
fn step_name(simulation: &Simulation, step: StepId) -> String {
    let mut name = simulation.plan.describe(step);
    if let Some(item) = step.item() {
        name = name.replacen(&format!(", item {item}"), "", 1);
    }
    printable(&name).into()
}

impl fmt::Display for Exploration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (runs, restarts) = (self.runs, self.restarts);
        write!(
            out,
            "runs under faults: {runs}; crashes and signals resumed: {restarts}"
        )?;
        if !self.is_batch {
            write!(out, "; reloads: {}", self.reloaded)?;
        }
        for ((exit, _), tally) in &self.outcomes {
            write!(out, "\n{:>8}  {}", tally.runs, tally.label)?;
            if *exit != 0 {
                write!(out, ", first with seed {}", tally.first_seed)?;
            }
            for (count, how) in [(tally.resumed, "resume"), (tally.resent, "resume --resend")] {
                if count > 0 {
                    write!(out, "; `{how}` finishes {count}")?;
                }
            }
        }
        if self.continued_on_error > 0 {
            let count = self.continued_on_error;
            write!(out, "\n{count:>8}  had `onError: continue` added to a step")?;
        }
        if let Some((count, first)) = &self.unscripted {
            write!(out, "\n{count:>8}  left the script; {}", printable(first))?;
        }
        if self.weak_spots.is_empty() && !self.is_batch {
            write!(out, "\nno single fault changes the exit code")?;
        }
        for ((_, exit), spot) in &self.weak_spots {
            let (step, faults) = (&spot.step, spot.faults.join(", "));
            write!(
                out,
                "\none fault at {step} ends the run with exit {exit}: {faults}"
            )?;
            write!(out, "\n  help: {}", spot.advice)?;
        }
        if self.untried > 0 {
            write!(
                out,
                "\nthe last {} steps were not tried with single faults",
                self.untried
            )?;
        }
        match &self.violation {
            None => write!(out, "\nevery invariant held"),
            Some((violation, None)) => write!(out, "\n{violation}"),
            Some((violation, Some(seed))) => write!(out, "\nwith seed {seed}, {violation}"),
        }
    }
}

/// `same_step` says that the run failed at the step which the fault struck.
fn advice(kind: FailureKind, same_step: bool) -> &'static str {
    match kind {
        FailureKind::Unknown => {
            "the call may have run, so it is not sent again; \
             give the step an `idempotencyKey` or a `lookup`, or \"idempotent\": true if a second \
             call does no harm"
        }
        FailureKind::Timeout => {
            "the job finishes only just before its timeout; raise `pollTimeoutSec`"
        }
        _ if same_step => "the step has no retries left; raise `attempts` in its `retry`",
        _ => {
            "a later step cannot do without this one's value; check this one's `retry` and `onError`"
        }
    }
}
