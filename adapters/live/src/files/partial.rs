//! What an earlier attempt has left of a download.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use stepgraph_engine::{PartMap, Target};

use super::range;
use super::work_files::{self, WorkFile};

pub(super) struct PartialFile<'a> {
    /// The number of bytes before the first one that is missing.
    pub(super) length: u64,
    pub(super) validator: &'a str,
    /// What is missing, if the file came in parts.
    pub(super) map: Option<PartMap>,
}

impl<'a> PartialFile<'a> {
    /// The partial file of `target`, if `validator` can tell whether the file has changed.
    pub(super) fn find(directory: &Path, target: &Target, validator: &'a str) -> Option<Self> {
        // Older journals hold any `Last-Modified`, and the date itself does not show if it was strong.
        let noted = work_files::read_note(&WorkFile::Validator.path(directory, target));
        if noted.map_or(range::is_date(validator), |noted| noted != validator) {
            return None;
        }
        let path = WorkFile::Partial.path(directory, target);
        let metadata = fs::symlink_metadata(&path).ok()?;
        if !metadata.is_file() {
            return None;
        }
        let mut map = None;
        if let Some(total) = metadata.len().checked_sub(PartMap::RECORD_BYTES as u64) {
            let mut record = [0; PartMap::RECORD_BYTES];
            let file = File::open(path).ok()?;
            file.read_exact_at(&mut record, total).ok()?;
            if PartMap::is_record(&record) {
                map = Some(PartMap::decode(&record, total, validator)?);
            }
        }
        let length = map.as_ref().map_or(metadata.len(), PartMap::first_missing);
        (length > 0).then_some(Self {
            length,
            validator,
            map,
        })
    }

    /// The length on disk of a file that came in parts, with its gaps and its map.
    pub(super) fn length_with_map(&self) -> Option<u64> {
        Some(self.map.as_ref()?.total() + PartMap::RECORD_BYTES as u64)
    }
}
