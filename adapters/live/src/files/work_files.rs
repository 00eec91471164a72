//! The hidden files that a step keeps beside its output, and their removal.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stepgraph_engine::Target;

use super::Files;
use crate::state::parent;

const PREFIX: &str = ".stepgraph-";
const MAX_NOTE_BYTES: u64 = 256;

#[derive(Clone, Copy)]
pub(super) enum WorkFile {
    /// The bytes so far. Resumes look for it under this name, so the name must not change.
    Partial,
    /// The validator of the partial file's bytes, where the journal's alone cannot be trusted.
    Validator,
    /// See [`super::marker`].
    Marker,
}

impl WorkFile {
    pub(super) fn path(self, directory: &Path, target: &Target) -> PathBuf {
        directory.join(format!("{PREFIX}{}.{}", target.key, self.extension()))
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Partial => "part",
            Self::Validator => "validator",
            Self::Marker => "saved",
        }
    }
}

/// The start of `target`'s key, which all targets of one run share.
pub(super) fn run_of(target: &Target) -> &str {
    target.key.split('-').next().unwrap_or_default()
}

pub(super) fn is_work_file(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Writes a short work file. Its name can be guessed, so a link in its place is not followed.
pub(super) fn write_note(path: &Path, text: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    File::create_new(path)?.write_all(text.as_bytes())
}

pub(super) fn read_note(path: &Path) -> Option<String> {
    let metadata = fs::symlink_metadata(path).ok()?;
    let is_note = metadata.is_file() && metadata.len() <= MAX_NOTE_BYTES;
    is_note.then(|| fs::read_to_string(path).ok())?
}

fn remove_partial(partial: &Path) {
    let _ = fs::remove_file(partial);
    let _ = fs::remove_file(partial.with_extension(WorkFile::Validator.extension()));
}

impl Files {
    /// Removes the partial files that this value's attempts have left.
    pub(crate) fn discard_partials(&self) {
        for partial in self.state().partials.drain() {
            remove_partial(&partial);
        }
    }

    /// Removes what is left of a partial file that no attempt will continue.
    pub(super) fn discard_partial(&self, partial: &Path) {
        self.state().partials.remove(partial);
        remove_partial(partial);
    }

    /// Removes the partial files and markers of one run.
    ///
    /// `outputs` needs one target of the run for each folder, as `Machine::outputs` gives. Only
    /// with `search_folders` does it find those of other processes. That lists the folders, which
    /// is too slow to do for each of many runs that share one.
    pub(crate) fn remove_work_files(&self, outputs: &[Target], search_folders: bool) {
        let Some(first) = outputs.first() else {
            return;
        };
        self.remove_reported_markers(first);
        let key_prefix = format!("{}-", run_of(first));
        let prefix = format!("{PREFIX}{key_prefix}");
        let is_of_run = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(prefix.as_bytes())
        };
        let mut paths: Vec<_> = {
            let state = &mut *self.state();
            state.piped.retain(|key| !key.starts_with(&key_prefix));
            let markers = state.unreported_markers.extract_if(is_of_run);
            markers
                .chain(state.partials.extract_if(is_of_run))
                .collect()
        };
        if search_folders {
            let folders = self.work_folders(outputs).into_iter();
            let entries = folders.flat_map(fs::read_dir).flatten().flatten();
            paths.extend(entries.map(|entry| entry.path()).filter(is_of_run));
        }
        paths.iter().for_each(|path| remove_partial(path));
    }

    fn work_folders(&self, outputs: &[Target]) -> BTreeSet<PathBuf> {
        let mut folders = BTreeSet::new();
        for target in outputs {
            // A target that is a link keeps its work files beside the file that it points to.
            let resolved = self.resolve(target).ok();
            folders.extend(resolved.map(|(_, destination)| destination.directory().to_owned()));
            let output = self.base.join(&target.output);
            folders.extend((!output.is_dir()).then(|| parent(&output).to_owned()));
        }
        folders
    }
}
