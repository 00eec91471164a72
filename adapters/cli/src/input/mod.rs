//! Reading the files that a user names, and the environment.

mod envelope;
mod host;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) use self::envelope::{EnvelopeFile, absolute, load_envelope};
pub(crate) use self::host::SystemHost;
use crate::error::Error;

const LIMIT: u64 = 32 << 20;

/// The bytes of the file at `path`, which messages call "the `what`".
pub(crate) fn read(what: &str, path: &Path) -> Result<Vec<u8>, Error> {
    read_file(path).map_err(|cause| read_error(what, path, &cause))
}

/// Like [`read`], with another `limit`, and from stdin if `path` is `-`.
pub(crate) fn read_up_to(what: &str, path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let bytes = match path == "-" {
        true => read_limited(io::stdin(), 0, limit),
        false => read_file_up_to(path, limit),
    };
    bytes.map_err(|cause| read_error(what, path, &cause))
}

fn read_error(what: &str, path: &Path, cause: &io::Error) -> Error {
    let advice = match cause.kind() {
        io::ErrorKind::FileTooLarge => "split it into smaller files",
        io::ErrorKind::NotFound => "check the path",
        io::ErrorKind::IsADirectory => "name a file in that folder",
        _ => "check the path and its permissions",
    };
    let path = path.display();
    Error::invalid(format!("cannot read the {what} {path}: {cause}")).advise(advice)
}

pub(crate) fn read_stdin() -> io::Result<Vec<u8>> {
    read_limited(io::stdin(), 0, LIMIT)
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    read_file_up_to(path, LIMIT)
}

fn read_file_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    read_limited(file, length, limit)
}

/// Pipes and devices have no length, so the limit is also enforced while reading.
fn read_limited(source: impl Read, length: u64, limit: u64) -> io::Result<Vec<u8>> {
    if length <= limit {
        let (mut source, mut bytes) = (source.take(limit), Vec::with_capacity(length as usize + 1));
        source.read_to_end(&mut bytes)?;
        if source.limit() > 0 || source.into_inner().read(&mut [0])? == 0 {
            return Ok(bytes);
        }
    }
    Err(io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("it is larger than the limit of {} MiB", limit >> 20),
    ))
}

/// Whether `path` is named as only a sheet would be.
pub(crate) fn is_sheet(path: &Path) -> bool {
    let has = |end| {
        path.extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(end))
    };
    ["csv", "tsv", "xlsx"].into_iter().any(has)
}
