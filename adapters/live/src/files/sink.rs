//! Where one attempt's bytes go, and how they get their final name.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use futures_util::AsyncWriteExt;
use rustix::fs::OFlags;
use smol::Unblock;
use stepgraph_engine::{Checksum, Reply, Target};
use tempfile::TempPath;

use super::destination::{Destination, Kind};
use super::work_files::WorkFile;
use super::{Files, checksum, sync};

const PIPE_BUFFER: usize = 256 << 10;

pub(super) struct Sink<'a> {
    files: &'a Files,
    target: &'a Target,
    destination: Destination,
    writer: Writer,
    length: u64,
}

enum Writer {
    /// Written without a thread: the page cache takes bytes faster than one could be handed them.
    Partial(File, TempPath),
    /// On a thread, because the other end may never read.
    Stream(Unblock<File>),
    /// A nameless file that holds a stream's bytes back until they have been checked.
    Spool(File),
}

impl<'a> Sink<'a> {
    /// Keeps the first `kept` bytes of the partial file, and continues after them.
    pub(super) async fn open(
        files: &'a Files,
        target: &'a Target,
        destination: Destination,
        kept: u64,
    ) -> io::Result<Self> {
        let writer = if let Kind::Stream = destination.kind {
            let path = destination.path.clone();
            let is_first = files.state().piped.insert(target.key.clone());
            if !is_first && path != Path::new("/dev/null") {
                return Err(io::Error::other(
                    "the download broke off, and a pipe or device cannot take back what it was \
                     given; save to a file instead",
                ));
            }
            let stream = smol::unblock(move || open_stream(&path)).await?;
            Writer::Stream(Unblock::with_capacity(PIPE_BUFFER, stream))
        } else {
            let path = WorkFile::Partial.path(destination.directory(), target);
            let file = open_partial(&path, &destination, kept)?;
            Writer::Partial(file, TempPath::try_from_path(path)?)
        };
        Ok(Self {
            files,
            target,
            destination,
            writer,
            length: kept,
        })
    }

    /// For a pipe or a device that gets nothing before [`finish`](Self::finish).
    pub(super) fn spool(
        files: &'a Files,
        target: &'a Target,
        destination: Destination,
    ) -> io::Result<Self> {
        Ok(Self {
            files,
            target,
            destination,
            writer: Writer::Spool(tempfile::tempfile()?),
            length: 0,
        })
    }

    /// How the bytes so far, those of earlier attempts included, differ from `expected`.
    pub(super) async fn find_mismatch(&mut self, expected: Checksum) -> io::Result<Option<String>> {
        let (Writer::Partial(file, _) | Writer::Spool(file)) = &self.writer else {
            return Err(io::Error::other("a stream cannot be read back"));
        };
        let (file, length) = (file.try_clone()?, self.length);
        smol::unblock(move || checksum::find_mismatch(file, length, expected)).await
    }

    /// Removes the partial file, so that the next attempt starts afresh.
    pub(super) fn discard(self) {
        if let Writer::Partial(_, path) = &self.writer {
            self.files.discard_partial(path);
        }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// The partial file, for writes that are not in order. A pipe or a device has none.
    pub(super) fn partial_file(&self) -> Option<&File> {
        match &self.writer {
            Writer::Partial(file, _) => Some(file),
            Writer::Stream(_) | Writer::Spool(_) => None,
        }
    }

    /// Notes that the first `length` bytes of the partial file are the whole file.
    pub(super) fn set_length(&mut self, length: u64) {
        self.length = length;
    }

    /// Leaves the partial file on disk if this attempt does not finish it.
    pub(super) fn keep_partial(&mut self) {
        if let Writer::Partial(_, path) = &mut self.writer {
            path.disable_cleanup(true);
            self.files.state().partials.insert(path.to_path_buf());
        }
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.writer {
            Writer::Partial(file, _) | Writer::Spool(file) => {
                file.write_all_at(bytes, self.length)?
            }
            Writer::Stream(stream) => stream.write_all(bytes).await?,
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Puts the file in its place, durably. `name` is used if the destination is a directory.
    pub(super) async fn finish(self, name: &str) -> io::Result<Reply> {
        let (files, target, destination) = (self.files, self.target, self.destination);
        let (file, partial) = match self.writer {
            Writer::Partial(file, partial) => (file, partial),
            Writer::Spool(mut file) => {
                let mut sink = Self::open(files, target, destination, 0).await?;
                file.rewind()?;
                let mut reader = BufReader::with_capacity(PIPE_BUFFER, file);
                while let bytes @ [_, ..] = reader.fill_buf()? {
                    let length = bytes.len();
                    sink.write(bytes).await?;
                    reader.consume(length);
                }
                return Box::pin(sink.finish(name)).await;
            }
            Writer::Stream(mut stream) => {
                stream.flush().await?;
                return Ok(Reply::file(destination.display_path, self.length));
            }
        };
        let (directory, partial_path) = (destination.directory(), partial.to_path_buf());
        // A file that came in parts has its map at the end.
        if file.metadata()?.len() > self.length {
            file.set_len(self.length)?;
        }
        files.create_marker(target, directory);
        // After a failed sync, there is no telling which bytes the disk has.
        let synced = sync::file(file).await;
        synced.inspect_err(|_| files.discard_partial(&partial_path))?;
        let display_path = if let Kind::Directory = destination.kind {
            target.path_of(&rename_to_free_name(files, partial, directory, name)?)
        } else {
            partial.persist(&destination.path)?;
            destination.display_path.clone()
        };
        files.discard_partial(&partial_path);
        sync::directory(directory).await?;
        files.note_reported(target, directory);
        Ok(Reply::file(display_path, self.length))
    }
}

fn open_stream(path: &Path) -> io::Result<File> {
    // Opened anew, a redirected stdout would have a second position, and later output would
    // overwrite the file's bytes.
    if path == Path::new("/dev/stdout") {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    OpenOptions::new().append(true).open(path)
}

/// The name can be guessed, so a link that someone has put there is never followed.
fn open_partial(path: &Path, destination: &Destination, kept: u64) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    if kept > 0 {
        let no_follow = OFlags::NOFOLLOW.bits().cast_signed();
        let file = options.custom_flags(no_follow).open(path)?;
        file.set_len(kept)?;
        return Ok(file);
    }
    options.create_new(true);
    let file = options.open(path).or_else(|error| {
        match error.kind() {
            ErrorKind::NotFound => sync::create_directories(destination.directory())?,
            ErrorKind::AlreadyExists => fs::remove_file(path)?,
            _ => return Err(error),
        }
        options.open(path)
    })?;
    if let Kind::ExistingFile(permissions) = &destination.kind {
        // Some file systems have no permissions to set.
        let _ = file.set_permissions(permissions.clone());
    }
    Ok(file)
}

/// The rename itself refuses a name that is taken, so two writers cannot pick the same one.
fn rename_to_free_name(
    files: &Files,
    mut partial: TempPath,
    directory: &Path,
    name: &str,
) -> io::Result<String> {
    let wanted = directory.join(name);
    let mut number = 0;
    loop {
        let candidate = Target::numbered(name, number);
        match partial.persist_noclobber(directory.join(&candidate)) {
            Ok(()) => return Ok(candidate),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => partial = taken.path,
            Err(failure) => return Err(failure.error),
        }
        let mut state = files.state();
        let last = state.last_suffixes.entry(wanted.clone()).or_default();
        *last += 1;
        number = *last;
    }
}
