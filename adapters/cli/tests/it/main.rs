//! The real binary, run against real servers on loopback.
#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod batch;
mod control;
mod downloads;
mod duplicates;
mod editors;
mod embedding;
mod filters;
mod init;
mod inspecting;
mod jobs;
mod journals;
mod login;
mod memory;
mod network;
mod options;
mod preflight;
mod rate_limits;
mod resuming;
mod rig;
mod runner;
mod server;
mod server_lists;
mod stdio;
mod stopping;
mod terminal;
mod testing;
mod usage;
mod yaml;
