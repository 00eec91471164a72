//! What the tests share: a place to run the binary, and servers for it to talk to.

mod http;
mod jobs;
mod process;
mod terminal;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) use http::{Answer, HttpServer, ReceivedRequest};
pub(crate) use jobs::{
    EXPORT, FILE, export_command, export_envelope, fixture, for_each_envelope, job, numbered_job,
    stuck_once, tolerant_envelope, with,
};
pub(crate) use process::{Exited, Running, is_alive};
pub(crate) use terminal::Terminal;

/// A working directory and a home of their own.
pub(crate) struct Sandbox {
    root: TempDir,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self { root }
    }

    /// A sandbox that holds `envelope` as `e.json`.
    pub(crate) fn with(envelope: &Value) -> Self {
        let sandbox = Self::new();
        sandbox.write("e.json", format!("{envelope:#}"));
        sandbox
    }

    /// A path in the working directory.
    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// `XDG_STATE_HOME` of the commands run here.
    pub(crate) fn state(&self) -> PathBuf {
        self.root.path().join("state")
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()))
    }

    /// The sorted names in a folder, which need not exist.
    pub(crate) fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// The paths of the journals in the state folder.
    pub(crate) fn journals(&self) -> Vec<String> {
        let folder = self.state().join("stepgraph/journals");
        let names = self.list(&folder).into_iter();
        names
            .filter(|name| name.ends_with(".jsonl"))
            .map(|name| folder.join(name).display().to_string())
            .collect()
    }

    /// The path of the only journal in the state folder.
    pub(crate) fn journal(&self) -> String {
        let mut journals = self.journals();
        assert_eq!(journals.len(), 1, "{journals:?}");
        journals.remove(0)
    }

    /// The binary, in an environment without proxies or anything else of the user's.
    pub(crate) fn command(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_stepgraph"));
        command.args(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        command
    }

    /// A shell script, in which `stepgraph` is the binary.
    pub(crate) fn script(&self, script: &str) -> Command {
        let mut shell = self.program("sh");
        shell.args(["-c", script]);
        shell
    }

    /// Runs a [`script`](Self::script).
    pub(crate) fn shell(&self, script: &str) -> Exited {
        Exited::of(&mut self.script(script))
    }

    fn program(&self, program: &str) -> Command {
        let binary = Path::new(env!("CARGO_BIN_EXE_stepgraph"));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let folders = binary.parent().map(Path::to_owned).into_iter();
        let path = env::join_paths(folders.chain(env::split_paths(&inherited))).unwrap();
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.root.path())
            .env("XDG_STATE_HOME", self.state())
            .stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Exited {
        Exited::of(&mut self.command(args))
    }

    pub(crate) fn spawn(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Running {
        Running::start(&mut self.command(args))
    }
}

/// A switch that a test shares with its server's script. It starts closed.
#[derive(Clone, Default)]
pub(crate) struct Latch(Arc<AtomicBool>);

impl Latch {
    pub(crate) fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn wait(&self) {
        wait_until("the latch to open", || self.is_open());
    }
}

/// Waits for `condition`, long enough for a loaded machine.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
