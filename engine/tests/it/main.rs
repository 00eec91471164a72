//! The machine's rules, on a clock that the tests own.

#![cfg(test)]

mod downloads;
mod drawing;
mod graphs;
mod http;
mod journals;
mod links;
mod many;
mod open_jobs;
mod polling;
mod reloading;
mod repeating;
mod replies;
mod rig;
mod saving;
mod secrets;
mod stopping;
mod tasks;
mod tolerated;
mod values;
