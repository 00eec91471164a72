//! Makes a row's machine, from its flags or from its journal.

use std::io::Cursor;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stepgraph_engine::{Failure, JournalError, Machine, Plan, Recording, Replayed, Resume};
use stepgraph_schema::{Command, Inputs};

use crate::runner::internal::usage_failure;
use crate::runner::{invalid, paced};

/// What a batch does with a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Run it from its start.
    Start,
    /// Go on where its run was left.
    Continue,
    /// Go on from the step that failed.
    Retry,
    /// Send its calls in doubt again.
    Resend,
    /// Take this as the reply to its first call in doubt.
    Adopt(Box<Value>),
    /// Cancel its jobs.
    Cancel,
}

/// What the machines of one batch's rows have in common.
#[derive(Debug)]
pub struct RowMachines {
    plan: Plan,
    /// Its command is the one that the envelope has now.
    resume: Resume,
    reload: bool,
}

/// A row's journal, replayed to its end.
#[derive(Debug)]
pub struct StoredJournal {
    replayed: Replayed,
    secret_flags: Vec<String>,
}

/// Why a row cannot be continued.
#[derive(Debug)]
pub enum Unresumable {
    /// Its journal does not replay, for this reason.
    Damaged(String),
    /// What was asked for does not fit its run.
    Refused(Failure),
}

impl From<JournalError> for Unresumable {
    fn from(cause: JournalError) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl StoredJournal {
    /// Replays `lines`.
    pub fn read(lines: &[u8]) -> Result<Self, Unresumable> {
        let recording = Recording::read(Cursor::new(lines))?;
        let secret_flags = recording.secret_flags().into_iter().map(str::to_owned);
        Ok(Self {
            secret_flags: secret_flags.collect(),
            replayed: recording.replay_low_memory(true)?,
        })
    }

    /// The command that the run had last.
    pub fn command(&self) -> &Command {
        self.replayed.plan().command()
    }
}

impl RowMachines {
    /// New rows follow `plan`, and take their times and their policy from `resume`. With `reload`,
    /// the command in `resume` replaces that of each journal.
    pub fn new(plan: Plan, mut resume: Resume, reload: bool) -> Self {
        resume.policy.in_batch = true;
        (resume.policy, resume.low_memory) = (paced(resume.policy), true);
        Self {
            plan,
            resume,
            reload,
        }
    }

    /// The machine of a new run. It is not yet journaled.
    pub fn start(&self, mut inputs: Inputs) -> Result<Machine, Failure> {
        inputs.timing = self.resume.timing.or(inputs.timing);
        let machine = Machine::new(&self.plan, inputs, fastrand::u64(..))?;
        Ok(machine.stop_policy(self.resume.policy).low_memory(true))
    }

    /// The machine that goes on with `journal`. `flags` is asked only if secret flags are needed,
    /// and gives `None` to leave them to the batch's own.
    pub fn resume(
        &self,
        journal: StoredJournal,
        action: &Action,
        flags: impl FnOnce() -> Option<Result<Map<String, Value>, Failure>>,
    ) -> Result<Machine, Failure> {
        let mut resume = self.resume.clone();
        resume.now = Some(SystemTime::now());
        resume.command = self.command_for(journal.command())?;
        if !journal.secret_flags.is_empty()
            && let Some(flags) = flags()
        {
            resume.secrets = flags?;
            (resume.secrets).retain(|name, _| journal.secret_flags.contains(name));
        }
        let replayed = journal.replayed;
        match action {
            Action::Retry => {
                let has_failed = replayed.report().is_some_and(|run| run.failure.is_some());
                let is_certain = replayed.status().doubts.is_empty();
                resume.resend = has_failed && is_certain;
                resume.restart_failed_jobs = has_failed;
            }
            Action::Resend => resume.resend = true,
            Action::Adopt(reply) => {
                let status = replayed.status();
                // If no call is in doubt, the reply replaces one that was adopted earlier.
                let step = status.doubts.first().map(|doubt| doubt.step);
                let step = step.or(status.jobs.first().map(|job| job.step));
                let step = step.ok_or_else(|| invalid("it has no call in doubt"))?;
                resume.adopt.insert(step, (**reply).clone());
            }
            Action::Cancel => resume.cancel = true,
            Action::Start | Action::Continue => {}
        }
        replayed.resume(resume)
    }

    pub(super) fn reloads(&self) -> bool {
        self.reload
    }

    /// A journal lacks the headers of steps, so those always come from the envelope.
    fn command_for(&self, recorded: &Command) -> Result<Option<Command>, Failure> {
        match &self.resume.command {
            Some(current) if self.reload => Ok(Some(current.clone())),
            Some(current) if recorded.has_step_headers() => {
                let restored = recorded.with_headers_of(current);
                let restored = restored.map_err(|error| usage_failure(&error))?;
                Ok(Some(restored))
            }
            _ => Ok(None),
        }
    }
}
