//! What the scheduler decides. The journal records these, and the host carries them out.

use crate::{AttemptId, Failure, Notice, Request, StepId};

pub(crate) enum Output {
    Send {
        attempt: AttemptId,
        request: Request,
        repeatable: bool,
    },
    Cancel(AttemptId),
    Done(StepId),
    Skipped(StepId),
    Failed {
        failure: Box<Failure>,
        tolerated: bool,
    },
    /// For display only.
    Notice(Notice),
}

impl Output {
    /// What an observer is told of it.
    pub(crate) fn into_notice(self) -> Notice {
        match self {
            Self::Send {
                attempt,
                mut request,
                repeatable,
            } => {
                request.blank_headers();
                Notice::Sent {
                    attempt,
                    request,
                    repeatable,
                }
            }
            Self::Cancel(attempt) => Notice::Cancelled { attempt },
            Self::Done(step) => Notice::Done { step },
            Self::Skipped(step) => Notice::Skipped { step },
            Self::Failed { failure, tolerated } => Notice::Failed { failure, tolerated },
            Self::Notice(notice) => notice,
        }
    }
}
