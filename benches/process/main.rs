//! Whole-process measurements of the installed binary on loopback, most of them beside a peer.
//!
//! `benches/run` builds the binary, installs the peers and starts this.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::print_stdout,
    reason = "a benchmark prints, and stops if it cannot run"
)]

mod batch;
mod download;
mod job_api;
mod latency;
mod limits;
mod measure;
mod memory;
mod nginx;
mod runs;
mod scale;
mod server;
mod temporal;
mod tools;
mod upload;

const GROUPS: [(&str, fn()); 18] = [
    ("three-steps", latency::three_steps),
    ("three-requests", latency::three_requests),
    ("catalogue", latency::catalogue),
    ("one-call", latency::one_call),
    ("download", download::gibibyte),
    ("download-nginx", download::from_nginx),
    ("upload", upload::gibibyte),
    ("poll", scale::poll_cost),
    ("jobs", scale::ten_thousand_jobs),
    ("idle", scale::idle),
    ("runs", runs::thousand_stored_runs),
    ("batch-throttled", batch::throttled),
    ("batch-instant", batch::instant_jobs),
    ("batch-large", batch::many_rows),
    ("temporal", temporal::rows_and_polls),
    ("memory", memory::large_results),
    ("memory-structured", memory::structured_results),
    ("limits", limits::all),
];

fn main() {
    let words: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    if let [mode, address, file] = words.as_slice()
        && mode == download::BARE_COPY
    {
        return download::bare_copy(address, file);
    }
    if let [mode, address] = words.as_slice()
        && mode == memory::STDIO_RELAY
    {
        return memory::relay_stdio(address);
    }
    for (name, measure) in GROUPS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            println!("\n{name}");
            measure();
        }
    }
}
