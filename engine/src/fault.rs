//! Why an attempt brought no reply.

use std::fmt;
use std::time::Duration;

/// A failed attempt, as the transport saw it. The machine decides what follows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The class of the fault, which says whether the request may have run.
    pub cause: Cause,
    /// What happened, in words. It holds no credentials.
    pub message: String,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
}

/// The classes of [`Fault`]. When in doubt, a transport says [`Cause::Lost`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It surely did not run and may work later: no connection, an expired session.
    NotSent,
    /// It surely did not run and never will as configured: no such program, a bad certificate.
    Unusable,
    /// It did not run, because credentials are missing or were refused.
    Auth,
    /// It may have run: the connection broke, the server died, a body was cut.
    Lost,
    /// The request itself was answered with this HTTP status.
    Http(u16),
    /// The request itself was answered with this JSON-RPC error code.
    Rpc(i64),
    /// It may have run, and the answer made no sense.
    Protocol,
    /// It ran and the answer cannot be used: it passed a limit, or its task failed.
    Failed,
    /// A local file could not be written.
    File,
    /// It did not run, because a file to upload could not be read or has changed.
    Upload,
}

impl Fault {
    /// A fault of the class `cause`.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
            retry_after: None,
        }
    }

    /// Adds the server's `Retry-After`.
    #[must_use]
    pub fn retry_after(mut self, delay: Option<Duration>) -> Self {
        self.retry_after = delay;
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
