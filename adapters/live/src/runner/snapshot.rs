//! A read-only view of a run that may be in progress.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use stepgraph_engine::{
    Failure, Plan, Recording, Replayed, Report, RunStatus, StepState, StepStatus,
};

use super::invalid;
use super::journal::open_failure;
use crate::journal_file;

/// A run as its journal had it when it was read. It holds no lock, so the run may have gone on.
#[derive(Debug)]
pub struct RunSnapshot {
    replayed: Replayed,
    host: Value,
    secret_flags: Vec<String>,
    is_running: bool,
}

impl RunSnapshot {
    /// Reads and replays the journal at `path`.
    ///
    /// # Errors
    /// If it is missing, damaged, or from a newer release.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Failure> {
        let path = path.as_ref();
        let refuse = |cause| invalid(format!("cannot read {}: {cause}", path.display()));
        // Checked before and after reading, so that a run that starts or ends meanwhile does not
        // pass for crashed.
        let was_running = journal_file::is_in_use(path);
        let reader = journal_file::read_unlocked(path).map_err(open_failure)?;
        let recording = Recording::read(reader).map_err(refuse)?;
        let host = recording.host().clone();
        let secret_flags = recording
            .secret_flags()
            .into_iter()
            .map(str::to_owned)
            .collect();
        let replayed = recording.replay_low_memory(true).map_err(refuse)?;
        let is_running =
            replayed.report().is_none() && (was_running || journal_file::is_in_use(path));
        Ok(Self {
            replayed,
            host,
            secret_flags,
            is_running,
        })
    }

    /// The plan that the run had last, without the literal text of its steps' headers.
    pub fn plan(&self) -> &Plan {
        self.replayed.plan()
    }

    /// The run's [`RunOptions::host`](super::RunOptions::host).
    pub fn host(&self) -> &Value {
        &self.host
    }

    /// The secret flags that were set, whose values a resume needs again.
    pub fn secret_flags(&self) -> &[String] {
        &self.secret_flags
    }

    /// Whether a process was working on the run.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// How the run ended, unless it is running or has crashed. The result is
    /// [unparsed](Report::parse_result).
    pub fn report(&self) -> Option<&Report> {
        self.replayed.report()
    }

    /// Where each step stands. A running run's call that awaits its reply is not in doubt.
    pub fn status(&self) -> RunStatus {
        let mut status = self.replayed.status();
        if self.is_running {
            let is_awaited =
                |step: &&mut StepStatus| step.state == StepState::Unknown && step.error.is_none();
            let mut awaited = BTreeSet::new();
            for step in status.steps.iter_mut().filter(is_awaited) {
                step.state = StepState::Running;
                awaited.insert(step.step);
            }
            status.doubts.retain(|doubt| !awaited.contains(&doubt.step));
        }
        status
    }
}
