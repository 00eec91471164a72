//! What a host supplies: time, a way to send requests, and a place for the journal.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::id::{AttemptId, StepId};
use crate::{Fault, Reply, Request};

/// A source of time.
pub trait Clock: Sync {
    /// The time since any fixed moment. It never goes back.
    fn now(&self) -> Duration;

    /// The date and time, which tell a key's age across a pause. Without them, a keyed call that
    /// is in doubt stays so after a resume.
    fn system_time(&self) -> Option<SystemTime> {
        None
    }

    /// Ends once [`now`](Self::now) has reached `deadline`.
    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> + Send;
}

/// A way to reach servers and files.
pub trait Transport: Sync {
    /// Makes one attempt, with no retry and no time limit of its own: the machine has both.
    ///
    /// Many attempts may be under way at once. Dropping the future cancels the attempt.
    fn send(
        &self,
        request: Request,
        progress: Progress,
    ) -> impl Future<Output = Result<Reply, Fault>> + Send;

    /// Whether it takes [`Request::Http`], and heeds a download's `server` and `checksum`.
    ///
    /// If not, a [`Driver`](crate::Driver) refuses a plan that needs those before it sends anything.
    fn supports_http(&self) -> bool {
        false
    }
}

/// A place for a run's journal.
pub trait JournalSink: Send {
    /// Appends whole lines. With `sync`, they must outlast a power cut before this returns.
    ///
    /// An error stops the run before anything more is sent.
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()>;
}

impl JournalSink for Vec<u8> {
    fn append(&mut self, lines: &[u8], _sync: bool) -> io::Result<()> {
        self.extend_from_slice(lines);
        Ok(())
    }
}

/// News of an attempt that is under way.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Update {
    /// The request has not left and will not before [`Update::Sending`], for instance while a
    /// server starts. A timeout or a signal meanwhile leaves no doubt that it did not run.
    Connecting,
    /// The request is about to leave.
    Sending,
    /// The `ETag` or `Last-Modified` of the bytes now in the partial file, if they have one. For
    /// an upload, any text that changes when one of its files does.
    Validator(Option<String>),
    /// A download's or upload's progress, which keeps it from counting as stalled. Report it a few times a
    /// second at most, and once more before a fault.
    Bytes {
        /// The length of the partial file, or the bytes sent so far.
        received: u64,
        /// The length of the whole, if known.
        total: Option<u64>,
    },
    /// The server's own progress report, in words.
    Message(String),
    /// Something the user should know that does not stop the attempt.
    Warning(String),
}

/// Where a transport reports [`Update`]s of one attempt.
#[derive(Clone)]
pub struct Progress {
    pub(crate) attempt: AttemptId,
    pub(crate) listener: Arc<dyn Fn(AttemptId, Update) + Send + Sync>,
}

impl Progress {
    /// Passes updates to `listener`, for a request that belongs to no run, as in a transport's tests.
    pub fn new(listener: impl Fn(Update) + Send + Sync + 'static) -> Self {
        let step = StepId {
            index: 0,
            inner: None,
        };
        Self {
            attempt: AttemptId { step, number: 1 },
            listener: Arc::new(move |_, update| listener(update)),
        }
    }

    /// The attempt that is reported on.
    pub fn attempt(&self) -> AttemptId {
        self.attempt
    }

    /// Reports an update. It never blocks.
    pub fn report(&self, update: Update) {
        (self.listener)(self.attempt, update);
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Progress({})", self.attempt)
    }
}
