//! `stepgraph demo-server` and `stepgraph serve`, as an MCP client sees them.

mod calls;
pub(crate) mod client;
mod demo;
mod files;
mod protocol;
mod slow_jobs;
mod stopping;
mod takeover;
mod tasks;
mod tools;
mod waiting;
