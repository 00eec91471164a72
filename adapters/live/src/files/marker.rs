//! Recognises a file that got its name just before the process was killed.
//!
//! The journal has no record of such a file, so a resume would save it again under the next free
//! name. Before the rename, the file therefore gets a second, hidden name: its marker. A hard link
//! costs no space and no sync of its own, and keeps the inode from going to another file.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use stepgraph_engine::{Reply, Target};

use super::destination::{Destination, Kind};
use super::work_files::{self, WorkFile, run_of};
use super::{Files, sync};

impl Files {
    /// Leaves a marker for each file that `target`'s run saves from now on.
    ///
    /// The caller removes them, with [`remove_reported_markers`](Self::remove_reported_markers) or
    /// [`remove_work_files`](Self::remove_work_files).
    pub(crate) fn enable_markers(&self, target: &Target) {
        let run = run_of(target).to_owned();
        self.state().reported_markers.entry(run).or_default();
    }

    /// Ends the marking for `target`'s run, whose journal must hold every reply so far.
    pub(crate) fn remove_reported_markers(&self, target: &Target) {
        let markers = self.state().reported_markers.remove(run_of(target));
        for marker in markers.into_iter().flatten() {
            let _ = fs::remove_file(marker);
        }
    }

    /// Marks the whole partial file of `target`, if its run uses markers.
    pub(super) fn create_marker(&self, target: &Target, directory: &Path) {
        if self.uses_markers(target) {
            let marker = WorkFile::Marker.path(directory, target);
            let _ = fs::remove_file(&marker);
            // Some file systems have no hard links, and the file is still worth saving.
            let _ = fs::hard_link(WorkFile::Partial.path(directory, target), &marker);
            self.state().unreported_markers.insert(marker);
        }
    }

    pub(super) fn note_reported(&self, target: &Target, directory: &Path) {
        let state = &mut *self.state();
        if let Some(markers) = state.reported_markers.get_mut(run_of(target)) {
            let marker = WorkFile::Marker.path(directory, target);
            state.unreported_markers.remove(&marker);
            markers.push(marker);
        }
    }

    /// The file that an earlier attempt saved for `target`, if it is still there.
    pub(super) async fn find_saved(
        &self,
        target: &Target,
        destination: &Destination,
    ) -> io::Result<Option<Reply>> {
        let directory = destination.directory();
        let Ok(marker) = fs::symlink_metadata(WorkFile::Marker.path(directory, target)) else {
            return Ok(None);
        };
        let found = match destination.kind {
            Kind::Directory => {
                let directory = directory.to_owned();
                let found = smol::unblock(move || find_in(&directory, &marker)).await;
                found.map(|(name, size)| Reply::file(target.path_of(&name), size))
            }
            Kind::ExistingFile(_) => Some(fs::metadata(&destination.path)?)
                .filter(|metadata| is_same_file(metadata, &marker))
                .map(|metadata| Reply::file(&destination.display_path, metadata.len())),
            Kind::NewFile | Kind::Stream => None,
        };
        if found.is_some() {
            sync::directory(directory).await?;
            self.discard_partial(&WorkFile::Partial.path(directory, target));
            self.note_reported(target, directory);
        }
        Ok(found)
    }

    fn uses_markers(&self, target: &Target) -> bool {
        self.state().reported_markers.contains_key(run_of(target))
    }
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// The name and size of the file in `directory` that `marker` is a link to.
fn find_in(directory: &Path, marker: &Metadata) -> Option<(String, u64)> {
    fs::read_dir(directory).ok()?.flatten().find_map(|entry| {
        let (name, metadata) = (
            entry.file_name().into_string().ok()?,
            entry.metadata().ok()?,
        );
        let is_marked = is_same_file(&metadata, marker) && !work_files::is_work_file(&name);
        is_marked.then_some((name, metadata.len()))
    })
}
