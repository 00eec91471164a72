//! Finding the unfinished runs that a new run would repeat.

use std::fmt::{self, Display};

use stepgraph_live::{JournalStore, StoreEntry};
use stepgraph_schema::{Command, Inputs};

use super::origin::Origin;
use crate::output::errors;
use crate::terminal::text;

const MAX_SHOWN: usize = 5;

/// An unfinished run with the same envelope, servers, command and flags. It displays as a warning.
pub(crate) struct Duplicate {
    entry: StoreEntry,
    pub(crate) is_running: bool,
}

/// The newest few.
pub(crate) fn find(command: &Command, inputs: &Inputs, origin: &Origin) -> Vec<Duplicate> {
    let has_same_origin = |entry: &StoreEntry| {
        let recorded = entry.host().and_then(|host| Origin::from_json(&host).ok());
        recorded.is_some_and(|recorded| recorded.is_repeated_by(origin))
    };
    let entries = JournalStore::for_user().map(|store| store.find(command, inputs));
    (entries.into_iter().flatten())
        .filter(has_same_origin)
        .take(MAX_SHOWN)
        .map(|entry| Duplicate {
            is_running: entry.is_running(),
            entry,
        })
        .collect()
}

impl Display for Duplicate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.entry.path();
        if self.is_running {
            return write!(
                out,
                "warning: a run with the same command and flags is still going, and a new run \
                 submits its jobs again\n  journal: {}",
                text::escape_line(&path.to_string_lossy())
            );
        }
        write!(
            out,
            "warning: an unfinished run has the same command and flags, and a new run submits \
             its jobs again\n  to finish it instead: {}\n  to forget it, delete that file",
            text::escape_line(&errors::resume_command(path))
        )
    }
}
