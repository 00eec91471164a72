//! Many polls, many jobs, and the quiet between polls.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use stepgraph_benches::{envelope, many_jobs, three_steps};

use crate::measure::{Scratch, time};
use crate::server::Server;
use crate::tools::Tools;

fn write_polling_scenario(scratch: &Scratch, polls: u64) {
    let scenario = json!({
        "envelope": envelope("http://127.0.0.1/", three_steps("a")),
        "argv": ["job", "--poll-timeout", (2 * (polls - 1)).to_string()],
        "tools": {"submit": [{"content": {"jobId": "J1"}}], "status": [{"content": {"status": "RUNNING"}}]},
        "expect": {"exit": 124, "calls": {"status": polls}},
    });
    scratch.write("polls.json", &scenario);
}

/// The number after `name` in a file of `name: number` lines.
fn field(file: impl AsRef<std::path::Path>, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(name)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

pub(crate) fn poll_cost() {
    let scratch = Scratch::in_memory();
    let test = scratch.stepgraph("test polls.json");
    let instructions = |polls| {
        write_polling_scenario(&scratch, polls);
        time(&mut scratch.under(
            "valgrind",
            "--quiet --tool=callgrind --callgrind-out-file=counts",
            &test,
        ));
        field(scratch.path("counts"), "summary:").unwrap()
    };
    println!(
        "  {} instructions for a simulated poll",
        (instructions(11_000) - instructions(1_000)) / 10_000
    );
    for polls in [1_000, 1_000_000] {
        write_polling_scenario(&scratch, polls);
        println!(
            "  {polls} simulated polls: peak {:.1} MiB",
            scratch.peak_mib(&test)
        );
    }
    for polls in [1_000, 20_000] {
        let server = Server::start(Tools::slow(1, polls), None);
        scratch.write("job.json", &envelope(&server.url(), three_steps("a")));
        let run = scratch.stepgraph(&format!(
            "run job.json job --poll-interval 0.001 --journal {polls}.jsonl"
        ));
        let peak = scratch.peak_mib(&run);
        let journal = fs::read_to_string(scratch.path(&format!("{polls}.jsonl"))).unwrap();
        let (each, copies) = (
            journal.len() as u64 / polls,
            journal.matches("RUNNING").count(),
        );
        println!(
            "  {polls} real polls: peak {peak:.1} MiB, {each} journal bytes each, the reply stored {copies}×"
        );
    }
}

pub(crate) fn ten_thousand_jobs() {
    const JOBS: usize = 10_000;
    let (server, scratch) = (
        Server::start(Tools::slow(JOBS, 4), None),
        Scratch::in_memory(),
    );
    scratch.write("job.json", &envelope(&server.url(), many_jobs(JOBS)));
    let start = Instant::now();
    let mut child = scratch
        .under(
            "prlimit",
            "--nofile=1024",
            &scratch.stepgraph("run job.json job"),
        )
        .spawn()
        .unwrap();
    let process = format!("/proc/{}", child.id());
    let (mut threads, mut descriptors) = (0, 0);
    while child.try_wait().unwrap().is_none() {
        threads = threads.max(field(format!("{process}/status"), "Threads:").unwrap_or(0));
        descriptors =
            descriptors.max(fs::read_dir(format!("{process}/fd")).map_or(0, Iterator::count));
        sleep(Duration::from_millis(10));
    }
    let seconds = start.elapsed().as_secs_f64();
    assert!(child.wait().unwrap().success());
    assert_eq!(fs::read_dir(scratch.path("out")).unwrap().count(), JOBS);
    let jobs = std::mem::take(&mut *server.tools.jobs.lock().unwrap());
    assert!(jobs.len() == JOBS && jobs.values().all(|job| job.submits == 1));
    let polls: u64 = jobs.values().map(|job| job.polls).sum();
    let connections = server.most_open.load(SeqCst);
    println!("  {JOBS} jobs, each submitted once and saved: {polls} polls in {seconds:.1} s");
    println!("  at most {connections} connections, {threads} threads, {descriptors} descriptors");
    println!(
        "  peak {:.1} MiB",
        scratch.peak_mib(&scratch.stepgraph("run job.json job --output again/"))
    );
}

pub(crate) fn idle() {
    let (server, scratch) = (Server::start(Tools::slow(1, 2), None), Scratch::in_memory());
    scratch.write("job.json", &envelope(&server.url(), three_steps("a")));
    let mut child = scratch
        .stepgraph("run job.json job --poll-interval 15")
        .spawn()
        .unwrap();
    let switches = || -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", child.id()))
            .unwrap()
            .flatten();
        threads
            .filter_map(|thread| field(thread.path().join("status"), "voluntary_ctxt_switches:"))
            .sum()
    };
    sleep(Duration::from_secs(2));
    let before = switches();
    sleep(Duration::from_secs(12));
    println!(
        "  {} wake-ups in 12 s between two polls",
        switches().saturating_sub(before)
    );
    let kib = |name| field(format!("/proc/{}/status", child.id()), name).unwrap();
    println!(
        "  {} KiB of its own memory, {} KiB of mapped code",
        kib("RssAnon:"),
        kib("RssFile:")
    );
    assert!(child.wait().unwrap().success());
}
