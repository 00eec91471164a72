//! The private files that outlive a run: their folder, permissions and syncing.

use std::env;
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// The mode of a file that only its owner may read.
pub(crate) const PRIVATE: u32 = 0o600;

/// `$XDG_STATE_HOME/stepgraph`, else `~/.local/state/stepgraph`.
pub fn state_directory() -> Option<PathBuf> {
    let configured = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let base = configured
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    Some(base.join("stepgraph"))
}

pub(crate) fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// For a file that was there before, with whatever mode.
pub(crate) fn make_private(file: &File, metadata: &Metadata) -> io::Result<()> {
    if metadata.permissions().mode() & 0o777 == PRIVATE {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(PRIVATE))
}

/// The folder that contains `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    let parent = path.parent().filter(|path| !path.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// Some file systems cannot sync a folder, and that is no reason to stop.
pub(crate) fn sync_directory(path: &Path) {
    let _ = File::open(path).and_then(|directory| directory.sync_all());
}
