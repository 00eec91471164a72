//! Submitting a sheet to Temporal, and following the batch from any machine.

mod follow;
mod prepare;
mod read;

pub use self::follow::{CancelOptions, RemoteBatch};
pub use self::prepare::PreparedBatch;

/// How many requests to Temporal are under way at once.
const MAX_REQUESTS: usize = 32;
