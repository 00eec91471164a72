//! Going on from the end of a replay.

use std::fmt;

use serde_json::{Map, Value};
use stepgraph_schema::{Command, Inputs, Timing};

use super::Recorder;
use crate::scheduler::{Happening, Scheduler};
use crate::secrets::Secrets;
use crate::{Failure, FailureKind, Machine, Plan, Report};

/// A run as it stood at the end of its journal.
pub struct Replayed {
    pub(super) scheduler: Scheduler,
    pub(super) recorder: Recorder,
    pub(super) report: Option<Box<Report>>,
    pub(super) intact_len: u64,
}

/// What a resume needs that a journal does not hold.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Resume {
    /// Send again the calls that may have run.
    pub resend: bool,
    /// Times that replace the run's own.
    pub timing: Timing,
    /// The value of each of [`Recording::secret_flags`](crate::Recording::secret_flags).
    pub secrets: Map<String, Value>,
    /// The recorded command with its download headers restored, if it has any.
    pub command: Option<Command>,
}

pub(super) fn secret_flags(inputs: &Inputs) -> impl Iterator<Item = &str> {
    inputs
        .secrets
        .iter()
        .map(String::as_str)
        .filter(|name| inputs.flags.contains_key(*name))
}

impl Replayed {
    /// How the run ended, unless the journal stops short of that, as after a crash.
    pub fn report(&self) -> Option<&Report> {
        self.report.as_deref()
    }

    /// The journal's length without a torn last line. Cut it to this before appending.
    pub fn intact_len(&self) -> u64 {
        self.intact_len
    }

    /// A machine that keeps the finished steps and takes up the others.
    ///
    /// Its [`Effect::Record`](crate::Effect::Record)s continue the journal, and must be stored:
    /// a later resume would otherwise repeat what this one sends.
    pub fn resume(mut self, resume: Resume) -> Result<Machine, Failure> {
        let secrets = self.secrets(resume.secrets)?;
        let plan = &self.scheduler.plan;
        if plan.command().has_download_headers() {
            let restored = resume
                .command
                .filter(|command| command.definition() == plan.command().definition());
            let lacking = "the download headers are not in the journal, and the envelope no longer has the same ones";
            self.scheduler.plan = Plan::compile(
                &restored.ok_or_else(|| Failure::new(FailureKind::Invalid, lacking))?,
            );
        }
        let now = self.scheduler.now;
        let mut machine = Machine::around(self.scheduler, secrets, Some(self.recorder));
        machine.apply(
            now,
            Happening::Resume {
                resend: resume.resend,
                timing: resume.timing,
            },
        );
        Ok(machine)
    }

    fn secrets(&self, values: Map<String, Value>) -> Result<Option<Secrets>, Failure> {
        let recorded = &self.scheduler.inputs;
        let mut given = Inputs::default();
        given.secrets.clone_from(&recorded.secrets);
        given.flags = values;
        let secrets = Secrets::extract(&mut given, self.scheduler.seed)?;
        // Equal placeholders mean that each has a value again.
        let lacking = secret_flags(recorded)
            .filter(|name| given.flags.get(*name) != recorded.flags.get(*name));
        let lacking: Vec<_> = lacking.map(|name| format!("--{name}")).collect();
        if lacking.is_empty() {
            return Ok(secrets);
        }
        let message = format!(
            "secret flags are not in the journal; give {} again as before",
            lacking.join(", ")
        );
        Err(Failure::new(FailureKind::Invalid, message))
    }
}

impl fmt::Debug for Replayed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Replayed")
            .field("report", &self.report)
            .finish_non_exhaustive()
    }
}

/// Leaves out the secrets.
impl fmt::Debug for Resume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Resume")
            .field("resend", &self.resend)
            .field("timing", &self.timing)
            .finish_non_exhaustive()
    }
}
