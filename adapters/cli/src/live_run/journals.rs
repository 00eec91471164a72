//! Where a run's journal goes, and how long it stays.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use stepgraph_engine::{JournalSink, Recording, Report};
use stepgraph_live::{JournalFile, JournalFileError};

use crate::error::Error;
use crate::input;
use crate::terminal::console;

/// How long a journal stays in the state folder after it was last written.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const EXTENSION: &str = ".jsonl";

/// The journal of one run, if it has one.
#[derive(Default)]
pub(crate) struct Journal {
    file: Option<JournalFile>,
    provenance: Provenance,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Provenance {
    /// Named by the user, and so never removed.
    #[default]
    Chosen,
    /// Made for this run in the state folder. The run can do without it.
    Fresh,
    /// Left in the state folder by an earlier run.
    Resumed,
}

impl Journal {
    /// Replaces an earlier journal only if there is nothing in it to resume.
    pub(crate) fn at(path: &Path) -> Result<Self, Error> {
        let file = match JournalFile::create(path) {
            Err(taken @ JournalFileError::Exists { .. }) => emptied_if_spent(path).ok_or(taken)?,
            created => created?,
        };
        Ok(Self {
            file: Some(file),
            provenance: Provenance::Chosen,
        })
    }

    /// A new journal for the command `words`, or none and a warning.
    pub(crate) fn in_state_folder(words: &[impl AsRef<str>]) -> Self {
        let created = folder().and_then(|folder| {
            prune(&folder);
            JournalFile::create(folder.join(file_name(words))).map_err(io::Error::other)
        });
        let warn = |cause: &io::Error| {
            console::warn(format_args!(
                "{cause}. This run cannot be resumed; set XDG_STATE_HOME or use --journal FILE"
            ));
        };
        Self {
            file: created.inspect_err(warn).ok(),
            provenance: Provenance::Fresh,
        }
    }

    pub(crate) fn resumed(file: JournalFile) -> Self {
        let real = |path: &Path| fs::canonicalize(path).ok();
        let home = folder().ok().and_then(|folder| real(&folder));
        let is_ours = home.is_some()
            && file.path().parent().and_then(real) == home
            && file
                .path()
                .file_name()
                .is_some_and(|name| started(&name.to_string_lossy()).is_some());
        Self {
            file: Some(file),
            provenance: if is_ours {
                Provenance::Resumed
            } else {
                Provenance::Chosen
            },
        }
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        Some(input::absolute(self.file.as_ref()?.path()))
    }

    /// The path, if the journal tells of a request that may have reached a server.
    pub(crate) fn resumable(&self, report: &Report) -> Option<PathBuf> {
        self.path().filter(|_| report.sent)
    }

    /// Removes the file, unless the user named it.
    pub(crate) fn discard(self) {
        if let Some(file) = self.file.filter(|_| self.provenance != Provenance::Chosen) {
            // One that stays does no harm, and is pruned in time.
            let _ = file.remove();
        }
    }
}

impl JournalSink for Journal {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        let Some(file) = &mut self.file else {
            return Ok(());
        };
        let Err(cause) = file.append(lines, sync) else {
            return Ok(());
        };
        let path = file.path().display().to_string();
        // A journal that lacks a submit would have a resume send it again, so the run may only
        // go on once the file is gone.
        if self.provenance != Provenance::Fresh || fs::remove_file(file.path()).is_err() {
            return Err(io::Error::new(cause.kind(), format!("{path}: {cause}")));
        }
        self.file = None;
        console::warn(format_args!(
            "cannot write the journal {path}: {cause}. This run goes on, but cannot be resumed"
        ));
        Ok(())
    }
}

impl From<JournalFileError> for Error {
    fn from(cause: JournalFileError) -> Self {
        let error = Self::invalid(cause.to_string());
        match cause {
            JournalFileError::Io { .. } => error.advise("check the path and its permissions"),
            _ => error,
        }
    }
}

fn emptied_if_spent(path: &Path) -> Option<JournalFile> {
    let mut file = JournalFile::open(path).ok()?;
    let recording = Recording::read(file.reader().ok()?).ok()?;
    let replayed = recording.replay(|_, _| ()).ok()?;
    let is_spent = |report: &&Report| report.failure.is_none() || !report.sent;
    replayed.report().filter(is_spent)?;
    file.truncate(0).ok()?;
    Some(file)
}

pub(crate) fn folder() -> io::Result<PathBuf> {
    let state = stepgraph_live::state_directory();
    let state = state.ok_or_else(|| io::Error::other("there is no home folder for journals"))?;
    Ok(state.join("journals"))
}

/// The journals in `folder` with the times at which their runs began.
pub(crate) fn list(folder: &Path) -> impl Iterator<Item = (Timestamp, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((started(entry.file_name().to_str()?)?, entry.path())))
}

/// The time comes first, so that names sort by it and pruning need not look at young files.
fn file_name(words: &[impl AsRef<str>]) -> String {
    let letters = words
        .iter()
        .flat_map(|word| word.as_ref().chars().chain(['-']));
    let plain = letters.filter(|&c| c.is_ascii_alphanumeric() || c == '-');
    let label: String = plain.take(40).collect();
    let now = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    let (label, unique) = (label.trim_matches('-'), fastrand::u32(..));
    format!("{now}-{label}-{unique:08x}{EXTENSION}")
}

fn started(file_name: &str) -> Option<Timestamp> {
    let (time, _) = file_name.strip_suffix(EXTENSION)?.split_once('-')?;
    time.parse().ok()
}

fn prune(folder: &Path) {
    let oldest = Timestamp::now() - KEPT_FOR;
    for (_, path) in list(folder).filter(|(started, _)| *started < oldest) {
        let written = fs::metadata(&path).and_then(|metadata| metadata.modified());
        // Opening takes the lock, which fails for a journal that is in use.
        if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > KEPT_FOR))
            && let Ok(file) = JournalFile::open(&path)
        {
            let _ = file.remove();
        }
    }
}
