//! How a run ended.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use stepgraph_schema::model::StepRef;

use crate::StepId;
use crate::eval::LazyJson;

/// The end of a run, good or bad.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The JSON that the command prints. After a failure, as much of it as there is.
    ///
    /// After a [low-memory](crate::Machine::low_memory) run it is null until
    /// [`parse_result`](Self::parse_result) is called.
    pub result: Value,
    /// What ended the run, unless it succeeded.
    pub failure: Option<Failure>,
    /// Every other step that failed, those under `onError: continue` included.
    pub other_failures: Vec<Failure>,
    /// Every call that is not safe to repeat and may or may not have run.
    pub in_doubt: Vec<StepId>,
    /// What is known of each of those calls, in the same order.
    pub doubts: Vec<Doubt>,
    /// The jobs that the run has cancelled at its end.
    pub cancelled: Vec<Job>,
    /// Every job that was started, and neither collected nor seen to fail. It may still be
    /// running, also when the run succeeded under `onError: continue`.
    pub jobs: Vec<Job>,
    /// The paths of the files that were downloaded or saved, in step order.
    pub files: Vec<String>,
    /// The run's time on its clock, without the pauses before a resume.
    pub elapsed: Duration,
    /// Some request may have reached a server.
    pub sent: bool,
    pub(crate) resumable: bool,
    /// Some step is done, or has a call that may have run.
    pub(crate) has_started: bool,
    pub(crate) unparsed_result: Option<LazyJson>,
}

/// A call that may or may not have run, with what is needed to look its job up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Doubt {
    /// The step that made it.
    pub step: StepId,
    /// When it was sent, if the host gave the time.
    pub sent: Option<SystemTime>,
    /// The key that it carried.
    pub key: Option<String>,
    /// The start of the request, without secrets.
    pub request: String,
    /// A plain resume tries to settle it, by its key or its lookup.
    pub resume_can_settle: bool,
}

/// A job that a run has left on its server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// The call that started it.
    pub step: StepId,
    /// Its id, if one is known. It comes from a server, so escape it for a terminal.
    pub id: Option<String>,
}

impl Report {
    /// The report of a run that never began.
    pub(crate) fn refused(failure: Failure) -> Self {
        Self {
            result: Value::Null,
            failure: Some(failure),
            other_failures: Vec::new(),
            in_doubt: Vec::new(),
            doubts: Vec::new(),
            cancelled: Vec::new(),
            jobs: Vec::new(),
            files: Vec::new(),
            elapsed: Duration::ZERO,
            sent: false,
            resumable: false,
            has_started: false,
            unparsed_result: None,
        }
    }

    /// The result as JSON text, indented with `{:#}`. It is written a piece at a time, so this
    /// needs little memory after a [low-memory](crate::Machine::low_memory) run.
    pub fn display_result(&self) -> &dyn fmt::Display {
        match &self.unparsed_result {
            Some(result) => result,
            None => &self.result,
        }
    }

    /// Fills in [`result`](Self::result) after a [low-memory](crate::Machine::low_memory) run.
    pub fn parse_result(&mut self) {
        if let Some(result) = self.unparsed_result.take() {
            self.result = result.to_value();
        }
    }

    /// Whether a resume could get more done, so that the journal and partial files must be kept.
    ///
    /// That can be so after a success, if steps failed under `onError: continue`.
    pub fn is_resumable(&self) -> bool {
        self.resumable
    }

    /// The exit code of the command line for this run.
    pub fn exit_code(&self) -> u8 {
        self.failure
            .as_ref()
            .map_or(0, |failure| failure.kind.exit_code())
    }
}

/// What went wrong, where, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The class, which gives the exit code.
    pub kind: FailureKind,
    /// Names the step and the cause. It may quote a server, control characters included.
    pub message: String,
    /// What to do next, apart from resuming.
    pub advice: Option<String>,
    /// The step that failed.
    pub step: Option<StepId>,
    /// The job's id, if one is known.
    pub job_id: Option<String>,
    /// The step's call may have run, so a resume repeats it only when told to resend.
    pub needs_resend: bool,
    pub(crate) origin: FailureOrigin,
    /// The status with which a server refused the call.
    pub(crate) http_status: Option<u16>,
    /// The step whose value was required, and that has none.
    pub(crate) required_step: Option<StepRef>,
}

/// Where a failure lies, as far as that decides what follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureOrigin {
    /// The server said that the job failed.
    Job,
    /// A file could not be written on this machine.
    Local,
    /// An earlier step's reply lacks a value.
    MissingValue,
    Other,
}

impl Failure {
    /// A failure that belongs to no step.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            advice: None,
            step: None,
            job_id: None,
            needs_resend: false,
            origin: FailureOrigin::Other,
            http_status: None,
            required_step: None,
        }
    }

    /// Adds what to do next.
    #[must_use]
    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(advice.into());
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// The classes of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The tool or the job failed, or a reply lacked a path or passed a limit.
    Failed,
    /// Bad usage or a bad envelope. Nothing was sent.
    Invalid,
    /// A server could not be reached or broke the protocol.
    Server,
    /// Credentials are missing or were refused.
    Auth,
    /// A download or a local file failed.
    Download,
    /// A call may or may not have run.
    Unknown,
    /// A poll timed out.
    Timeout,
    /// The host stopped the run.
    Interrupted(Signal),
    /// Only waiting is left, and the run was [detached](crate::StopPolicy::detach).
    Pending,
    /// The run was [cancelled](crate::Resume::cancel).
    Cancelled,
}

/// How the host stopped a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// SIGINT, or a caller's cancellation.
    Interrupt,
    /// SIGTERM.
    Terminate,
}

impl FailureKind {
    /// The exit code of the command line.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed | Self::Cancelled => 1,
            Self::Pending => 75,
            Self::Invalid => 2,
            Self::Server => 3,
            Self::Auth => 4,
            Self::Download => 5,
            Self::Unknown => 6,
            Self::Timeout => 124,
            Self::Interrupted(Signal::Interrupt) => 130,
            Self::Interrupted(Signal::Terminate) => 143,
        }
    }

    /// The `kind` of the command line's JSON error.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Invalid => "invalid",
            Self::Server => "server",
            Self::Auth => "auth",
            Self::Download => "download",
            Self::Unknown => "unknown",
            Self::Timeout => "timeout",
            Self::Pending => "pending",
            Self::Cancelled => "cancelled",
            Self::Interrupted(_) => "interrupted",
        }
    }
}
