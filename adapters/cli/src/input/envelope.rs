//! Reading an envelope file.

use std::path::{self, Path, PathBuf};

use stepgraph_schema::Envelope;

use super::SystemHost;
use crate::error::Error;

pub(crate) struct EnvelopeFile {
    pub(crate) envelope: Envelope,
    /// Absolute.
    pub(crate) path: PathBuf,
}

impl EnvelopeFile {
    pub(crate) fn host(&self) -> SystemHost<'_> {
        SystemHost {
            envelope_dir: self.path.parent(),
        }
    }
}

pub(crate) fn load_envelope(path: &Path) -> Result<EnvelopeFile, Error> {
    let bytes = super::read("envelope", path)?;
    let envelope = Envelope::parse_with(&path.to_string_lossy(), &bytes, &SystemHost::default())
        .map_err(Error::rendered)?;
    Ok(EnvelopeFile {
        envelope,
        path: absolute(path),
    })
}

/// Without a working directory no relative path can be opened, so it may as well stay relative.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}
