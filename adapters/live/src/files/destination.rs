//! Resolves a target's output to a folder, a file or a stream.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use stepgraph_engine::{FileName, Target};

use crate::state::parent;

pub(super) struct Destination {
    pub(super) kind: Kind,
    /// For a file, past any symbolic links, so that they stay links.
    pub(super) path: PathBuf,
    /// The path as the user knows it.
    pub(super) display_path: String,
}

pub(super) enum Kind {
    /// It gets a new file, under a name that is still free.
    Directory,
    NewFile,
    /// It is replaced by a file with the same permissions.
    ExistingFile(Permissions),
    /// A device or a pipe. Renaming a file over it would destroy it, so it is written directly.
    Stream,
}

impl Destination {
    pub(super) fn of(base: &Path, target: &Target) -> io::Result<Self> {
        let path = base.join(&target.output);
        let is_null = path == Path::new("/dev/null");
        if is_null || !(target.names_directory() || path.is_dir()) {
            return Self::for_file(path, target.output.clone());
        }
        if let FileName::Chosen(_) = target.name {
            let name = target.file_name(None, None);
            return Self::for_file(path.join(&name), target.path_of(&name));
        }
        Ok(Self {
            kind: Kind::Directory,
            path,
            display_path: target.output.clone(),
        })
    }

    fn for_file(mut path: PathBuf, display_path: String) -> io::Result<Self> {
        let kind = match fs::metadata(&path) {
            Ok(found) if found.is_dir() => return Err(Errno::ISDIR.into()),
            Ok(found) if !found.is_file() || is_descriptor(&path) => Kind::Stream,
            Ok(found) => {
                // A rename would get past the protection that the owner gave it.
                rustix::fs::access(&path, Access::WRITE_OK)?;
                Kind::ExistingFile(Permissions::from_mode(found.permissions().mode() & 0o777))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Kind::NewFile,
            Err(error) => return Err(error),
        };
        // `metadata` has refused a loop of links.
        while !matches!(kind, Kind::Stream)
            && let Ok(linked) = fs::read_link(&path)
        {
            path = parent(&path).join(linked);
        }
        Ok(Self {
            kind,
            path,
            display_path,
        })
    }

    /// Where the work files go: beside the whole one, since a rename stays on one file system.
    pub(super) fn directory(&self) -> &Path {
        match self.kind {
            Kind::Directory => &self.path,
            _ => parent(&self.path),
        }
    }

    /// Creates an unnamed file in the nearest directory that exists. Permission bits alone say too
    /// little, above all for root.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        if let Kind::Stream = self.kind {
            return Ok(rustix::fs::access(&self.path, Access::WRITE_OK)?);
        }
        let is_missing = |path: &&Path| {
            fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let nearest = self.directory().ancestors().find(|path| !is_missing(path));
        let nearest = nearest.unwrap_or(Path::new("."));
        tempfile::tempfile_in(nearest).map(drop).map_err(|error| {
            // tempfile appends its own file's name to the message, and hides the inner error.
            let text = error.to_string();
            let message = text.split(" at path ").next().unwrap_or_default();
            io::Error::new(error.kind(), message)
        })
    }
}

/// Whether `path` stands for something that is already open, such as a redirected stdout.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
}
