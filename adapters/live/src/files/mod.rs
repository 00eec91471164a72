//! Downloads and saves. A file appears under its name only when it is whole.

mod destination;
mod download;
mod range;
mod sink;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use stepgraph_engine::{Cause, Fault, Reply, Save, Target};

use destination::{Destination, Kind};
use sink::Sink;

/// Writes the files of one transport.
#[derive(Debug)]
pub(crate) struct Files {
    /// What relative outputs are relative to. Empty for the working directory.
    base: PathBuf,
    /// Whether partial files outlive this value, for a later resume.
    keep_partial: bool,
    memory: Mutex<Memory>,
}

/// What one attempt leaves for the next ones.
#[derive(Debug, Default)]
struct Memory {
    /// The partial files that a later attempt could continue.
    partials: HashSet<PathBuf>,
    /// The keys whose bytes have begun to go into a pipe, which cannot take them back.
    piped: HashSet<String>,
    /// For a name that was taken, the next number to try, so that a for-each stays linear.
    numbers: HashMap<PathBuf, u64>,
}

impl Files {
    pub(crate) fn new(base: Option<PathBuf>, keep_partial: bool) -> Self {
        Self {
            base: base.unwrap_or_default(),
            keep_partial,
            memory: Mutex::default(),
        }
    }

    /// Tells whether `target` could be written now, and leaves nothing behind.
    pub(crate) fn check(&self, target: &Target) -> Result<(), Fault> {
        Destination::of(&self.base, target)
            .and_then(|destination| destination.probe())
            .map_err(|error| file_fault(target, &error))
    }

    /// Where `target` goes, which is not over a file that an earlier step of the run saved.
    fn place<'a>(&self, target: &'a Target) -> io::Result<(Cow<'a, Target>, Destination)> {
        let destination = Destination::of(&self.base, target)?;
        let is_file = matches!(destination.kind, Kind::NewFile | Kind::OldFile(_))
            && destination.shown == target.output;
        match target.beside_taken_file().filter(|_| is_file) {
            Some(beside) => {
                Destination::of(&self.base, &beside).map(|place| (Cow::Owned(beside), place))
            }
            None => Ok((Cow::Borrowed(target), destination)),
        }
    }

    pub(crate) async fn save(&self, save: &Save) -> Result<Reply, Fault> {
        let target = &save.target;
        let saved = async {
            let (target, destination) = self.place(target)?;
            let mut sink = Sink::open(self, &target, destination, 0).await?;
            sink.write(&save.bytes).await?;
            sink.finish(&target.file_name(None, None)).await
        };
        saved.await.map_err(|error| file_fault(target, &error))
    }

    /// Removes the partial files that unfinished attempts have left.
    pub(crate) fn discard_partials(&self) {
        for partial in self.memory().partials.drain() {
            let _ = fs::remove_file(partial);
        }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if !self.keep_partial {
            self.discard_partials();
        }
    }
}

fn file_fault(target: &Target, error: &io::Error) -> Fault {
    let message = format!("cannot write {}: {error}", target.output);
    Fault::new(Cause::File, message)
}
