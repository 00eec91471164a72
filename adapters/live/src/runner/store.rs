//! The folder of default journals: their names, their listing and their pruning.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use stepgraph_engine::{Failure, FailureKind, Notice, Recording, Replayed};
use stepgraph_schema::{Command, Inputs};

use super::journal::open_failure;
use super::run_id::{self, EXTENSION};
use super::run_transport::target_of;
use crate::files::Files;
use crate::{JournalFile, journal_file, state};

/// How long a journal stays after it was last written.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MAX_LABEL_LEN: usize = 40;

/// A folder with the journals of unfinished runs and of named ones.
///
/// Starting a run in it removes those that were last written over 30 days ago, with their
/// partial files.
#[derive(Clone, Debug)]
pub struct JournalStore {
    folder: PathBuf,
}

/// One journal in a [`JournalStore`].
#[derive(Clone, Debug)]
pub struct StoreEntry {
    id: String,
    /// For a named run, when its journal was last written.
    started: Timestamp,
    /// The command's words, unless the run was named.
    label: Option<String>,
    path: PathBuf,
}

impl JournalStore {
    /// The command line's store: `stepgraph/journals` in `$XDG_STATE_HOME`, else in
    /// `~/.local/state`. `None` if there is no home folder.
    pub fn for_user() -> Option<Self> {
        state::state_directory().map(|state| Self::in_directory(state.join("journals")))
    }

    /// The store in `folder`, which is created when it is first needed.
    pub fn in_directory(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
        }
    }

    /// Where the journals are.
    pub fn directory(&self) -> &Path {
        &self.folder
    }

    /// Every journal, newest first.
    pub fn list(&self) -> Vec<StoreEntry> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut entries: Vec<_> = files
            .filter_map(|file| StoreEntry::parse(file.path()))
            .collect();
        entries.sort_by(|a, b| (b.started, &b.path).cmp(&(a.started, &a.path)));
        entries
    }

    /// The run that has this [id](StoreEntry::id).
    pub fn get(&self, id: &str) -> Option<StoreEntry> {
        let generated = (!id.contains('/')).then(|| self.folder.join(format!("{id}{EXTENSION}")));
        let paths = [self.named_path(id)].into_iter().chain(generated);
        paths
            .filter(|path| path.exists())
            .find_map(StoreEntry::parse)
    }

    /// Where the journal of the run called `name` belongs, for [`NamedRun`](super::NamedRun).
    /// Any text gives one file in the store.
    pub fn named_path(&self, name: &str) -> PathBuf {
        self.folder.join(run_id::file_name(name))
    }

    /// The unfinished runs with the same command words and flags, newest first. Starting another
    /// would submit their jobs again.
    ///
    /// A run whose only job failed, or whose jobs were all cancelled, is left out, since a new run
    /// is the way to try it again. So are named runs.
    /// The values of secret flags are not compared, since journals do not hold them.
    pub fn find<'a>(
        &self,
        command: &'a Command,
        inputs: &'a Inputs,
    ) -> impl Iterator<Item = StoreEntry> + use<'a> {
        let label = label(command);
        self.list().into_iter().filter(move |entry| {
            entry.label.as_ref() == Some(&label)
                && !entry.is_expired()
                && entry.read_header().is_some_and(|recorded| {
                    recorded.command().words() == command.words()
                        && has_same_flags(recorded.inputs(), inputs)
                        && !has_nothing_to_finish(recorded)
                })
        })
    }

    pub(super) fn create(&self, command: &Command) -> Result<JournalFile, Failure> {
        // The time comes first, so that names sort by it and pruning need not look at new files.
        let now = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let (label, unique) = (label(command), fastrand::u32(..));
        let name = format!("{now}-{label}-{unique:08x}{EXTENSION}");
        JournalFile::create(self.folder.join(name)).map_err(open_failure)
    }

    pub(super) fn entry_at(&self, journal: &Path) -> Option<StoreEntry> {
        let folders = [&self.folder, state::parent(journal)];
        let is_inside = folders[0] == folders[1]
            || matches!(folders.map(fs::canonicalize), [Ok(ours), Ok(its)] if ours == its);
        StoreEntry::parse(journal.into()).filter(|_| is_inside)
    }

    /// `output_base` is where relative outputs are, for a journal that does not say.
    pub(super) fn prune(&self, output_base: &Path) {
        for entry in self.list().into_iter().filter(StoreEntry::is_expired) {
            // Opening takes the lock, which fails for a journal that is in use.
            if let Ok(file) = JournalFile::open(&entry.path) {
                remove_partial_files(&file, output_base);
                let _ = file.remove();
            }
        }
    }
}

