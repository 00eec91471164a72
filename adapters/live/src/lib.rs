//! Real time, MCP servers, HTTP APIs and files for stepgraph pipelines.
//!
//! A [`Runner`] starts and resumes runs and batches on a [`LiveTransport`]. A host that wants to
//! drive the engine itself can use its parts: the transport, [`SmolClock`] and [`JournalFile`]. They all work
//! under any executor, tokio's included.

mod api;
mod batch;
mod clock;
mod files;
mod headers_helper;
mod http;
mod journal_file;
#[doc(hidden)]
pub mod jsonrpc;
mod mcp;
mod oauth;
mod process_group;
mod runner;
mod secrets;
mod state;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use batch::{Batch, BatchNotice, BatchOptions, BatchPreview, EndedBatch, Ledger, RowResult};
pub use clock::SmolClock;
pub use journal_file::{JournalFile, JournalFileError};
pub use mcp::{Answer, Elicitation, ToolList};
pub use oauth::Logins;
pub use runner::{
    EndedRun, Journal, JournalStore, NamedRun, Run, RunOptions, RunSnapshot, Runner, StoreEntry,
    StoredRun,
};
pub use transport::LiveTransport;

/// For the command line and `stepgraph-temporal` alone.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::{
        Action, Header, LedgerCopy, Order, RowEnd, RowHost, RowMachines, RowRecord, RowRun,
        StoredJournal, Unresumable, cancel_batch, is_ledger,
    };
    pub use crate::files::confine::{check_inside, check_target, join_inside};
    pub use crate::oauth::{BrowserLogin, Login, LoginOptions, Logout, Redirect, logout};
    pub use crate::runner::internal::{
        credentials, rate_limit, set_rate_limit, share_rate_limits, usage_failure,
    };
    pub use crate::state::state_directory;
}

/// No state in this crate is left half-changed by a panic, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
