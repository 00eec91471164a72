//! Why a subcommand failed, and how that reaches the user.

use std::fmt::{self, Display};
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Failure, FailureKind, StepId};
use stepgraph_schema::{ServerError, UsageError};

use crate::ending::Aftermath;
use crate::{console, options, output, text};

/// What every subcommand returns. `Ok` with a failing code means that it has said why itself.
pub(crate) type Outcome = Result<ExitCode, Error>;

/// A failure of a subcommand.
#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) failure: Box<Failure>,
    pub(crate) aftermath: Box<Aftermath>,
    /// The message is laid out already, with its own `error:` labels.
    rendered: bool,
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

    pub(crate) fn to_json(&self) -> Value {
        let (failure, aftermath) = (&self.failure, &self.aftermath);
        let in_doubt = aftermath.in_doubt.keys().map(StepId::to_string);
        json!({"error": {
            "kind": failure.kind.name(),
            "message": failure.message.trim_start_matches("error: "),
            "step": failure.step.map(StepId::index),
            "item": failure.step.and_then(StepId::item),
            "jobId": failure.job_id,
            "advice": failure.advice,
            "inDoubt": in_doubt.collect::<Value>(),
            "files": aftermath.files,
            "resume": aftermath.resume,
        }})
    }

    /// Also prints the error on stdout, if that is where a program expects JSON.
    pub(crate) fn echo_if(self, as_json: bool) -> Self {
        if as_json {
            // The error is still reported on stderr.
            let _ = console::print(output::pretty(&self.to_json()));
        }
        self
    }

    /// Prints the error on stderr and gives its exit code.
    pub(crate) fn report(&self) -> ExitCode {
        console::say(self);
        self.failure.kind.exit_code().into()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self {
            failure: Box::new(failure),
            aftermath: Box::default(),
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

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failure = &self.failure;
        if self.rendered {
            out.write_str(&failure.message)?;
        } else {
            // The margin keeps a server's words from passing for a line of ours.
            let message = failure.message.trim_end().replace('\n', "\n  | ");
            write!(out, "error: {message}")?;
        }
        if let Some(job) = &failure.job_id {
            write!(out, "\n  job: {}", text::line(job))?;
        }
        if let Some(advice) = &failure.advice {
            write!(out, "\n  help: {}", text::line(advice))?;
        }
        self.aftermath.fmt(out)
    }
}

/// How a request that belongs to no run has failed.
pub(crate) fn kind_of(cause: Cause) -> FailureKind {
    match cause {
        Cause::Auth | Cause::Http(401 | 403) => FailureKind::Auth,
        Cause::File => FailureKind::Download,
        _ => FailureKind::Server,
    }
}

/// Help goes to stdout; everything else that clap has to say is an error.
pub(crate) fn usage(usage: &clap::Error) -> Outcome {
    if usage.use_stderr() {
        return Err(Error::rendered(usage).echo_if(options::seem_to_ask_for_json()));
    }
    console::print(usage.to_string())?;
    Ok(ExitCode::SUCCESS)
}

/// The same for what an envelope has to say about a command line.
pub(crate) fn envelope_usage(usage: &UsageError) -> Outcome {
    if usage.exit_code() != 0 {
        return Err(Error::rendered(usage));
    }
    console::print(format!("{}\n", text::block(&usage.to_string())))?;
    Ok(ExitCode::SUCCESS)
}
