//! The subcommands that are themselves MCP servers, and the protocol code they share.

pub(crate) mod demo;
mod rpc;
pub(crate) mod serve;
mod service;
mod session;
mod stdio;
