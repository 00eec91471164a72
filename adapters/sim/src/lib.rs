//! Virtual time, scripted servers and fault exploration for stepgraph pipelines.
//!
//! A [`Simulation`] runs a command under the engine's own driver, with a [`VirtualClock`] and the
//! answers of a [`Script`]. Nothing sleeps, connects or writes a file, so a day of polling is a
//! unit test:
//!
//! ```
//! use serde_json::json;
//! use stepgraph_schema::Envelope;
//! use stepgraph_sim::{Response, Script, Simulation};
//!
//! let envelope = Envelope::parse("export.json", include_bytes!("../tests/fixtures/export.json"))?;
//! let call = envelope.invoke(["export", "--node", "n1", "--poll-timeout", "86400"], &())?;
//! let script = Script::new()
//!     .tool("submit", [Response::content(json!({"jobId": "J1"}))])
//!     .tool("status", [Response::content(json!({"status": "RUNNING"}))]);
//!
//! let run = Simulation::new(&call.command, call.inputs).run(&script)?;
//!
//! assert_eq!(run.report.exit_code(), 124);
//! assert_eq!(run.traffic.calls("status"), 43_201);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Scenario`] is the same in a JSON file. [`Simulation::explore`] repeats a run under seeded
//! faults and crashes.

mod batch;
mod clock;
mod error;
mod explore;
mod output_folder;
mod playback;
mod request_source;
mod scenario;
mod script;
mod servers;
mod simulation;
mod throttle;
mod timeline;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clock::VirtualClock;
pub use error::SimError;
pub use explore::Exploration;
pub use scenario::{SCENARIO_SCHEMA, Scenario, Verdict};
pub use script::{Response, Script};
pub use servers::Traffic;
pub use simulation::{Run, Simulation};
pub use transport::ScriptedTransport;

/// For the `stepgraph` binary and this crate's tests. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::explore::{Explorer, KeyUse, Trial, Violation};
    pub use crate::scenario::{Recorded, RecordedError, looks_like_scenario};
    pub use crate::timeline::notice_line as timeline_line;
}

/// A lock is poisoned only by a panic that is already failing the caller's test.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
