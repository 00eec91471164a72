//! What the engine has said about its steps, while it runs or when its journal is replayed.

use std::collections::{BTreeMap, BTreeSet};

use stepgraph_engine::{AttemptId, FailureKind, Notice, StepId};

#[derive(Clone, Debug, Default)]
pub(super) struct Announcements {
    pub(super) done: BTreeSet<StepId>,
    pub(super) skipped: BTreeSet<StepId>,
    /// How each step that has failed did so last.
    pub(super) failures: BTreeMap<StepId, FailureKind>,
    /// Steps whose last failure did not stop the run.
    pub(super) tolerated: BTreeSet<StepId>,
    /// The attempts whose responses the engine has.
    pub(super) answered: BTreeSet<AttemptId>,
    /// Each step's newest attempt.
    newest: BTreeMap<StepId, AttemptId>,
    /// The indexes of the top-level steps that are done or skipped.
    pub(super) finished_indexes: BTreeSet<usize>,
}

impl Announcements {
    pub(super) fn observe(&mut self, notice: &Notice) {
        match notice {
            Notice::Sent { attempt, .. } => _ = self.newest.insert(attempt.step(), *attempt),
            Notice::Settled { attempt, .. } => _ = self.answered.insert(*attempt),
            Notice::Done { step, .. } | Notice::Skipped { step, .. } => {
                self.forget(*step);
                match notice {
                    Notice::Done { .. } => self.done.insert(*step),
                    _ => self.skipped.insert(*step),
                };
                if step.item().is_none() {
                    self.finished_indexes.insert(step.index());
                }
            }
            Notice::Failed {
                failure, tolerated, ..
            } => {
                if let Some(step) = failure.step {
                    self.forget(step);
                    self.failures.insert(step, failure.kind);
                    self.tolerated.extend(tolerated.then_some(step));
                }
            }
            _ => {}
        }
    }

    fn forget(&mut self, step: StepId) {
        self.done.remove(&step);
        self.skipped.remove(&step);
        self.failures.remove(&step);
        self.tolerated.remove(&step);
    }

    pub(super) fn is_finished(&self, step: StepId) -> bool {
        self.done.contains(&step) || self.skipped.contains(&step)
    }

    /// The step is in a for-each that is done or skipped.
    pub(super) fn is_in_finished_for_each(&self, step: StepId) -> bool {
        step.item().is_some() && self.finished_indexes.contains(&step.index())
    }

    /// The steps whose newest request has no response.
    pub(super) fn unanswered(&self) -> impl Iterator<Item = StepId> {
        let attempts = self.newest.values();
        let open = attempts.filter(|attempt| !self.answered.contains(attempt));
        open.map(|attempt| attempt.step())
    }
}
