//! What a run tells an observer.

use std::sync::Arc;
use std::time::Duration;

use crate::{AttemptId, Failure, Fault, Reply, Request, StepId, Update};

/// Something that happened in a run, for progress displays and timelines.
///
/// Secret flags stand as placeholders. Text from servers is otherwise as it came, so escape it
/// before it reaches a terminal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A request is on its way.
    #[non_exhaustive]
    Sent {
        /// Its id.
        attempt: AttemptId,
        /// The request, without the values of its headers.
        request: Request,
        /// It is safe to repeat.
        repeatable: bool,
    },
    /// The transport reported on a request.
    #[non_exhaustive]
    Progress {
        /// The request's id.
        attempt: AttemptId,
        /// The report.
        update: Update,
    },
    /// A request has ended.
    #[non_exhaustive]
    Settled {
        /// The request's id.
        attempt: AttemptId,
        /// What it brought.
        outcome: Result<Reply, Fault>,
    },
    /// A request was cancelled: its time ran out, or the run is stopping.
    #[non_exhaustive]
    Cancelled {
        /// The request's id.
        attempt: AttemptId,
    },
    /// A polled job or task has not ended yet.
    #[non_exhaustive]
    Waiting {
        /// The polling step.
        step: StepId,
        /// The job's status in the server's words. It may be empty.
        status: Arc<str>,
        /// The time until the next poll.
        delay: Duration,
    },
    /// A step will try again after a transient error.
    #[non_exhaustive]
    Retrying {
        /// The step.
        step: StepId,
        /// What went wrong.
        cause: String,
        /// The time until the next attempt.
        delay: Duration,
    },
    /// A download step has its URL and has not fetched it yet.
    #[non_exhaustive]
    Link {
        /// The download step.
        step: StepId,
        /// The job's id, if one is known.
        job_id: Option<String>,
        /// The URL.
        url: String,
    },
    /// A for-each has started, or one of its items has ended.
    #[non_exhaustive]
    Items {
        /// The for-each step.
        step: StepId,
        /// How many items have ended.
        done: usize,
        /// How many there are.
        total: usize,
    },
    /// A call has started a job with a known id.
    #[non_exhaustive]
    JobStarted {
        /// The call.
        step: StepId,
        /// The server's id for the job.
        id: String,
    },
    /// A step is done.
    #[non_exhaustive]
    Done {
        /// The step.
        step: StepId,
    },
    /// A step's `when` was false.
    #[non_exhaustive]
    Skipped {
        /// The step.
        step: StepId,
    },
    /// A step failed.
    #[non_exhaustive]
    Failed {
        /// Which step, and why.
        failure: Box<Failure>,
        /// It failed under `onError: continue`, so the run goes on.
        tolerated: bool,
    },
    /// The server has agreed to cancel the job that a step waited for.
    #[non_exhaustive]
    JobCancelled {
        /// The poll, or the call that became a task.
        step: StepId,
    },
    /// The run was resumed from its journal.
    #[non_exhaustive]
    Resumed {
        /// Calls that may have run are sent again.
        resend: bool,
    },
}
