//! The machine's rules, on a clock that the tests own.

#![cfg(test)]

mod downloads;
mod drawing;
mod graphs;
mod journals;
mod many;
mod polling;
mod repeating;
mod rig;
mod saving;
mod secrets;
mod tasks;
mod values;
