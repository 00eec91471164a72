//! Writing to stdout and stderr, which may be closed or full.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use stepgraph_engine::FailureKind;

use crate::error::Error;
use crate::terminal::text;

/// Writes results to stdout. A reader that closes the pipe, as `head` does, is not an error.
pub(crate) fn print(bytes: impl AsRef<[u8]>) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(bytes.as_ref());
    match written.and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::new(
            FailureKind::Download,
            format!("cannot write to stdout: {cause}"),
        )
        .advise("send the output to a place that can take it")),
        _ => Ok(()),
    }
}

/// Writes a message and a newline to stderr, with control characters escaped.
pub(crate) fn message(message: impl Display) {
    let mut message = text::escape_block(&message.to_string()).into_owned();
    if !message.ends_with('\n') {
        message.push('\n');
    }
    // There is nowhere left to report that stderr failed.
    let _ = io::stderr().write_all(message.as_bytes());
}

/// Writes a warning to stderr, on one line.
pub(crate) fn warn(warning: impl Display) {
    message(format_args!(
        "warning: {}",
        text::escape_line(&warning.to_string())
    ));
}
