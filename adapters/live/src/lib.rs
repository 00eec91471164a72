//! Real time, MCP servers and files for stepgraph pipelines.
//!
//! Give the engine's driver a [`SmolClock`], a [`LiveTransport`] and, for a run that can be
//! resumed, a [`JournalFile`]. They work under any executor, tokio's included.

mod clock;
mod files;
mod http;
mod journal_file;
#[doc(hidden)]
pub mod jsonrpc;
mod mcp;
mod oauth;
mod state;
mod transport;

pub use clock::SmolClock;
#[doc(hidden)]
pub use http::check_header;
pub use journal_file::{JournalFile, JournalFileError};
pub use mcp::{Answer, Elicitation, ToolList};
pub use oauth::Logins;
pub use state::state_directory;
pub use transport::LiveTransport;

/// Logging in and out, for the command line alone.
#[doc(hidden)]
pub mod login {
    pub use crate::oauth::{BrowserLogin, Login, LoginOptions, Logout, Redirect, logout};
}
