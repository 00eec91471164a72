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

/// Logging in and out, for the command line alone.
#[doc(hidden)]
pub mod login {
    pub use crate::oauth::{BrowserLogin, Login, LoginOptions, Logout, Redirect, logout};
}
