//! A process under test, and what it left.

use std::fs;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_until;

/// A process that has ended.
#[derive(Debug)]
pub(crate) struct Exited {
    /// `None` if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Exited {
    pub(crate) fn of(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    /// Asserts the exit code.
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert_eq!(self.code, Some(code), "stdout: {stdout}\nstderr: {stderr}");
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {}", self.stderr);
        self
    }

    /// Asserts that stdout holds `text`.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {}", self.stdout);
        self
    }

    /// The JSON on stdout, after any `jobId:` and `downloadUrl:` lines.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let is_link =
            |line: &&str| line.starts_with("jobId: ") || line.starts_with("downloadUrl: ");
        let json: String = self.stdout.lines().skip_while(is_link).collect();
        serde_json::from_str(&json).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }
}

/// A process whose output goes to files. Dropping it kills it.
pub(crate) struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::start_with(command, |_| {})
    }

    /// `redirect` may send a stream elsewhere.
    pub(crate) fn start_with(command: &mut Command, redirect: impl FnOnce(&mut Command)) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap());
        command.stderr(stderr.reopen().unwrap());
        redirect(command);
        Self {
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn await_stderr(&self, text: &str) {
        wait_until(text, || self.stderr().contains(text));
    }

    /// What the process has written so far.
    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    /// Sends `signal` and waits for the end.
    pub(crate) fn stop(self, signal: Signal) -> Exited {
        self.signal(signal);
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Exited {
        let mut status = None;
        wait_until("the process to end", || {
            status = self.child.try_wait().unwrap();
            status.is_some()
        });
        let text = |file| String::from_utf8(fs::read(file).unwrap()).unwrap();
        Exited {
            code: status.as_ref().and_then(ExitStatus::code),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A zombie that nobody has collected yet counts as gone.
pub(crate) fn is_alive(pid: &str) -> bool {
    if cfg!(target_os = "linux") {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
        return stat.is_ok_and(|stat| !stat.contains(") Z "));
    }
    let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}
