//! The live adapters against real sockets, processes and files.

#![allow(clippy::unwrap_used, clippy::panic)]

mod loopback;
mod mcp;
