//! Makes files and folder entries outlast a power cut.
//!
//! Syncs run on the blocking pool, so that those of many files share the disk's flushes. Nothing
//! else does: a rename there could outlive its attempt, and move the next attempt's partial file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::state::parent;

/// The inodes that were synced, in order. A test has no other way to see a sync.
#[cfg(test)]
pub(super) static SYNCED: std::sync::Mutex<Vec<u64>> = std::sync::Mutex::new(Vec::new());

pub(super) async fn file(file: File) -> io::Result<()> {
    smol::unblock(move || sync(&file)).await
}

pub(super) async fn directory(path: &Path) -> io::Result<()> {
    let path = path.to_owned();
    smol::unblock(move || sync_directory(&path)).await
}

/// Syncs each new folder's entry at once, since other attempts will find it and not know it is new.
pub(super) fn create_directories(path: &Path) -> io::Result<()> {
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(path)?;
    let mut parents = missing.into_iter().map(parent);
    parents.try_for_each(sync_directory)
}

fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path) {
        // A drop box can be written to, but not opened.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        opened => sync(&opened?),
    }
}

/// Some file systems cannot sync, and that is no reason to refuse them.
fn sync(file: &File) -> io::Result<()> {
    #[cfg(test)]
    (SYNCED.lock().unwrap()).push(std::os::unix::fs::MetadataExt::ino(&file.metadata()?));
    file.sync_all().or_else(|error| match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::Unsupported => Ok(()),
        _ => Err(error),
    })
}
