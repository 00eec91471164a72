//! The files of a faulted run, written as the live transport writes them.

use std::collections::BTreeMap;

use fastrand::Rng;
use stepgraph_engine::{Download, StepId, Target};

use super::download_parts::{Course, PartialFile, validator_of};
use crate::output_folder::OutputFolder;

#[derive(Debug, Default)]
pub(super) struct OutputDisk {
    folder: OutputFolder,
    /// By [`Target::key`].
    partials: BTreeMap<String, PartialFile>,
    /// The whole files, by path.
    pub(super) files: BTreeMap<String, SavedFile>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SavedFile {
    pub(super) step: StepId,
    /// What is wrong with its bytes.
    pub(super) flaw: Option<&'static str>,
}

impl OutputDisk {
    /// Starts to receive `version` of a file, and returns its validator. The partial file is
    /// continued if the request has that validator, as with `If-Range`.
    pub(super) fn start_download(
        &mut self,
        download: &Download,
        version: u32,
        course: Course,
        mut rng: Rng,
    ) -> String {
        let (key, validator) = (&download.target.key, validator_of(version));
        let continues = download.validator.as_ref() == Some(&validator);
        let earlier = self.partials.remove(key).filter(|_| continues);
        // Most downloads meet no fault, and a large for-each has no time to plan them all.
        let partial = if earlier.is_none() && course == Course::Succeeds && rng.u8(..16) > 0 {
            PartialFile::whole(version)
        } else {
            let mut partial = earlier.unwrap_or_default();
            partial.download(version, course, &mut rng);
            partial
        };
        self.partials.insert(key.clone(), partial);
        validator
    }

    /// Moves a whole file into place, and returns its path.
    pub(super) fn commit(
        &mut self,
        step: StepId,
        target: &Target,
        offered_name: Option<&str>,
        url: Option<&str>,
    ) -> String {
        let partial = self.partials.remove(&target.key);
        let flaw = partial
            .filter(|_| url.is_some())
            .and_then(|partial| partial.find_flaw());
        let path = self.folder.assign_path(target, offered_name, url);
        self.files.insert(path.clone(), SavedFile { step, flaw });
        path
    }
}
