//! Fault exploration: runs a simulation many times under injected faults, and checks invariants.
//!
//! A first run without faults is recorded as the `baseline`. Each `trial` then runs the engine in
//! an `environment` with a simulated `server` and disks, where `fault_injection` decides what goes
//! wrong. The `judge` compares what the engine does and reports with what really happened.

mod announcements;
mod baseline;
mod batch;
mod calls;
mod declarations;
mod download_parts;
mod envelope_edit;
mod environment;
mod fault_effects;
mod fault_injection;
mod invariant;
mod journal_disk;
mod judge;
mod keyed_jobs;
mod links;
mod output_disk;
mod process;
mod server;
mod summary;
mod trial;
mod wall_clock;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use stepgraph_engine::{Plan, Recording, StepId};
use stepgraph_schema::mask::{DISTINCTIVE_LENGTH, encodings};

use crate::servers::{ScriptCursors, ScriptedServers};
use crate::simulation::Trace;
use crate::{Script, SimError, Simulation};
use baseline::Baseline;
pub(crate) use batch::BatchExplorer;
use declarations::Declarations;
use environment::Environment;
use fault_injection::{FaultSchedule, InjectedFault, site};
pub use invariant::Violation;
pub use judge::KeyUse;
pub(crate) use server::may_have_run;
pub use summary::Exploration;
pub use trial::Trial;
use trial::TrialRunner;

/// Each step costs a run for each kind of fault, so a long pipeline is only sampled.
const MAX_SITES: usize = 100;

/// A simulation and its script, prepared for many faulted runs.
#[derive(Debug)]
pub struct Explorer<'a> {
    /// Once the baseline is recorded, its lookups read the simulated server's lists.
    simulation: Simulation,
    declared: Declarations<'a>,
    /// The script as the baseline has left it.
    script: ScriptedServers<'a>,
    baseline: Baseline,
    /// The steps that sent something in the baseline.
    steps: Vec<StepId>,
    requests: u64,
    /// Each secret flag in each of its encodings.
    secrets: BTreeSet<String>,
}

impl<'a> Explorer<'a> {
    /// Plays the run as it is scripted, and records it.
    pub fn new(simulation: &'a Simulation, script: &'a Script) -> Result<Self, SimError> {
        let (command, inputs) = (&simulation.command, &simulation.inputs);
        let definition = command.definition().to_string();
        // A short secret may appear by chance, and so may one that the envelope spells out.
        let secrets = simulation.secret_texts();
        let secrets = secrets.filter(|secret| secret.len() >= DISTINCTIVE_LENGTH);
        let forms = secrets
            .flat_map(|secret| encodings(&secret))
            .map(|(_, form)| form);
        let secrets = forms.filter(|form| !definition.contains(form)).collect();
        let mut explorer = Self {
            simulation: simulation.clone(),
            declared: Declarations {
                pipeline: command.pipeline(),
                timing: inputs.timing,
            },
            script: ScriptedServers::new(script, Some(command.pipeline())),
            baseline: Baseline::default(),
            steps: Vec::new(),
            requests: simulation.run(script)?.traffic.requests,
            secrets,
        };
        let constants = definition + &json!([inputs.flags, inputs.arguments]).to_string();
        let (baseline, cursors) = explorer.record_baseline(constants);
        explorer.steps = baseline.steps().collect();
        explorer.script.cursors = cursors;
        explorer.baseline = baseline;
        explorer.simulate_lookups();
        Ok(explorer)
    }

    fn simulate_lookups(&mut self) {
        if let Some(command) = envelope_edit::with_simulated_lookups(&self.simulation.command) {
            self.simulation.plan = Plan::compile(&command);
            self.simulation.command = command;
        }
    }

    fn record_baseline(&self, constants: String) -> (Baseline, ScriptCursors) {
        let environment = Environment::new(self, FaultSchedule::none());
        environment.state().recording = Some(Vec::new());
        environment.state().server.has_scripted_lookups = true;
        // An invariant that breaks here breaks again in the trial without faults.
        let report = TrialRunner::new(self, &environment, None).run_to_end();
        let state = &mut *environment.state();
        let exchanges = state.recording.take().unwrap_or_default();
        let announced = std::mem::take(&mut state.judge.announced);
        let replay = || Recording::read(&state.journal.bytes[..])?.replay(|_, _| ());
        let replayed = LazyCell::new(replay);
        let value_of = |step| replayed.as_ref().ok()?.value(step);
        let mut baseline = Baseline::new(exchanges, announced, self.declared, constants, value_of);
        baseline.is_comparable &= !state.judge.has_raced_job_id;
        baseline.succeeded = report.is_ok_and(|report| report.failure.is_none());
        let files = state.output.files.iter();
        baseline.files = files
            .map(|(path, file)| (file.step, path.clone()))
            .collect();
        (baseline, std::mem::take(&mut state.server.script.cursors))
    }

    /// A run with a journal and no injected fault.
    pub fn run_without_faults(&self) -> Trial {
        self.run_trial(FaultSchedule::none(), None)
    }

    /// A run under the faults that `seed` decides.
    pub fn run_seed(&self, seed: u64, trace: Trace<'_>) -> Trial {
        self.run_trial(FaultSchedule::random(seed, self.requests), trace)
    }

    /// A run with one crash, which leaves the first `bytes` of the journal.
    pub fn crash_at(&self, bytes: usize, trace: Trace<'_>) -> Trial {
        self.run_trial(FaultSchedule::crash_at_byte(bytes), trace)
    }

    pub(crate) fn explore(&self, seeds: impl IntoIterator<Item = u64>) -> Exploration {
        let mut exploration = Exploration::default();
        for seed in seeds {
            exploration.add_seeded(&self.simulation, seed, self.run_seed(seed, None));
        }
        let unfaulted = self.run_without_faults();
        exploration.add_violation(unfaulted.violation, None);
        let usual_exit = unfaulted.report.map(|report| report.exit_code());
        let sites: BTreeMap<_, _> = self.steps.iter().map(|step| (site(*step), *step)).collect();
        exploration.untried = sites.len().saturating_sub(MAX_SITES);
        for (site, step) in sites.into_iter().take(MAX_SITES) {
            for fault in InjectedFault::ALL {
                let trial = self.run_trial(FaultSchedule::single(site, fault), None);
                exploration.add_single(&self.simulation, step, fault, usual_exit, trial);
            }
        }
        exploration
    }
}

#[cfg(test)]
mod tests;
