//! Going on from the end of a replay.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::SystemTime;

use serde_json::{Map, Value};
use stepgraph_schema::{Command, Inputs, Timing};

use super::Recorder;
use crate::calendar::unix_time;
use crate::rules::Rules;
use crate::scheduler::{Input, ResumeInput, Scheduler};
use crate::secrets::Secrets;
use crate::{Failure, FailureKind, Machine, Plan, Report, RunStatus, StepId, StopPolicy};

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
    /// Send again only these.
    pub resend_steps: BTreeSet<StepId>,
    /// Submit again each job that its poll saw fail, and repeat the steps that read that submit.
    pub restart_failed_jobs: bool,
    /// These calls did run, and this was the `content` of each. `raw.headers` in it gives headers.
    pub adopt: BTreeMap<StepId, Value>,
    /// Start nothing, and cancel the open jobs. The run ends as [`FailureKind::Cancelled`].
    pub cancel: bool,
    /// For this resume alone.
    pub policy: StopPolicy,
    /// The date and time. Without them no key counts as still valid.
    pub now: Option<SystemTime>,
    /// Times that replace the run's own.
    pub timing: Timing,
    /// The value of each of [`Recording::secret_flags`](crate::Recording::secret_flags).
    pub secrets: Map<String, Value>,
    /// The command as its envelope has it now. One whose steps have headers needs this, since a
    /// journal keeps none. It may differ from the recorded one in all but the number and kinds
    /// of its steps and the calls already made, and then applies to whatever is not done yet.
    pub command: Option<Command>,
    /// Go on as with [`Machine::low_memory`].
    pub low_memory: bool,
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

    /// The plan that the run had last, without the literal text of its download headers.
    pub fn plan(&self) -> &Plan {
        &self.scheduler.plan
    }

    /// Where each step stands, also if the run has not ended.
    pub fn status(&self) -> RunStatus {
        self.scheduler.status()
    }

    /// The journal's length without a torn last line. Cut it to this before appending.
    pub fn intact_len(&self) -> u64 {
        self.intact_len
    }

    /// A machine that keeps the finished steps and goes on with the others.
    ///
    /// Its [`Effect::Record`](crate::Effect::Record)s continue the journal, and must be stored:
    /// a later resume would otherwise repeat what this one sends.
    pub fn resume(mut self, resume: Resume) -> Result<Machine, Failure> {
        if !self.has_values_for(&resume) {
            let why = "the replay has dropped values that this resume may need";
            return Err(Failure::new(FailureKind::Invalid, why));
        }
        self.scheduler.retention.set_low_memory(resume.low_memory);
        let secrets = self.secrets(resume.secrets)?;
        let mut adopt = resume.adopt;
        if let Some(secrets) = &secrets {
            adopt.values_mut().for_each(|given| secrets.mask(given));
        }
        let input = ResumeInput {
            rules: Rules::CURRENT,
            resend: resume.resend,
            resend_steps: resume.resend_steps,
            restart_failed_jobs: resume.restart_failed_jobs,
            adopt,
            cancel: resume.cancel,
            policy: resume.policy,
            unix_time: resume.now.map(unix_time),
            timing: resume.timing,
            plan: self.take_command(resume.command)?,
        };
        let checked = self.scheduler.check_resume(&input);
        checked.map_err(|why| Failure::new(FailureKind::Invalid, why))?;
        if let Some(plan) = &input.plan {
            plan.check_flags(&self.scheduler.empty_scope())?;
        }
        let now = self.scheduler.now;
        let mut machine = Machine::from_parts(self.scheduler, secrets, Some(self.recorder));
        machine.apply(now, Input::Resume(Box::new(input)));
        Ok(machine)
    }

    /// Takes over `command`'s headers, and gives its plan if more than those has changed.
    fn take_command(&mut self, command: Option<Command>) -> Result<Option<Plan>, Failure> {
        let refuse = |why: &str| Err(Failure::new(FailureKind::Invalid, why));
        let recorded = &self.scheduler.plan;
        let plan = match command {
            Some(command) => Plan::compile(&command),
            None if recorded.command().has_step_headers() => {
                return refuse(
                    "the steps' headers are not stored in the journal, so the resume needs the envelope",
                );
            }
            None => return Ok(None),
        };
        if plan.command().definition() == recorded.command().definition() {
            self.scheduler.plan = plan;
            return Ok(None);
        }
        Ok(Some(plan))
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

// For the other stepgraph crates.
#[doc(hidden)]
impl Replayed {
    /// The value of a step that is done, with placeholders for secrets. For the simulator.
    pub fn value(&self, step: StepId) -> Option<Value> {
        self.scheduler.value(step)
    }

    /// Whether it still has every value that a resume with `resume` could read. If not, which
    /// only happens after [`replay_low_memory`](crate::Recording::replay_low_memory), replay the
    /// journal again and keep the values.
    pub fn has_values_for(&self, resume: &Resume) -> bool {
        let is_recorded = |new: &Command| new.definition() == self.plan().command().definition();
        !self.scheduler.retention.has_dropped
            || resume.low_memory
                && !resume.restart_failed_jobs
                && resume.command.as_ref().is_none_or(is_recorded)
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
