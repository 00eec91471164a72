//! Listing the stored runs.

use std::fs;

use stepgraph_benches::{envelope, many_jobs, three_steps};

use crate::measure::{Scratch, print_verdict, time};
use crate::server::Server;
use crate::tools::Tools;

const RUNS: usize = 1_000;
const LARGE_RUNS: usize = 50;
const LARGE_RUN_JOBS: usize = 5_000;

pub(crate) fn thousand_stored_runs() {
    let scratch = Scratch::on_disk();
    let journal = |name: &str| scratch.path(&format!("stepgraph/journals/named-{name}.jsonl"));
    let record = |name: &str, jobs, steps| {
        let server = Server::start(Tools::slow(jobs, 2), None);
        scratch.write("job.json", &envelope(&server.url(), steps));
        let words = format!("run job.json job --poll-interval 0.01 --run-id {name}");
        time(&mut scratch.stepgraph(&words));
    };
    let copy = |name: &str, count| {
        for number in 1..count {
            fs::hard_link(journal(name), journal(&format!("{name}-{number}"))).unwrap();
        }
    };
    let measure = |label: &str, expected: usize| {
        let mut list = scratch.stepgraph("runs");
        list.stdout(fs::File::create(scratch.path("list")).unwrap());
        let seconds = time(&mut list).as_secs_f64();
        let listed = fs::read_to_string(scratch.path("list")).unwrap();
        assert_eq!(listed.lines().count(), 1 + expected);
        println!("  {label}: {seconds:.3} s");
        print_verdict("under 1 s", seconds < 1.0);
    };

    record("small", 1, three_steps("a"));
    copy("small", RUNS);
    measure(&format!("{RUNS} runs"), RUNS);

    record("large", LARGE_RUN_JOBS, many_jobs(LARGE_RUN_JOBS));
    copy("large", LARGE_RUNS);
    let mebibytes = fs::metadata(journal("large")).unwrap().len() as f64 / f64::from(1 << 20);
    let label = format!("and {LARGE_RUNS} more of {mebibytes:.1} MiB each");
    measure(&label, RUNS + LARGE_RUNS);
}
