//! Running commands in a scratch folder, and timing them against each other.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) fn from_environment(name: &str) -> PathBuf {
    std::env::var_os(name)
        .map(PathBuf::from)
        .expect("start this through benches/run")
}

/// The working, home and state folder of the commands under test.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn in_memory() -> Self {
        Self(TempDir::new_in("/dev/shm").unwrap())
    }

    pub(crate) fn on_disk() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, json: &Value) {
        fs::write(self.path(name), format!("{json:#}")).unwrap();
    }

    /// `words` are split at spaces.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(words.split_whitespace())
            .current_dir(&self.0)
            .env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .env("HOME", self.0.path())
            .env("XDG_STATE_HOME", self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    pub(crate) fn stepgraph(&self, words: &str) -> Command {
        self.command(from_environment("STEPGRAPH_BINARY"), words)
    }

    /// `inner`, started by the program and words of `outer`.
    pub(crate) fn under(&self, outer: &str, words: &str, inner: &Command) -> Command {
        let mut command = self.command(outer, words);
        command.arg(inner.get_program()).args(inner.get_args());
        command.envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }

    /// Measured through GNU time, since a child's peak would otherwise start at this process's.
    pub(crate) fn peak_mib(&self, inner: &Command) -> f64 {
        time(&mut self.under("time", "--format %M --output peak", inner));
        last_number(&self.path("peak")) / 1024.0
    }

    /// Prints the range of the peaks of several runs. Address randomisation moves the blocks in
    /// which code is mapped, so one run says little.
    pub(crate) fn highest_peak_mib(&self, inner: &Command, runs: usize) -> f64 {
        let mut peaks: Vec<_> = (0..runs).map(|_| self.peak_mib(inner)).collect();
        peaks.sort_by(f64::total_cmp);
        let (least, median, most) = (peaks[0], peaks[runs / 2], peaks[runs - 1]);
        println!("    peak {median:.1} MiB, from {least:.1} to {most:.1}");
        most
    }
}

pub(crate) fn print_verdict(target: &str, is_met: bool) {
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("    target ({target}): {verdict}");
}

pub(crate) fn last_number(file: &Path) -> f64 {
    fs::read_to_string(file)
        .unwrap()
        .split_whitespace()
        .last()
        .unwrap()
        .parse()
        .unwrap()
}

/// Runs `command`, which has to succeed.
pub(crate) fn time(command: &mut Command) -> Duration {
    let start = Instant::now();
    let status = command.status().unwrap();
    let elapsed = start.elapsed();
    assert!(status.success(), "{command:?} ended with {status}");
    elapsed
}

/// Runs the two in turn, changing who goes first, and prints and returns the median ratio.
pub(crate) fn compare(
    label: &str,
    rounds: usize,
    ours: &mut Command,
    theirs: &mut Command,
    clean_up: impl Fn(),
) -> f64 {
    let run = |command: &mut Command| {
        let elapsed = time(command).as_secs_f64();
        clean_up();
        elapsed
    };
    let mut round = |number: usize| {
        if number.is_multiple_of(2) {
            (run(ours), run(theirs))
        } else {
            let theirs = run(theirs);
            (run(ours), theirs)
        }
    };
    // The first round only warms the caches.
    let times: Vec<_> = (0..=rounds).map(&mut round).collect();
    let median = |figure: fn(&(f64, f64)) -> f64| {
        let mut figures: Vec<_> = times[1..].iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    let ratio = median(|(ours, theirs)| ours / theirs);
    let (ours, theirs) = (median(|round| round.0) * 1e3, median(|round| round.1) * 1e3);
    println!(
        "  {label}: {ratio:.3}× (1/{:.1}; {ours:.2} ms against {theirs:.2} ms, {rounds} rounds)",
        1.0 / ratio
    );
    ratio
}
