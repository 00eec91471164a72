//! Running a simulation again and again under faults, with its invariants watched.

mod disk;
mod ledger;
mod memory;
mod rules;
mod summary;
mod trial;
mod weather;
mod world;

use std::collections::BTreeMap;
use std::fmt;

use crate::simulation::Trace;
use crate::{Run, Script, SimError, Simulation};
use rules::Rules;
pub use summary::Exploration;
pub use trial::Trial;
use weather::{Mishap, Weather, site};

/// Each step costs a run for each kind of fault, so a long pipeline is only sampled.
const MAX_SITES: usize = 100;

/// A shorter secret may turn up in a journal by chance.
const MIN_SECRET: usize = 8;

/// What the engine promises under any faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Invariant {
    NoRepeat,
    NoLoss,
    Order,
    Deadline,
    Ends,
    Replay,
    Secrecy,
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    invariant: Invariant,
    detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let promise = match self.invariant {
            Invariant::NoRepeat => "a call that may have run is never repeated",
            Invariant::NoLoss => "no job is lost",
            Invariant::Order => "a step waits for those it depends on",
            Invariant::Deadline => "no poll starts after its deadline",
            Invariant::Ends => "every run ends",
            Invariant::Replay => "the journal replays to the same run",
            Invariant::Secrecy => "a secret appears in no output",
        };
        write!(out, "\"{promise}\" is broken: {}", self.detail)
    }
}

/// A simulation and its script, prepared for many faulted runs.
#[derive(Debug)]
pub struct Explorer<'a> {
    simulation: &'a Simulation,
    script: &'a Script,
    rules: Rules,
    secrets: Vec<String>,
    calm: Run,
}

impl<'a> Explorer<'a> {
    /// Plays the run once as it is scripted.
    pub fn new(simulation: &'a Simulation, script: &'a Script) -> Result<Self, SimError> {
        let mut secrets: Vec<_> = simulation.secret_texts().collect();
        secrets.retain(|secret| {
            secret.len() >= MIN_SECRET
                && !simulation.command.definition().to_string().contains(secret)
        });
        Ok(Self {
            simulation,
            script,
            rules: Rules::new(simulation.command.pipeline(), simulation.inputs.timing),
            secrets,
            calm: simulation.run(script)?,
        })
    }

    /// A run with a journal and no added fault.
    pub fn calm(&self) -> Trial {
        self.trial(Weather::calm(), None)
    }

    /// A run under the faults that `seed` decides.
    pub fn mixed(&self, seed: u64, trace: Trace<'_>) -> Trial {
        let (requests, elapsed) = (self.calm.traffic.requests, self.calm.report.elapsed);
        self.trial(Weather::mixed(seed, requests, elapsed), trace)
    }

    /// A run with one crash, which leaves the first `bytes` of the journal.
    pub fn crash_at(&self, bytes: usize, trace: Trace<'_>) -> Trial {
        self.trial(Weather::prefix(bytes), trace)
    }

    pub(crate) fn explore(&self, seeds: impl IntoIterator<Item = u64>) -> Exploration {
        let mut exploration = Exploration::default();
        for seed in seeds {
            exploration.count(self.simulation, seed, self.mixed(seed, None));
        }
        let calm = self.calm();
        let sites: BTreeMap<_, _> = calm.steps.iter().map(|step| (site(*step), *step)).collect();
        exploration.untried = sites.len().saturating_sub(MAX_SITES);
        for (site, step) in sites.into_iter().take(MAX_SITES) {
            for mishap in Mishap::ALL {
                let trial = self.trial(Weather::single(site, mishap), None);
                exploration.probe(self.simulation, step, mishap, &calm, trial);
            }
        }
        exploration
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use stepgraph_schema::Envelope;

    use super::*;
    use crate::Response;

    fn simulation(steps: Value) -> Simulation {
        let envelope = json!({"toolOverrides": {"job": {"pipeline": steps}}}).to_string();
        let envelope = Envelope::parse("e", envelope.as_bytes()).unwrap();
        let call = envelope.invoke(["job"], &()).unwrap();
        Simulation::new(&call.command, call.inputs)
    }

    /// An engine that runs a lax pipeline looks like a faulty one to the rules of a strict one.
    #[test]
    fn an_engine_that_breaks_a_rule_is_caught_with_a_seed_that_shows_it_again() {
        let call = json!({"tool": "t"});
        let poll = |seconds: u32| json!({"tool": "t", "pollUntilField": "s", "pollUntilValue": "done", "pollTimeoutSec": seconds});
        let script = Script::new().tool("t", [Response::content(json!({"s": "busy"}))]);
        for (lax, strict, invariant) in [
            (
                json!([{"tool": "t", "idempotent": true}]),
                json!([call]),
                Invariant::NoRepeat,
            ),
            (json!([poll(5)]), json!([poll(4)]), Invariant::Deadline),
            (
                json!([poll(5), {"tool": "t", "after": []}]),
                json!([poll(5), call]),
                Invariant::Order,
            ),
        ] {
            let lax = simulation(lax);
            let mut explorer = Explorer::new(&lax, &script).unwrap();
            assert!(explorer.explore(0..10).passed());
            explorer.rules = Rules::new(simulation(strict).command.pipeline(), lax.inputs.timing);
            let seed = explorer.explore(0..10).failing_seed().unwrap();
            let violation = explorer.mixed(seed, None).violation.unwrap();
            assert_eq!(violation.invariant, invariant, "{violation}");
        }
    }
}
