//! The live adapters against real sockets, processes and files.

#![allow(clippy::unwrap_used, clippy::panic)]

mod api;
mod files;
mod http;
mod journal_file;
mod loopback;
mod mcp;
