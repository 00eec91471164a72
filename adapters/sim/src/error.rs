//! Why a simulation has no outcome.

use std::time::Duration;

use stepgraph_engine::Failure;

use crate::servers::MAX_REQUESTS;

/// A run that could not be played to its end. A pipeline that fails is not one: it has a report.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// The inputs do not fit the command, so nothing was sent.
    #[error(transparent)]
    Invalid(Failure),
    /// Everything waits, and nothing waits for the clock.
    #[error("the run is stuck at {at:?}: it waits, but for no reply and no deadline")]
    #[non_exhaustive]
    Stuck {
        /// The virtual time.
        at: Duration,
    },
    /// The script has no response that fits a request.
    #[error("no scripted reply fits {request}; add one under `{list}`")]
    #[non_exhaustive]
    Unscripted {
        /// The request in words.
        request: String,
        /// The field of a scenario that lacks the reply.
        list: String,
    },
    /// The run made more requests than any job needs.
    #[error(
        "the run had not ended after {MAX_REQUESTS} requests; \
         shorten its timeout or lengthen its poll interval"
    )]
    Endless,
}
