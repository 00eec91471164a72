//! Envelopes for stepgraph: parsing, diagnostics and flag binding.

mod inputs;
#[doc(hidden)]
pub mod model;
mod server;

pub use inputs::{Inputs, Timing};
pub use server::{Endpoint, HttpEndpoint, Server, StdioEndpoint};
