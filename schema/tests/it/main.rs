//! The schema crate, through the interface that the other crates use.

#![allow(clippy::unwrap_used, clippy::panic)]

mod command_line;
mod definition;
mod diagnostics;
mod editors;
mod flags;
mod http;
mod limits;
mod once;
mod properties;
mod rows;
mod servers;
mod shapes;
mod steps;
mod support;
mod templates;
mod warnings;
mod yaml;
