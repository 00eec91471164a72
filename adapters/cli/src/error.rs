//! Why a subcommand failed. `output::errors` shows it to the user.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::process::ExitCode;

use stepgraph_engine::{Cause, Doubt, Failure, FailureKind, Job, StepId};
use stepgraph_schema::ServerError;

/// What every subcommand returns. `Ok` with a failing code means that it has said why itself.
pub(crate) type Outcome = Result<ExitCode, Error>;

/// A failure of a subcommand.
#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) failure: Box<Failure>,
    pub(crate) recovery: Box<RecoveryInfo>,
    /// The message is laid out already, with its own `error:` labels.
    pub(crate) rendered: bool,
}

/// What a stopped run has left behind, and how to resume it.
#[derive(Debug, Default)]
pub(crate) struct RecoveryInfo {
    pub(crate) other_failures: Vec<Failure>,
    /// Each call that may have run, with a description that identifies it.
    pub(crate) in_doubt: BTreeMap<StepId, String>,
    /// What is known of those calls.
    pub(crate) doubts: Vec<Doubt>,
    /// Each job that was not collected, with a description of the call that started it.
    pub(crate) jobs: Vec<(Job, String)>,
    pub(crate) cancelled: Vec<(Job, String)>,
    /// What `status`, `cancel` and `resume` take for this run.
    pub(crate) run_id: Option<String>,
    pub(crate) needs_resend: bool,
    pub(crate) files: Vec<String>,
    pub(crate) resume: Option<String>,
    /// The options that a resume needs and the journal does not hold.
    pub(crate) options_to_repeat: Vec<String>,
}

impl Error {
    pub(crate) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Failure::new(kind, message).into()
    }

    /// Bad usage or bad input, found before anything was sent.
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    /// Bad input that comes with its own layout, as diagnostics do.
    pub(crate) fn rendered(report: impl Display) -> Self {
        Self {
            rendered: true,
            ..Self::invalid(report.to_string().trim_end())
        }
    }

    /// Adds what to do next.
    pub(crate) fn advise(mut self, advice: impl Into<String>) -> Self {
        self.failure.advice = Some(advice.into());
        self
    }

    pub(crate) fn with_recovery(mut self, recovery: RecoveryInfo) -> Self {
        *self.recovery = recovery;
        self
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self {
            failure: Box::new(failure),
            recovery: Box::default(),
            rendered: false,
        }
    }
}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        if error.is_unknown() {
            Self::invalid(error.to_string())
        } else {
            Self::rendered(error)
        }
    }
}

/// The kind of failure for a request outside any run.
pub(crate) fn kind_of(cause: Cause) -> FailureKind {
    match cause {
        Cause::Auth | Cause::Http(401 | 403) => FailureKind::Auth,
        Cause::File => FailureKind::Download,
        _ => FailureKind::Server,
    }
}
