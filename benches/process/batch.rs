//! Batches, beside GNU parallel with a curl script.

use std::fmt::Write;
use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::json;

use crate::job_api::{JobApi, Limit};
use crate::measure::{Scratch, print_verdict, time};

const THROTTLED_ROWS: usize = 200;
const RATE: f64 = 25.0;
/// A submit, and one poll once the job is done.
const REQUESTS_A_ROW: usize = 2;

/// `$1` is the API, `$2` the seconds that a job takes, and the rest are options of curl.
const SCRIPT: &str = r#"api=$1 wait=$2 row=$3; shift 3
id=$(curl -fsS "$@" -d "{\"name\":\"$row\"}" "$api/jobs") || exit
id=${id#*:\"} id=${id%\"*}
while [ "$wait" = 0 ] || sleep "$wait"; do
  job=$(curl -fsS "$@" "$api/jobs/$id") || exit
  case $job in *done*) exit 0; esac
done"#;

pub(crate) struct Sheet {
    pub(crate) scratch: Scratch,
    rows: usize,
}

impl Sheet {
    pub(crate) fn new(rows: usize) -> Self {
        let scratch = Scratch::on_disk();
        let mut names = String::new();
        (0..rows).for_each(|row| writeln!(names, "row-{row}").unwrap());
        fs::write(scratch.path("rows.csv"), format!("name\n{names}")).unwrap();
        fs::write(scratch.path("names"), names).unwrap();
        fs::write(scratch.path("job.sh"), SCRIPT).unwrap();
        Self { scratch, rows }
    }

    pub(crate) fn write_envelope(&self, api: &JobApi) {
        let mut poll = json!({"url": "/jobs/${step.0.id}", "pollUntilField": "status",
            "pollUntilValue": "done", "pollIntervalSec": 1});
        if api.job_seconds > 0.0 {
            poll["pollDelaySec"] = api.job_seconds.into();
        }
        let submit = json!({"method": "POST", "url": "/jobs", "json": {"name": "$flag.name"}});
        let job = json!({"flags": {"name": {}}, "pipeline": [submit, poll]});
        let envelope = json!({"apis": {"bench": {"url": api.url}}, "toolOverrides": {"job": job}});
        self.scratch.write("job.json", &envelope);
    }

    pub(crate) fn stepgraph(&self, api: &JobApi, options: &str) -> Command {
        self.write_envelope(api);
        let words = format!("batch --rows rows.csv --key name {options} job.json");
        let mut command = self.scratch.stepgraph(&words);
        command.stderr(Stdio::null());
        command
    }

    fn parallel(&self, api: &JobApi, options: &str, curl_options: &str) -> Command {
        let job = format!(
            "sh job.sh {} {} {{}} {curl_options}",
            api.url, api.job_seconds
        );
        let words = format!("--will-cite --joblog log -a names {options} {job}");
        let mut command = self.scratch.command("parallel", &words);
        command.stderr(Stdio::null());
        command
    }

    /// Runs `command`, which has to start each row's job once, and gives its seconds.
    pub(crate) fn time(&self, api: &JobApi, command: &mut Command) -> f64 {
        let seconds = time(command).as_secs_f64();
        assert_eq!(api.counts().jobs, self.rows);
        seconds
    }
}

pub(crate) fn throttled() {
    let bucket = Limit {
        rate: RATE,
        halves_after: f64::INFINITY,
        sends_retry_after: true,
    };
    let silent = Limit {
        sends_retry_after: false,
        ..bucket
    };
    let halving = Limit {
        halves_after: 7.5,
        ..bucket
    };
    for (label, limit, rate, (slowest, most_refused)) in [
        ("declared", bucket, "--rate 25/s", (1.10, 1.0)),
        ("not declared", bucket, "", (1.20, 10.0)),
        ("without Retry-After", silent, "", (1.20, 10.0)),
        ("halving midway", halving, "", (1.20, 10.0)),
    ] {
        let least = limit.seconds_for(THROTTLED_ROWS * REQUESTS_A_ROW);
        let measure = |who: &str, command: &dyn Fn(&Sheet, &JobApi) -> Command| {
            let (sheet, api) = (Sheet::new(THROTTLED_ROWS), JobApi::start(1.0, Some(limit)));
            let ratio = sheet.time(&api, &mut command(&sheet, &api)) / least;
            let refused = api.counts().refused_percent();
            println!("  {label}, {who}: {ratio:.2}× of {least:.1} s, {refused:.1}% refused");
            (ratio, refused)
        };
        let options = format!("--jobs 100 {rate}");
        let (ratio, refused) = measure("stepgraph", &|sheet, api| sheet.stepgraph(api, &options));
        let target = format!("≤ {slowest:.2}×, ≤ {most_refused}% refused");
        print_verdict(&target, ratio <= slowest && refused <= most_refused);
        let pace = if rate.is_empty() {
            "-j100"
        } else {
            "-j100 --delay 0.08"
        };
        measure("parallel", &|sheet, api| {
            sheet.parallel(api, pace, "--retry 100")
        });
    }
}

fn instant(rows: usize) -> (Sheet, Arc<JobApi>) {
    (Sheet::new(rows), JobApi::start(0.0, None))
}

pub(crate) fn instant_jobs() {
    for jobs in [8, 100] {
        let (sheet, api) = instant(10_000);
        let ours =
            10_000.0 / sheet.time(&api, &mut sheet.stepgraph(&api, &format!("--jobs {jobs}")));
        let (sheet, api) = instant(500);
        let theirs = 500.0 / sheet.time(&api, &mut sheet.parallel(&api, &format!("-j{jobs}"), ""));
        let ratio = ours / theirs;
        println!("  {jobs} open: {ours:.0} rows/s, and parallel {theirs:.0}: {ratio:.1}×");
        print_verdict("≥ 10×", ratio >= 10.0);
    }
}

pub(crate) fn many_rows() {
    let measure = |rows| {
        let (sheet, api) = instant(rows);
        let batch = sheet.stepgraph(&api, "--jobs 1000");
        let mut timed = sheet
            .scratch
            .under("time", "--format %M --output peak", &batch);
        let seconds = sheet.time(&api, timed.stderr(Stdio::null()));
        let peak = crate::measure::last_number(&sheet.scratch.path("peak")) / 1024.0;
        let ledger = fs::metadata(sheet.scratch.path("rows.stepgraph"))
            .unwrap()
            .len()
            >> 20;
        println!("  {rows} rows: {seconds:.1} s, {peak:.0} MiB, and a ledger of {ledger} MiB");
        (sheet, api, seconds, peak)
    };
    let (.., few, _) = measure(10_000);
    let (sheet, api, many, peak) = measure(100_000);
    println!("  growth: {:.1}×", many / few);
    print_verdict("≤ 100 MiB, ≤ 12×", peak <= 100.0 && many / few <= 12.0);

    let requests = api.counts().requests;
    let again = sheet.time(&api, &mut sheet.stepgraph(&api, "--jobs 1000"));
    let sent = api.counts().requests - requests;
    println!("  the same command again: {again:.2} s, {sent} requests");
    print_verdict("≤ 3 s, no request", again <= 3.0 && sent == 0);
}
