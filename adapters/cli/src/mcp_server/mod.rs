//! The protocol side of an MCP server on stdio, for `serve` and the demo server.

mod incoming;
pub(crate) mod service;
mod session;
pub(crate) mod stdio;
mod tasks;
