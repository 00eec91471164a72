//! Reading an envelope file.

use std::path::{self, Path, PathBuf};

use stepgraph_schema::Envelope;

use crate::error::Error;
use crate::host::System;
use crate::input;

pub(crate) struct Loaded {
    pub(crate) envelope: Envelope,
    /// Absolute.
    pub(crate) path: PathBuf,
}

impl Loaded {
    pub(crate) fn host(&self) -> System<'_> {
        System {
            envelope_dir: self.path.parent(),
        }
    }
}

pub(crate) fn envelope(path: &Path) -> Result<Loaded, Error> {
    let bytes = input::read("envelope", path)?;
    let envelope = Envelope::parse_with(&path.to_string_lossy(), &bytes, &System::default())
        .map_err(Error::rendered)?;
    Ok(Loaded {
        envelope,
        path: absolute(path),
    })
}

/// Without a working directory no relative path can be opened, so it may as well stay relative.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}
