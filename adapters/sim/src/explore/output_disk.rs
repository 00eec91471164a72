//! The files of a faulted run, written as the live transport writes them.

use std::collections::BTreeMap;

use stepgraph_engine::{Download, StepId, Target};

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
struct PartialFile {
    version: u32,
    is_spliced: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SavedFile {
    pub(super) step: StepId,
    /// It holds bytes of two versions.
    pub(super) is_spliced: bool,
}

impl OutputDisk {
    /// Starts to receive `version` of a file, and returns its validator. The partial file is
    /// continued if the request has that validator, as with `If-Range`.
    pub(super) fn start_download(&mut self, download: &Download, version: u32) -> String {
        let validator = format!("\"version-{version}\"");
        let continues = download.validator.as_ref() == Some(&validator);
        let key = &download.target.key;
        let earlier = self.partials.get(key).filter(|_| continues);
        let is_spliced = earlier.is_some_and(|file| file.is_spliced || file.version != version);
        let partial = PartialFile {
            version,
            is_spliced,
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
        let is_spliced = partial.is_some_and(|partial| partial.is_spliced);
        let path = self.folder.assign_path(target, offered_name, url);
        self.files
            .insert(path.clone(), SavedFile { step, is_spliced });
        path
    }
}
