//! Envelopes for stepgraph: parsing, diagnostics and flag binding.
//!
//! An [`Envelope`] declares commands. Invoking it with a command line gives a [`Command`] and its
//! [`Inputs`], which the engine runs. This crate does no I/O: what it needs, it asks of a [`Host`].
//!
//! ```
//! use stepgraph_schema::Envelope;
//!
//! let text = r#"{"commands": {"get_sheet": {"flags": {"nodeId": {"alias": "node"}}}}}"#;
//! let envelope = Envelope::parse("sheet.json", text.as_bytes())?;
//! let invocation = envelope.invoke(["get-sheet", "--node", "n1"], &())?;
//! assert_eq!(invocation.command.words(), ["get-sheet"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod argv;
mod command;
mod diagnostics;
mod envelope;
mod flags;
mod host;
mod inputs;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod mask;
#[doc(hidden)]
pub mod model;
mod parse;
mod rate;
mod rows;
mod server;
mod servers;
#[doc(hidden)]
pub mod text;
mod usage;

pub use argv::Invocation;
pub use command::Command;
pub use diagnostics::{Diagnostic, Diagnostics};
pub use envelope::Envelope;
pub use host::Host;
pub use inputs::{Inputs, Timing};
pub use rate::{ParseRateError, Rate};
pub use rows::{Row, Rows, Sheet};
pub use server::{ApiEndpoint, Endpoint, HttpEndpoint, Server, StdioEndpoint};
pub use servers::{McpConfig, ServerError};
pub use usage::UsageError;
#[doc(hidden)]
pub use {
    argv::single_call,
    command::{ArgumentUse, ArgumentValue, ToolUse},
    diagnostics::Note,
    flags::{Constraint, Flag, FlagKind, Rule},
    rows::{bind_row, column_name, row_flags},
    servers::OAuthClient,
    text::{closest, printable},
};
