//! Downloads and saves. A file gets its name only once it is whole, and is reported only once it
//! would outlast a power cut.

mod body;
mod checksum;
pub(crate) mod confine;
mod destination;
mod download;
mod error_body;
mod marker;
mod partial;
mod parts;
mod range;
mod sink;
mod sync;
#[cfg(test)]
mod tests;
mod web_page;
mod work_files;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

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
    state: Mutex<State>,
}

/// What attempts share.
#[derive(Debug, Default)]
struct State {
    /// The partial files that a later attempt could continue.
    partials: HashSet<PathBuf>,
    /// The keys whose bytes have begun to go into a pipe, which cannot take them back.
    piped: HashSet<String>,
    /// For a name that was taken, the last suffix tried, so that a for-each stays linear.
    last_suffixes: HashMap<PathBuf, u64>,
    /// For each run that uses markers, those of the files that have been reported.
    reported_markers: HashMap<String, Vec<PathBuf>>,
    /// The markers of files that are being finished, or whose attempt ended meanwhile.
    unreported_markers: HashSet<PathBuf>,
}

impl Files {
    pub(crate) fn new(base: Option<PathBuf>, keep_partial: bool) -> Self {
        Self {
            base: base.unwrap_or_default(),
            keep_partial,
            state: Mutex::default(),
        }
    }

    /// Tells whether `target` could be written now, and leaves nothing behind.
    pub(crate) fn check(&self, target: &Target) -> Result<(), Fault> {
        Destination::of(&self.base, target)
            .and_then(|destination| destination.check_writable())
            .map_err(|error| file_fault(target, &error))
    }

    /// Where `target` goes, which is not over a file that an earlier step of the run saved.
    fn resolve<'a>(&self, target: &'a Target) -> io::Result<(Cow<'a, Target>, Destination)> {
        let destination = Destination::of(&self.base, target)?;
        let is_file = matches!(destination.kind, Kind::NewFile | Kind::ExistingFile(_))
            && destination.display_path == target.output;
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
            let (target, destination) = self.resolve(target)?;
            if let Some(reply) = self.find_saved(&target, &destination).await? {
                return Ok(reply);
            }
            let mut sink = Sink::open(self, &target, destination, 0).await?;
            sink.write(&save.bytes).await?;
            sink.finish(&target.file_name(None, None)).await
        };
        saved.await.map_err(|error| file_fault(target, &error))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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