impl StoreEntry {
    /// The name that the run was given, else the one that the store made up for it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether it is a [`NamedRun`](super::NamedRun), whose journal stays after it has succeeded.
    pub fn is_named(&self) -> bool {
        self.label.is_none()
    }

    /// The journal's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a run is using the journal now.
    pub fn is_running(&self) -> bool {
        journal_file::is_in_use(&self.path)
    }

    /// The run's [`RunOptions::host`](super::RunOptions::host), if the journal can be read.
    pub fn host(&self) -> Option<Value> {
        Some(self.read_header()?.host().clone())
    }

    /// `None` for a file that the store did not name.
    fn parse(path: PathBuf) -> Option<Self> {
        if let Some(id) = run_id::name_of(&path) {
            let written = fs::metadata(&path).ok()?.modified().ok()?;
            return Some(Self {
                id,
                started: written.try_into().ok()?,
                label: None,
                path,
            });
        }
        let name = path.file_name()?.to_str()?.strip_suffix(EXTENSION)?;
        let (started, rest) = name.split_once('-')?;
        Some(Self {
            id: name.to_owned(),
            started: started.parse().ok()?,
            label: Some(rest.rsplit_once('-').unwrap_or_default().0.to_owned()),
            path,
        })
    }

    /// Whether the next run to start will prune it.
    fn is_expired(&self) -> bool {
        let age = || {
            fs::metadata(&self.path)
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        };
        self.started < Timestamp::now() - RETENTION && age().is_some_and(|age| age > RETENTION)
    }

    /// Takes no lock, so it works on a running run and never keeps one from starting.
    fn read_header(&self) -> Option<Recording<BufReader<File>>> {
        Recording::read(journal_file::read_unlocked(&self.path).ok()?).ok()
    }
}

fn remove_partial_files(journal: &JournalFile, output_base: &Path) {
    let Some(Ok(recording)) = journal.reader().ok().map(Recording::read) else {
        return;
    };
    let base = recording.host()["directory"].as_str().map(PathBuf::from);
    let mut targets = BTreeMap::new();
    // A damaged journal still names the targets before the damage.
    let _ = recording.replay(|_, notice| {
        if let Notice::Sent { request, .. } = notice
            && let Some(target) = target_of(request)
        {
            targets.insert(target.output.clone(), target.clone());
        }
    });
    let files = Files::new(base.or_else(|| Some(output_base.into())), true);
    files.remove_work_files(&targets.into_values().collect::<Vec<_>>(), true);
}

/// The command's words as part of a file name.
fn label(command: &Command) -> String {
    let words = command.words().join("-");
    let safe = words
        .chars()
        .filter(|&c| c.is_ascii_alphanumeric() || c == '-');
    let label: String = safe.take(MAX_LABEL_LEN).collect();
    label.trim_matches('-').to_owned()
}

/// Whether the run was cancelled whole, or did one step and ended when that step's job failed.
fn has_nothing_to_finish(recording: Recording<impl BufRead>) -> bool {
    let mut done = 0;
    let replayed = recording.replay(|_, notice| {
        done += usize::from(matches!(notice, Notice::Done { .. }));
    });
    let report = replayed.as_ref().ok().and_then(Replayed::report);
    let failure = report
        .filter(|report| report.jobs.is_empty())
        .and_then(|report| report.failure.as_ref());
    failure.is_some_and(|failure| {
        let job_failed = done == 1 && failure.step.is_some() && failure.job_id.is_some();
        (job_failed || failure.kind == FailureKind::Cancelled) && !failure.needs_resend
    })
}

fn has_same_flags(recorded: &Inputs, given: &Inputs) -> bool {
    let is_same = |(name, value): (&String, &Value)| {
        let recorded = recorded.flags.get(name);
        recorded.is_some_and(|recorded| recorded == value || given.secrets.contains(name))
    };
    recorded.arguments == given.arguments
        && recorded.flags.len() == given.flags.len()
        && given.flags.iter().all(is_same)
}
