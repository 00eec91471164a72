//! The MCP client against servers on loopback and in child processes.

mod calls;
mod detection;
mod faults;
mod limits;
mod old_sse;
pub(crate) mod rig;
mod sessions;
mod stdio;
mod tasks;
