//! Real time, MCP servers and files for stepgraph pipelines.

mod files;
mod http;
mod journal_file;
mod oauth;
mod state;

pub use journal_file::{JournalFile, JournalFileError};
pub use oauth::Logins;
pub use state::state_directory;
