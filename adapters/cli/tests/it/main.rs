//! The real binary, run against real servers on loopback.
#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod embedding;
mod rig;
mod testing;
mod usage;
