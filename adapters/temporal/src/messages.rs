//! What submitters, workflows and activities say to each other.
//!
//! Histories hold these as JSON, and later releases replay them. So a field may be added with a
//! default, and none may be renamed or removed.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stepgraph_engine::{Admission, RowOutcome, RowStart};
use stepgraph_live::internal::{Action, Header, RowEnd};
use stepgraph_schema::Command;

use crate::ids;

/// Well below the 2 MB that Temporal allows a payload.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// Names a command without giving its steps, since a worker runs only its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommandId {
    pub(crate) words: String,
    pub(crate) hash: String,
}

impl CommandId {
    pub(crate) fn of(command: &Command) -> Self {
        Self {
            words: command.words().join(" "),
            hash: ids::hash(command.definition().as_str().unwrap_or_default()),
        }
    }
}

/// The options of a batch that apply to each row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) command: CommandId,
    pub(crate) reload: bool,
    pub(crate) poll_timeout: Option<Duration>,
    pub(crate) poll_interval: Option<Duration>,
    pub(crate) call_timeout: Option<Duration>,
    pub(crate) cancel_on_timeout: bool,
    pub(crate) cancel_on_failure: bool,
    /// A server's name, and the rate that replaces its `rateLimit`.
    pub(crate) rate: Option<(String, String)>,
}

/// Asks a worker whether it could run a batch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Check {
    pub(crate) batch: String,
    pub(crate) command: CommandId,
    /// The key and the flags of the first row that is to start.
    pub(crate) row: Option<(String, Map<String, Value>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checked {
    pub(crate) refusal: Option<String>,
    /// The worker has run rows of this batch before.
    pub(crate) knows_batch: bool,
}

/// A sheet, and what is to be done with its rows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) header: Header,
    /// The batch's [`View::revision`] that the sheet was compared with.
    pub(crate) revision: u64,
    pub(crate) settings: Settings,
    pub(crate) jobs: NonZeroUsize,
    pub(crate) max_failures: Option<NonZeroUsize>,
    pub(crate) redo: BTreeSet<String>,
    /// Each row's key, line and digest.
    pub(crate) sheet: Vec<(String, usize, String)>,
    pub(crate) orders: Vec<Order>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) row: RowRef,
    pub(crate) action: Action,
    pub(crate) start: RowStart,
    /// The [`RowEntry::version`] that the decision was based on.
    pub(crate) version: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum RowRef {
    /// Its index in [`Submission::sheet`].
    InSheet(usize),
    /// The key of a row that has left the sheet.
    Removed(String),
}

/// What the batch's workflow knows of a row. It outlasts the row's own history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RowEntry {
    /// Its index and its line in the sheet, unless it has left it.
    pub(crate) place: Option<(usize, usize)>,
    /// The digest of the flags that it ran with, or is to start with. Empty if it has no workflow.
    pub(crate) digest: String,
    /// The digest of the flags that the latest sheet gives it.
    pub(crate) sheet_digest: String,
    /// How its last turn ended, without the failure.
    pub(crate) outcome: RowOutcome,
    /// Its workflow was ended from outside.
    pub(crate) is_lost: bool,
    /// The batch's clock at its last change.
    pub(crate) version: u64,
}

/// A batch, with the rows that have changed since some time on its clock.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub(crate) header: Option<Header>,
    /// Counts the changes of the header.
    pub(crate) revision: u64,
    pub(crate) clock: u64,
    pub(crate) rows: Vec<RowView>,
    pub(crate) admission: Admission,
    /// Rows were still waiting when it stopped.
    pub(crate) has_rows_left: bool,
    pub(crate) is_running: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RowView {
    pub(crate) key: String,
    pub(crate) entry: RowEntry,
    /// It is having its turn.
    pub(crate) is_active: bool,
    /// It has run before, and waits for another turn.
    pub(crate) is_queued: bool,
    pub(crate) is_redone: bool,
}

/// The input of a row's workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowId {
    pub(crate) batch: String,
    pub(crate) key: String,
}

/// What a sheet gives a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowFlags {
    pub(crate) digest: String,
    pub(crate) flags: Map<String, Value>,
    pub(crate) cells: Map<String, Value>,
    /// The files that its flags name, and those of them that an earlier sheet gave to other rows.
    pub(crate) outputs: Vec<String>,
    pub(crate) taken_outputs: Vec<String>,
}

/// Gives a row one of the batch's places, until it reports a [`TurnEnd`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) number: u64,
    pub(crate) action: Action,
    /// Names the flags that a start takes.
    pub(crate) digest: String,
    pub(crate) settings: Settings,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TurnEnd {
    pub(crate) key: String,
    pub(crate) turn: u64,
    pub(crate) outcome: RowOutcome,
    pub(crate) digest: String,
    /// Why no worker should be given further rows.
    pub(crate) refusal: Option<String>,
}

/// One worker's try at a turn.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) row: RowId,
    pub(crate) number: u64,
    pub(crate) action: Action,
    pub(crate) settings: Settings,
    pub(crate) flags: Map<String, Value>,
    pub(crate) taken_outputs: Vec<String>,
    pub(crate) earlier: RowEnd,
    pub(crate) journal_len: usize,
    pub(crate) room: Room,
}

/// How much more a row's history can take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Room {
    pub(crate) bytes: usize,
    pub(crate) signals: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum AttemptEnd {
    /// `is_abridged` if its files and its result are only in the journal.
    Ran { end: RowEnd, is_abridged: bool },
    /// The worker cannot run this batch.
    Refused(String),
}

/// More of a row's journal, and news for Temporal's web page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) attempt: u64,
    /// Where `text` goes. The journal is a series of packed texts, each on a line.
    pub(crate) offset: usize,
    pub(crate) text: String,
    pub(crate) step: Option<String>,
    pub(crate) job_id: Option<String>,
}

/// What a row's workflow knows of it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RowDetails {
    pub(crate) cells: Map<String, Value>,
    pub(crate) outputs: Vec<String>,
    pub(crate) end: RowEnd,
    pub(crate) is_abridged: bool,
    pub(crate) journal_len: usize,
}

/// A worker's request for a share of a server's rate.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(crate) worker: String,
    /// How many of its rows call the server. With 0 it gives its share up.
    pub(crate) rows: usize,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Share {
    /// In millionths of the rate.
    pub(crate) part: u32,
    /// Another worker has called the server lately.
    pub(crate) is_shared: bool,
}

impl Share {
    pub(crate) const WHOLE: u32 = 1_000_000;
}
