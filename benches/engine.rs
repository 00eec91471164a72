//! How compiling, simulating and resuming grow with the size of a pipeline, in time and in heap.

#![allow(
    clippy::unwrap_used,
    reason = "a benchmark that cannot run should stop"
)]

use std::time::Duration;

use divan::{AllocProfiler, Bencher};
use serde_json::{Value, json};
use stepgraph_benches::{chain, envelope, many_jobs, three_steps};
use stepgraph_engine::{Driver, JournalSink, Machine, Plan, Recording, Report, Resume};
use stepgraph_schema::{Envelope, Inputs};
use stepgraph_sim::{Response, Script, ScriptedTransport, VirtualClock};

#[global_allocator]
static ALLOCATOR: AllocProfiler = AllocProfiler::system();

const SIZES: [usize; 3] = [1_000, 10_000, 100_000];

fn main() {
    divan::main();
}

fn source(steps: Value) -> String {
    envelope("http://127.0.0.1/", steps).to_string()
}

fn compile(source: &str) -> (Plan, Inputs) {
    let invocation = Envelope::parse("bench.json", source.as_bytes())
        .unwrap()
        .invoke(["job"], &())
        .unwrap();
    (Plan::compile(&invocation.command), invocation.inputs)
}

fn drive(machine: Machine, status: &str, journal: &mut dyn JournalSink) -> Report {
    let reply = json!({"status": status, "downloadUrl": "https://files.test/a"});
    let script = Script::new()
        .tool("submit", [Response::content(json!({"jobId": "J1"}))])
        .tool("status", [Response::content(reply)]);
    let clock = VirtualClock::new();
    let transport = ScriptedTransport::new(&clock, &script);
    clock
        .block_on(
            Driver::new(&clock, &transport)
                .journal(journal)
                .run(machine),
        )
        .unwrap()
}

fn simulate(bencher: Bencher<'_, '_>, steps: Value) {
    let (plan, inputs) = compile(&source(steps));
    bencher.bench(|| {
        let machine = Machine::new(&plan, inputs.clone(), 0).unwrap();
        assert_eq!(drive(machine, "SUCCESS", &mut Vec::new()).failure, None);
    });
}

/// From a journal that stops nine tenths of the way through.
fn resume(bencher: Bencher<'_, '_>, steps: Value) {
    let (plan, inputs) = compile(&source(steps));
    let mut journal = Vec::new();
    drive(
        Machine::new(&plan, inputs, 0)
            .unwrap()
            .journaled(Value::Null),
        "SUCCESS",
        &mut journal,
    );
    journal.truncate(journal.len() / 10 * 9);
    bencher.bench(|| {
        let replayed = Recording::read(journal.as_slice())
            .unwrap()
            .replay(|_, _| ())
            .unwrap();
        let mut resume = Resume::default();
        resume.resend = true;
        assert_eq!(
            drive(replayed.resume(resume).unwrap(), "SUCCESS", &mut Discard).failure,
            None
        );
    });
}

struct Discard;

impl JournalSink for Discard {
    fn append(&mut self, _lines: &[u8], _sync: bool) -> std::io::Result<()> {
        Ok(())
    }
}

macro_rules! scaling {
    ($name:ident, $steps:ident) => {
        #[divan::bench_group(sample_count = 7, sample_size = 1)]
        mod $name {
            use super::{Bencher, SIZES, source, $steps};

            #[divan::bench(args = SIZES)]
            fn compile(bencher: Bencher<'_, '_>, size: usize) {
                let source = source($steps(size));
                bencher.bench(|| super::compile(&source));
            }

            #[divan::bench(args = SIZES)]
            fn simulate(bencher: Bencher<'_, '_>, size: usize) {
                super::simulate(bencher, $steps(size));
            }

            #[divan::bench(args = SIZES)]
            fn resume(bencher: Bencher<'_, '_>, size: usize) {
                super::resume(bencher, $steps(size));
            }
        }
    };
}

scaling!(steps, chain);
scaling!(items, many_jobs);

/// One job that never ends, with its journal written.
#[divan::bench(args = [10_000, 1_000_000], sample_count = 3, sample_size = 1)]
fn polls(bencher: Bencher<'_, '_>, count: u64) {
    let (plan, mut inputs) = compile(&source(three_steps("a")));
    inputs.timing.poll_timeout = Some(Duration::from_secs(2 * (count - 1)));
    bencher.bench(|| {
        let machine = Machine::new(&plan, inputs.clone(), 0)
            .unwrap()
            .journaled(Value::Null);
        assert_eq!(drive(machine, "RUNNING", &mut Discard).exit_code(), 124);
    });
}
