//! Writing to stdout and stderr, which may be closed or full.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use serde_json::{Value, json};
use stepgraph_engine::FailureKind;
use stepgraph_schema::Diagnostics;

use crate::error::Error;
use crate::terminal::text;

static PRINTS_EVENTS: AtomicBool = AtomicBool::new(false);

/// Makes everything on stderr a line of JSON from now on.
pub(crate) fn enable_events() {
    PRINTS_EVENTS.store(true, Ordering::Relaxed);
}

pub(crate) fn prints_events() -> bool {
    PRINTS_EVENTS.load(Ordering::Relaxed)
}

/// Writes an event of `--progress json` to stderr.
pub(crate) fn event<'a>(name: &str, fields: impl IntoIterator<Item = (&'a str, Value)>) {
    let mut event = json!({"time": format!("{:.3}", Timestamp::now()), "event": name});
    for (key, value) in fields {
        event[key] = value;
    }
    write_stderr(&text::escape_json(format!("{event}\n")));
}

/// Shows the warnings about a file, if there are any.
pub(crate) fn warnings(report: &Diagnostics) {
    if !report.is_empty() {
        message(report);
    }
}

/// Writes results to stdout. A reader that closes the pipe, as `head` does, is not an error.
pub(crate) fn print(bytes: impl AsRef<[u8]>) -> Result<(), Error> {
    write_stdout(|stdout| stdout.write_all(bytes.as_ref()))
}

/// Like [`print()`], without holding all of `text` in memory.
pub(crate) fn stream(text: impl Display) -> Result<(), Error> {
    write_stdout(|stdout| write!(stdout, "{text}"))
}

fn write_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let mut stdout = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::new(
            FailureKind::Download,
            format!("cannot write to stdout: {cause}"),
        )
        .advise("redirect the output to somewhere writable")),
        _ => Ok(()),
    }
}

/// Writes a message and a newline to stderr, with control characters escaped.
pub(crate) fn message(message: impl Display) {
    if prints_events() {
        return event(
            "message",
            [("message", message.to_string().trim_end().into())],
        );
    }
    let mut message = text::escape_block(&message.to_string()).into_owned();
    if !message.ends_with('\n') {
        message.push('\n');
    }
    write_stderr(&message);
}

fn write_stderr(text: &str) {
    // There is nowhere left to report that stderr failed.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes a warning to stderr, on one line.
pub(crate) fn warn(warning: impl Display) {
    message(format_args!(
        "warning: {}",
        text::escape_line(&warning.to_string())
    ));
}
