//! Makes a row's machine, from the sheet or from its journal.

use std::io::Cursor;
use std::time::SystemTime;

use stepgraph_engine::{Failure, Machine, Plan, Recording, Replayed, Resume};
use stepgraph_schema::{Command, Inputs, Row, Rows, UsageError};

use super::agenda::{Action, Work};
use crate::runner::invalid;

pub(super) type Bind<'a> = Box<dyn Fn(&Row<'_>) -> Result<Inputs, UsageError> + Send + Sync + 'a>;

pub(super) struct Machines<'a> {
    /// A cancellation has no sheet.
    pub(super) sheet: Option<(&'a Rows, Bind<'a>)>,
    pub(super) plan: Plan,
    /// What every row's resume has in common. Its command is the one that the envelope has now.
    pub(super) resume: Resume,
    pub(super) reload: bool,
}

pub(super) struct NewRun {
    pub(super) machine: Machine,
    /// Of its flags.
    pub(super) digest: String,
    /// The files that its flags name, unless those are secret.
    pub(super) outputs: Vec<String>,
}

/// Why a row cannot be continued.
pub(super) enum Unresumable {
    Damaged(String),
    Refused(Failure),
}

impl Unresumable {
    pub(super) fn into_failure(self) -> Failure {
        match self {
            Self::Damaged(cause) => invalid(format!("its journal cannot be replayed: {cause}"))
                .advise("Collect its job by hand, or redo the row."),
            Self::Refused(failure) => failure,
        }
    }
}

impl Machines<'_> {
    fn row_of(&self, work: &Work) -> Option<Row<'_>> {
        self.sheet.as_ref()?.0.get(work.index?)
    }

    pub(super) fn key_of<'w>(&'w self, work: &'w Work) -> &'w str {
        let stored = work.stored.as_ref().map(|row| row.key.as_str());
        (stored.or_else(|| Some(self.row_of(work)?.key()))).unwrap_or_default()
    }

    /// Says in `failure` which row it is about.
    pub(super) fn attribute(&self, work: &Work, mut failure: Failure) -> Failure {
        let line = self
            .row_of(work)
            .map(|row| format!(" in line {}", row.line()));
        let (key, line) = (self.key_of(work), line.unwrap_or_default());
        failure.message = format!("the row `{key}`{line}: {failure}");
        failure
    }

    fn inputs_of(&self, work: &Work) -> Option<Result<Inputs, Failure>> {
        let inputs = self.sheet.as_ref()?.1(&self.row_of(work)?);
        Some(inputs.map_err(|error| invalid(error.to_string().trim_start_matches("error: "))))
    }

    pub(super) fn start(&self, work: &Work) -> Result<NewRun, Failure> {
        let (Some(row), Some(inputs)) = (self.row_of(work), self.inputs_of(work)) else {
            return Err(invalid("it has left the sheet"));
        };
        let mut inputs = inputs?;
        inputs.timing = self.resume.timing.or(inputs.timing);
        let secrets = inputs.secrets.iter();
        let secrets = secrets.filter_map(|name| Some(inputs.flags.get(name)?.as_str()?.to_owned()));
        let secrets: Vec<_> = secrets.collect();
        let machine = Machine::new(&self.plan, inputs, fastrand::u64(..))?;
        let files = machine.outputs().into_iter();
        let files =
            files.filter(|target| !target.names_directory() && !secrets.contains(&target.output));
        Ok(NewRun {
            outputs: files.map(|target| target.output).collect(),
            machine: machine.stop_policy(self.resume.policy).low_memory(true),
            digest: row.digest().to_string(),
        })
    }

    pub(super) fn resume(&self, work: &Work, journal: &[u8]) -> Result<Machine, Unresumable> {
        let damaged =
            |cause: stepgraph_engine::JournalError| Unresumable::Damaged(cause.to_string());
        let recording = Recording::read(Cursor::new(journal)).map_err(damaged)?;
        let secret_flags = recording.secret_flags().into_iter().map(str::to_owned);
        let secret_flags: Vec<_> = secret_flags.collect();
        let replayed = recording.replay_low_memory(true).map_err(damaged)?;
        let resume = self.prepare_resume(work, &replayed, &secret_flags);
        (resume.and_then(|resume| replayed.resume(resume))).map_err(Unresumable::Refused)
    }

    fn prepare_resume(
        &self,
        work: &Work,
        replayed: &Replayed,
        secret_flags: &[String],
    ) -> Result<Resume, Failure> {
        let mut resume = self.resume.clone();
        resume.low_memory = true;
        resume.now = Some(SystemTime::now());
        resume.command = self.command_for(replayed.plan().command())?;
        if !secret_flags.is_empty()
            && let Some(inputs) = self.inputs_of(work)
        {
            resume.secrets = inputs?.flags;
            resume.secrets.retain(|name, _| secret_flags.contains(name));
        }
        match &work.action {
            Action::Retry => {
                let has_failed = replayed.report().is_some_and(|run| run.failure.is_some());
                let is_certain = replayed.status().doubts.is_empty();
                resume.resend = has_failed && is_certain;
                resume.restart_failed_jobs = has_failed;
            }
            Action::Resend => resume.resend = true,
            Action::Adopt(reply) => {
                let status = replayed.status();
                // Without a doubt, this can only correct an earlier adoption.
                let step = status.doubts.first().map(|doubt| doubt.step);
                let step = step.or(status.jobs.first().map(|job| job.step));
                let step = step.ok_or_else(|| invalid("it has no call in doubt"))?;
                resume.adopt.insert(step, (**reply).clone());
            }
            Action::Start | Action::Continue | Action::Cancel => {}
        }
        Ok(resume)
    }

    /// A journal lacks the headers of steps, so those always come from the envelope.
    fn command_for(&self, recorded: &Command) -> Result<Option<Command>, Failure> {
        match &self.resume.command {
            Some(current) if self.reload => Ok(Some(current.clone())),
            Some(current) if recorded.has_download_headers() => {
                let restored = recorded.with_headers_of(current);
                let restored = restored.map_err(|error| invalid(error.to_string()))?;
                Ok(Some(restored))
            }
            _ => Ok(None),
        }
    }
}
