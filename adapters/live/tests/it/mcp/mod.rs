//! The MCP client against servers on loopback and in child processes.

mod calls;
mod detection;
mod faults;
mod legacy_sse;
mod limits;
mod relayed_errors;
pub(crate) mod rig;
mod sessions;
mod stdio;
mod task_sessions;
mod tasks;
