//! The journal: one JSON Lines format for recording, replaying and resuming a run.
//!
//! Each line after the header holds one event together with the effects that it caused, so a
//! torn line takes both away, and none of those effects had been carried out yet.

mod difference;
mod format;
mod recorder;
mod replay;
mod resume;

pub(crate) use recorder::{Recorder, header_line};
pub use replay::{JournalError, Recording};
pub use resume::{Replayed, Resume};
