//! Reading the files that a user names, and the environment.

mod envelope;
mod host;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) use self::envelope::{EnvelopeFile, absolute, load_envelope};
pub(crate) use self::host::SystemHost;
use crate::error::Error;

const LIMIT_MIB: u64 = 32;
const LIMIT: u64 = LIMIT_MIB << 20;

/// The bytes of the file at `path`, which messages call "the `what`".
pub(crate) fn read(what: &str, path: &Path) -> Result<Vec<u8>, Error> {
    read_file(path).map_err(|cause| {
        let advice = match cause.kind() {
            io::ErrorKind::FileTooLarge => "split it into smaller files",
            io::ErrorKind::NotFound => "check the path",
            io::ErrorKind::IsADirectory => "name a file in that folder",
            _ => "check the path and its permissions",
        };
        let path = path.display();
        Error::invalid(format!("cannot read the {what} {path}: {cause}")).advise(advice)
    })
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    read_limited(file, length)
}

/// Pipes and devices have no length, so the limit is also enforced while reading.
pub(crate) fn read_limited(source: impl Read, length: u64) -> io::Result<Vec<u8>> {
    if length <= LIMIT {
        let mut bytes = Vec::with_capacity(length as usize + 1);
        if source.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 <= LIMIT {
            return Ok(bytes);
        }
    }
    Err(io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("it is larger than the limit of {LIMIT_MIB} MiB"),
    ))
}
