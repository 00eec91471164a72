//! Why a subcommand failed, and how that reaches the user.

use std::fmt::{self, Display};
use std::process::ExitCode;

use stepgraph_engine::{Failure, FailureKind};

use crate::{console, text};

/// What every subcommand returns. `Ok` with a failing code means that it has said why itself.
pub(crate) type Outcome = Result<ExitCode, Error>;

/// A failure of a subcommand.
#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) failure: Box<Failure>,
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
            rendered: false,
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
        Ok(())
    }
}

/// Help goes to stdout; everything else that clap has to say is an error.
pub(crate) fn usage(usage: &clap::Error) -> Outcome {
    if usage.use_stderr() {
        return Err(Error::rendered(usage));
    }
    console::print(usage.to_string())?;
    Ok(ExitCode::SUCCESS)
}
