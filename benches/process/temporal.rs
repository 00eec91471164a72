//! Batches on Temporal's development server, beside a local batch.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::batch::Sheet;
use crate::job_api::JobApi;
use crate::measure::{Scratch, from_environment, time};

const ROWS: usize = 500;
const JOBS: usize = 100;
/// A day of polling every 2 s.
const POLLS: usize = 43_200;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Temporal<'a> {
    scratch: &'a Scratch,
    address: SocketAddr,
    processes: Vec<Process>,
}

impl<'a> Temporal<'a> {
    /// A server with its database in `store`, and workers for `job.json`.
    fn start(scratch: &'a Scratch, store: &Scratch, workers: usize) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr());
        let mut temporal = Self {
            scratch,
            address: free.unwrap(),
            processes: Vec::new(),
        };
        let database = store.path("db").display().to_string();
        let (address, port) = (temporal.address, temporal.address.port());
        let words = format!(
            "server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename {database}"
        );
        temporal.spawn("temporal", &words);
        let describe = format!("operator namespace describe -n default --address {address}");
        while !(temporal.command("temporal", &describe).status().unwrap()).success() {
            sleep(Duration::from_millis(100));
        }
        for _ in 0..workers {
            temporal.spawn(
                "stepgraph",
                &format!("worker --temporal {address} job.json"),
            );
        }
        temporal
    }

    fn command(&self, program: &str, words: &str) -> Command {
        let program = from_environment("STEPGRAPH_TEMPORAL")
            .join("bin")
            .join(program);
        let mut command = self.scratch.command(program, words);
        command
            .env("TEMPORAL_VERSION_CHECK_DISABLED", "1")
            .stderr(Stdio::null());
        command
    }

    fn spawn(&mut self, program: &str, words: &str) {
        let child = self.command(program, words).spawn();
        self.processes.push(Process(child.unwrap()));
    }

    fn batch(&self) -> Command {
        let address = self.address;
        let words = format!(
            "batch --temporal {address} --batch-id b --rows rows.csv --key name --jobs {JOBS} job.json"
        );
        self.command("stepgraph", &words)
    }
}

pub(crate) fn rows_and_polls() {
    let (sheet, api) = (Sheet::new(ROWS), JobApi::start(0.0, None));
    let seconds = sheet.time(&api, &mut sheet.stepgraph(&api, &format!("--jobs {JOBS}")));
    println!("  a local batch: {:.0} rows/s", ROWS as f64 / seconds);
    for (place, store) in [
        ("on disk", Scratch::on_disk as fn() -> Scratch),
        ("in memory", Scratch::in_memory),
    ] {
        for workers in [1, 2] {
            let (sheet, api, store) = (Sheet::new(ROWS), JobApi::start(0.0, None), store());
            sheet.write_envelope(&api);
            let temporal = Temporal::start(&sheet.scratch, &store, workers);
            let rate = ROWS as f64 / sheet.time(&api, &mut temporal.batch());
            println!("  database {place}, workers: {workers}: {rate:.1} rows/s");
        }
    }
    day_of_polls();
}

fn day_of_polls() {
    let (sheet, api) = (Sheet::new(1), JobApi::start(f64::INFINITY, None));
    let submit = json!({"method": "POST", "url": "/jobs", "json": {"name": "$flag.name"}});
    let poll = json!({"url": "/jobs/${step.0.id}", "pollUntilField": "requests",
        "pollUntilValue": POLLS.to_string(), "pollIntervalSec": 0.001, "pollTimeoutSec": 3600});
    let job = json!({"flags": {"name": {}}, "pipeline": [submit, poll]});
    let envelope = json!({"apis": {"bench": {"url": api.url}}, "commands": {"job": job}});
    sheet.scratch.write("job.json", &envelope);
    let temporal = Temporal::start(&sheet.scratch, &sheet.scratch, 1);
    time(&mut temporal.batch());
    let words = format!(
        "workflow describe -w stepgraph/b/row-0 -o json --address {}",
        temporal.address
    );
    let described = temporal
        .command("temporal", &words)
        .stdout(Stdio::piped())
        .output();
    let described: Value = serde_json::from_slice(&described.unwrap().stdout).unwrap();
    let [events, bytes] = ["historyLength", "historySizeBytes"]
        .map(|field| described["workflowExecutionInfo"][field].as_str().unwrap());
    println!(
        "  {} requests of one row: {events} events, {bytes} bytes",
        api.counts().requests
    );
}
