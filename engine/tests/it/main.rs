//! The machine's rules, on a clock that the tests own.

#![cfg(test)]

mod control;
mod downloads;
mod drawing;
mod graphs;
mod http;
mod journals;
mod keys;
mod links;
mod lookups;
mod many;
mod memory;
mod open_jobs;
mod polling;
mod reloading;
mod repeating;
mod replies;
mod restarting;
mod rig;
mod saving;
mod secrets;
mod stopping;
mod tasks;
mod tolerated;
mod values;
