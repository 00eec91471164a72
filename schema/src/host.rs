//! What this crate needs from the world outside.

use std::io;
use std::time::SystemTime;

/// The environment, files and time that flags and servers may read.
///
/// `()` offers nothing. A closure from a name to its value offers variables.
pub trait Host {
    /// An environment variable. `STEPGRAPH` and `ENVELOPE_DIR` are asked for here too.
    fn var(&self, _name: &str) -> Option<String> {
        None
    }

    /// The content of a file, or of standard input if `path` is `-`.
    fn read(&self, _path: &str) -> io::Result<Vec<u8>> {
        Err(io::Error::other("no files can be read here"))
    }

    /// Whether `path` is an existing folder, which the rows of a batch may share as their output.
    fn is_folder(&self, _path: &str) -> bool {
        false
    }

    /// The time, and how many seconds the local zone is ahead of UTC.
    fn now(&self) -> Option<(SystemTime, i32)> {
        None
    }
}

impl Host for () {}

impl<F: Fn(&str) -> Option<String>> Host for F {
    fn var(&self, name: &str) -> Option<String> {
        self(name)
    }
}

/// The text of the file at `path`, or why there is none.
pub(crate) fn read_text(host: &dyn Host, path: &str) -> Result<String, String> {
    let bytes = host.read(path).map_err(|error| error.to_string())?;
    crate::text::decode(&bytes).map_err(|_| "it is not UTF-8 text".to_owned())
}
