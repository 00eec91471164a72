//! A server's child process: its start and the end of its stderr.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Mutex;

use smol::io::AsyncReadExt;
use smol::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::StdioEndpoint;

use crate::lock;
use crate::mcp::context::ServerContext;

/// Far more than is shown: a secret that this limit cuts in two cannot be masked.
const KEPT_BYTES: usize = 32 << 10;
const SHOWN_CHARACTERS: usize = 1_500;

pub(super) struct Process {
    pub(super) child: Child,
    pub(super) stdin: ChildStdin,
    pub(super) stdout: ChildStdout,
    pub(super) stderr: ChildStderr,
}

impl Process {
    /// Starts the server as the leader of a new process group, which a launcher's children join.
    pub(super) fn start(endpoint: &StdioEndpoint) -> Result<Self, Fault> {
        let mut command = std::process::Command::new(&endpoint.command);
        command.args(&endpoint.args).process_group(0);
        for name in &endpoint.removed_env {
            command.env_remove(name);
        }
        command.envs(endpoint.env.iter().map(|(name, value)| (name, value)));
        if let Some(folder) = &endpoint.cwd {
            command.current_dir(folder);
        }
        let mut child = Command::from(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| cannot_start(endpoint, &error))?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok(Self {
                child,
                stdin,
                stdout,
                stderr,
            }),
            _ => Err(cannot_start(endpoint, &ErrorKind::BrokenPipe.into())),
        }
    }
}

fn cannot_start(endpoint: &StdioEndpoint, error: &io::Error) -> Fault {
    let program = &endpoint.command;
    let reason = match (&endpoint.cwd, error.kind()) {
        (Some(folder), _) if !folder.is_dir() => {
            format!("its `cwd`, {}, is not a folder", folder.display())
        }
        (_, ErrorKind::NotFound) if program.contains(' ') => {
            "no such program; `command` is the program alone, and the rest goes in `args`".into()
        }
        (_, ErrorKind::NotFound) => {
            "no such program; install it, or give its full path as `command`".into()
        }
        _ => format!("{error}; check the server's `command`"),
    };
    let cause = match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::ExecutableFileBusy => Cause::NotSent,
        _ => Cause::Unusable,
    };
    Fault::new(cause, format!("cannot start `{program}`: {reason}"))
}

/// Logs whole lines only, so that a secret is never split. `line` keeps the start of the next.
fn log_lines(line: &mut Vec<u8>, bytes: &[u8], context: &ServerContext) {
    for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
        line.extend(piece);
        line.truncate(KEPT_BYTES);
        if piece.ends_with(b"\n") {
            let text = String::from_utf8_lossy(line.trim_ascii_end());
            if !text.is_empty() {
                context.log(format_args!("stderr: {text}"));
            }
            line.clear();
        }
    }
}

/// The last bytes of a server's stderr.
#[derive(Default)]
pub(super) struct StderrTail(Mutex<VecDeque<u8>>);

impl StderrTail {
    pub(super) async fn fill(&self, mut stderr: ChildStderr, context: &ServerContext) {
        let mut line = Vec::new();
        let mut buffer = vec![0; KEPT_BYTES];
        while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
            self.push(&buffer[..count]);
            if log::log_enabled!(log::Level::Debug) {
                log_lines(&mut line, &buffer[..count], context);
            }
            smol::future::yield_now().await;
        }
        log_lines(&mut line, b"\n", context);
    }

    fn push(&self, bytes: &[u8]) {
        let mut tail = lock(&self.0);
        tail.extend(bytes);
        let excess = tail.len().saturating_sub(KEPT_BYTES);
        tail.drain(..excess);
    }

    /// The text to append to an error message. It is empty if the server wrote nothing.
    pub(super) fn describe(&self, context: &ServerContext) -> String {
        let text = context.mask(&String::from_utf8_lossy(lock(&self.0).make_contiguous()));
        let text = text.trim();
        let cut = text.char_indices().nth_back(SHOWN_CHARACTERS);
        match cut.and_then(|(start, _)| text.get(start..)) {
            Some(end) => format!("; its stderr ends with:\n…{end}"),
            None if text.is_empty() => String::new(),
            None => format!("; its stderr says:\n{text}"),
        }
    }
}
