//! What every `serve` process of a user knows of the served runs, beside their journals.
//!
//! A journal's lock says who executes a run. A record says who waits for it, and whether its
//! result has been delivered. Records change only under the folder's lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stepgraph_live::JournalStore;
use tempfile::{Builder, NamedTempFile};

use super::ending::Ending;

/// How long an identical call takes a run over, after the run was last used.
const TAKEOVER_WINDOW: Duration = Duration::from_secs(60 * 60);
/// How long an unchanged record outlives its journal.
pub(super) const RETENTION: Duration = Duration::from_secs(24 * 60 * 60);
const PROCESS_PREFIX: &str = "process-";

/// One served run. Its file is `CALL.ID.json`, so that either finds it without reading others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) id: String,
    /// See [`identity`](super::identity).
    pub(super) command: String,
    pub(super) call: String,
    pub(super) created: SystemTime,
    /// The process whose client waits for it. One that has ended holds nothing.
    pub(super) holder: Option<String>,
    /// A caller was given its id, and may ask for it later.
    pub(super) is_detached: bool,
    /// No identical call takes it over.
    pub(super) is_delivered: bool,
    pub(super) ending: Option<Ending>,
}

pub(super) struct Records {
    folder: PathBuf,
    store: JournalStore,
    /// Locked for as long as this process has a client.
    process: NamedTempFile,
}

impl Records {
    /// Opens the folder `served`, next to the user's journals.
    pub(super) fn open() -> io::Result<Self> {
        let store = JournalStore::for_user().ok_or(io::Error::other("there is no home folder"))?;
        let folder = store.directory().with_file_name("served");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let _lock = lock(&folder)?;
        let process = Builder::new().prefix(PROCESS_PREFIX).tempfile_in(&folder)?;
        process.as_file().lock()?;
        let records = Self {
            folder,
            store,
            process,
        };
        records.prune();
        Ok(records)
    }

    /// This process, as a [`Record::holder`].
    pub(super) fn holder(&self) -> Option<String> {
        Some(self.process.path().file_name()?.to_str()?.to_owned())
    }

    /// Lets other processes take over every run that this one holds.
    pub(super) fn release_all(&self) {
        // At the latest, the end of the process does it.
        let _ = self.process.as_file().unlock();
    }

    pub(super) fn journal(&self, record: &Record) -> PathBuf {
        (self.store.directory()).join(format!("{}.jsonl", record.id))
    }

    pub(super) fn create(&self, record: &Record) -> io::Result<()> {
        let _lock = lock(&self.folder)?;
        self.write(record)?;
        // Some file systems cannot sync a folder, and that is no reason to stop.
        let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// The id comes from a caller, so it is compared with names and never made into a path.
    pub(super) fn find(&self, id: &str) -> Option<Record> {
        let suffix = format!(".{id}.json");
        let names = self.names().filter(|name| name.ends_with(&suffix));
        let mut records = names.filter_map(|name| read(&self.folder.join(name)));
        records.find(|record| record.id == id)
    }

    pub(super) fn reload(&self, record: &Record) -> Option<Record> {
        read(&self.path(record))
    }

    pub(super) fn last_changed(&self, record: &Record) -> SystemTime {
        let times = [self.path(record), self.journal(record)].map(|path| modified(&path));
        times.into_iter().flatten().max().unwrap_or(record.created)
    }

    /// Makes this process the holder of the oldest run of `call` that nobody waits for, among
    /// those that `prepare` accepts.
    pub(super) fn claim(
        &self,
        call: &str,
        mut prepare: impl FnMut(&mut Record) -> bool,
    ) -> io::Result<Option<Record>> {
        let _lock = lock(&self.folder)?;
        let names = self.names().filter(|name| name.starts_with(call));
        let mut records: Vec<_> = names
            .filter_map(|name| read(&self.folder.join(name)))
            .filter(|record| !record.is_delivered && !self.is_held(record))
            .filter(|record| self.is_younger_than(record, TAKEOVER_WINDOW))
            .collect();
        records.sort_by_key(|record| record.created);
        for mut record in records {
            if prepare(&mut record) {
                record.holder = self.holder();
                self.write(&record)?;
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Changes the stored record, if there still is one, and removes it once nobody can ask for it.
    pub(super) fn update(
        &self,
        record: &Record,
        change: impl FnOnce(&mut Record),
    ) -> io::Result<()> {
        let _lock = lock(&self.folder)?;
        let Some(stored) = self.reload(record) else {
            return Ok(());
        };
        let mut record = stored.clone();
        change(&mut record);
        if record == stored {
            return Ok(());
        }
        if record.is_delivered && !record.is_detached {
            return fs::remove_file(self.path(&record));
        }
        self.write(&record)
    }

    /// Ends this process's hold on the run. Another may have taken it over since a stop.
    pub(super) fn release(&self, record: &mut Record) {
        if record.holder == self.holder() {
            record.holder = None;
        }
    }

    pub(super) fn is_held(&self, record: &Record) -> bool {
        (record.holder.as_ref()).is_some_and(|holder| self.is_alive(holder))
    }

    fn is_alive(&self, process: &str) -> bool {
        File::open(self.folder.join(process)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    fn is_younger_than(&self, record: &Record, limit: Duration) -> bool {
        // After the clock has gone back, everything counts as recent.
        let age = self.last_changed(record).elapsed();
        age.unwrap_or_default() < limit
    }

    fn prune(&self) {
        for name in self.names() {
            let path = self.folder.join(&name);
            let age = modified(&path).and_then(|time| time.elapsed().ok());
            let is_needed = match name.starts_with(PROCESS_PREFIX) {
                true => self.is_alive(&name),
                false if name == "lock" || age.is_none_or(|age| age < RETENTION) => true,
                false => read(&path).is_some_and(|record| self.journal(&record).exists()),
            };
            if !is_needed {
                // The next start tries again.
                let _ = fs::remove_file(path);
            }
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().into_string().ok())
    }

    fn path(&self, record: &Record) -> PathBuf {
        (self.folder).join(format!("{}.{}.json", record.call, record.id))
    }

    /// Replaces the file in one step, so that readers need no lock.
    fn write(&self, record: &Record) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.as_file().sync_data()?;
        file.persist(self.path(record))?;
        Ok(())
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = File::create(folder.join("lock"))?;
    file.lock()?;
    Ok(file)
}

fn read(path: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}
