//! A call's body, whose files are read from disk as the connection takes them.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use stepgraph_engine::{BodyPart, Cause, Fault, HttpCall, Progress, Update};

use super::has_placeholder;
use crate::http::{Body, Chunks};

/// Large enough to make system calls rare, small enough to stay in the processor's cache.
const CHUNK: u64 = 256 << 10;
/// A shorter body without files leaves at once, and reports no progress.
const MIN_REPORTED_LENGTH: u64 = 1 << 20;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Upload {
    parts: Vec<Part>,
    progress: Option<Progress>,
    /// Why a sending broke off, if the cause was here.
    fault: OnceLock<Fault>,
}

enum Part {
    Bytes(Bytes),
    File(LocalFile),
}

struct LocalFile {
    /// As the user wrote it.
    name: String,
    path: PathBuf,
    length: u64,
    version: String,
}

/// Fails as an upload of the file `name` under `base` would.
pub(crate) fn check_upload(base: &Path, name: &str) -> Result<(), Fault> {
    LocalFile::find(base, name).map(drop)
}

impl Upload {
    /// The body of `call`, if it has one and its files are those of the earlier attempts.
    pub(super) fn prepare(
        call: &HttpCall,
        base: &Path,
        progress: &Progress,
    ) -> Result<Option<Self>, Fault> {
        let part = |part| match part {
            BodyPart::Bytes(bytes) => {
                if str::from_utf8(&bytes).is_ok_and(has_placeholder) {
                    let warning = "the body has a placeholder where a reply had a credential; \
                                   credentials are put back only in URLs";
                    progress.report(Update::Warning(warning.into()));
                }
                Ok(Part::Bytes(bytes.into()))
            }
            BodyPart::File(name) => LocalFile::find(base, &name).map(Part::File),
            _ => Err(Fault::new(
                Cause::Unusable,
                "this body needs a newer stepgraph-live",
            )),
        };
        let mut upload = Self {
            parts: call
                .body()
                .into_iter()
                .map(part)
                .collect::<Result<_, _>>()?,
            progress: None,
            fault: OnceLock::new(),
        };
        let files = upload.parts.iter().filter_map(|part| match part {
            Part::File(file) => Some(file),
            Part::Bytes(_) => None,
        });
        let files: Vec<_> = files.collect();
        let earlier = call.validator.iter().flat_map(|text| text.split(','));
        if let Some((file, _)) =
            (files.iter().zip(earlier)).find(|(file, old)| file.version != *old)
        {
            let message = format!("{} has changed since this call was first sent", file.name);
            return Err(Fault::new(Cause::Upload, message));
        }
        let versions: Vec<_> = files.iter().map(|file| file.version.as_str()).collect();
        if !versions.is_empty() && call.validator.is_none() {
            progress.report(Update::Validator(Some(versions.join(","))));
        }
        if !versions.is_empty() || upload.length() >= MIN_REPORTED_LENGTH {
            upload.progress = Some(progress.clone());
        }
        Ok(Some(upload).filter(|upload| !upload.parts.is_empty()))
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        self.fault.get().cloned()
    }
}

impl Body for Upload {
    fn length(&self) -> u64 {
        self.parts.iter().map(Part::length).sum()
    }

    fn chunks(self: Arc<Self>) -> Chunks {
        Box::new(Reader {
            total: self.length(),
            upload: self,
            part: 0,
            offset: 0,
            file: None,
            buffers: VecDeque::new(),
            sent: 0,
            reported: None,
        })
    }
}

impl Part {
    fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(file) => file.length,
        }
    }
}

impl LocalFile {
    fn find(base: &Path, name: &str) -> Result<Self, Fault> {
        let path = base.join(name);
        let metadata = open(&path).and_then(|file| file.metadata());
        let metadata = metadata
            .map_err(|error| Fault::new(Cause::Upload, format!("cannot upload {name}: {error}")))?;
        Ok(Self {
            name: name.to_owned(),
            path,
            length: metadata.len(),
            version: version(&metadata),
        })
    }
}

fn open(path: &Path) -> io::Result<File> {
    // Opening a pipe would wait for its writer.
    match fs::metadata(path)? {
        metadata if metadata.is_file() => File::open(path),
        metadata if metadata.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other(
            "it is a pipe or a device; save it to a file first",
        )),
    }
}

/// The length and the time of the last change. A digest would mean reading the file twice.
fn version(metadata: &Metadata) -> String {
    let (seconds, nanoseconds) = (metadata.mtime(), metadata.mtime_nsec());
    format!("{}@{seconds}.{nanoseconds:09}", metadata.len())
}

/// One sending of an [`Upload`]. It reads without a thread, as a download writes.
struct Reader {
    upload: Arc<Upload>,
    part: usize,
    offset: u64,
    /// The file of the current part.
    file: Option<File>,
    /// The chunks handed out, whose memory is used again once they have been written.
    buffers: VecDeque<Bytes>,
    sent: u64,
    total: u64,
    reported: Option<Instant>,
}

impl Iterator for Reader {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let upload = self.upload.clone();
        while self.offset == upload.parts.get(self.part)?.length() {
            (self.part, self.offset, self.file) = (self.part + 1, 0, None);
        }
        let part = upload.parts.get(self.part)?;
        let length = CHUNK.min(part.length() - self.offset);
        let chunk = match part {
            Part::Bytes(bytes) => Ok(bytes
                .slice(self.offset as usize..)
                .split_to(length as usize)),
            Part::File(file) => self.read(file, length).inspect_err(|error| {
                // The head has left, and some servers act on a body that is cut short.
                let message = format!("the upload of {} was stopped: {error}", file.name);
                upload.fault.set(Fault::new(Cause::Lost, message)).ok();
            }),
        };
        if chunk.is_ok() {
            self.offset += length;
            self.sent += length;
        }
        let is_due = (self.reported).is_none_or(|last| last.elapsed() >= REPORT_INTERVAL);
        if let Some(progress) = &upload.progress
            && (is_due || self.sent == self.total || chunk.is_err())
        {
            let (received, total) = (self.sent, Some(self.total));
            progress.report(Update::Bytes { received, total });
            self.reported = Some(Instant::now());
        }
        Some(chunk)
    }
}

impl Reader {
    /// The last chunk of a file that has changed is held back, so no server gets a whole mixture.
    fn read(&mut self, local: &LocalFile, length: u64) -> io::Result<Bytes> {
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(open(&local.path)?),
        };
        let written = self.buffers.pop_front_if(|buffer| buffer.is_unique());
        let mut buffer = written.map(Vec::from).unwrap_or_default();
        buffer.resize(length as usize, 0);
        let changed = || io::Error::other("the file changed while it was being sent");
        match file.read_exact_at(&mut buffer, self.offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(changed()),
            outcome => outcome?,
        }
        if version(&file.metadata()?) != local.version {
            return Err(changed());
        }
        let chunk = Bytes::from(buffer);
        self.buffers.push_back(chunk.clone());
        Ok(chunk)
    }
}
