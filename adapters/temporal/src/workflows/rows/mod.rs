//! The state of a batch's workflow: each row's entry, and which rows wait for a turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use stepgraph_engine::{
    Admission, BatchPolicy, CANCELLATION_POLICY, RowOutcome, RowStart, RowState, Ticket,
};
use stepgraph_live::internal::{Action, Header};

use crate::invalid;
use crate::messages::{
    Order, RowEntry, RowRef, RowView, Settings, Submission, Turn, TurnEnd, View,
};

/// With these, the whole state fits one payload when the workflow continues as new.
const MAX_ROWS: usize = 20_000;
const MAX_KEY_BYTES: usize = 800_000;
/// Temporal allows a workflow 2,000 signals that are on their way.
const MAX_OUTGOING: usize = 500;

/// Says why a batch cannot have rows with these keys, if it cannot.
pub(crate) fn check_size<'a>(keys: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let (rows, bytes) = keys.fold((0, 0), |(rows, bytes), key| (rows + 1, bytes + key.len()));
    if rows <= MAX_ROWS && bytes <= MAX_KEY_BYTES {
        return Ok(());
    }
    Err(format!(
        "a batch on Temporal has at most {MAX_ROWS} rows and {MAX_KEY_BYTES} bytes of keys, and \
         this one would have {rows} rows and {bytes} bytes; split the sheet, and give each part \
         a batch id of its own"
    ))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Outgoing {
    Start(Box<Turn>),
    Stop(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Status {
    Idle,
    Queued {
        rank: u64,
        action: Action,
        start: RowStart,
    },
    /// The entry's version is the number of the turn.
    Active {
        ticket: Ticket,
        is_cancel: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Row {
    entry: RowEntry,
    status: Status,
    /// For a failed row that waits to start over, the digest of its corrected flags.
    start_digest: Option<String>,
}

impl Row {
    fn new() -> Self {
        let entry = RowEntry {
            place: None,
            digest: String::new(),
            sheet_digest: String::new(),
            outcome: RowOutcome::PENDING,
            is_lost: false,
            version: 0,
        };
        Self {
            entry,
            status: Status::Idle,
            start_digest: None,
        }
    }

    fn is_active(&self) -> bool {
        matches!(self.status, Status::Active { .. })
    }

    fn is_pending(&self) -> bool {
        self.entry.outcome.state == RowState::Pending && !self.is_active()
    }

    fn can_cancel(&self) -> bool {
        !self.entry.is_lost && (self.entry.outcome.has_open_job || self.entry.outcome.continues)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rows {
    header: Option<Header>,
    revision: u64,
    settings: Settings,
    admission: Admission,
    /// Counts every change, and so gives versions, ranks and the numbers of turns.
    clock: u64,
    rows: BTreeMap<String, Row>,
    redone: BTreeSet<String>,
    active: usize,
    is_cancelling: bool,
    has_rows_left: bool,
    outgoing: VecDeque<(String, Outgoing)>,
    /// The keys of the queued rows. Those that were open before come first.
    #[serde(skip)]
    queue: BTreeMap<(bool, u64), String>,
}

impl Default for Rows {
    fn default() -> Self {
        Self {
            header: None,
            revision: 0,
            settings: Settings::default(),
            admission: Admission::new(BatchPolicy::default()),
            clock: 0,
            rows: BTreeMap::new(),
            redone: BTreeSet::new(),
            active: 0,
            is_cancelling: false,
            has_rows_left: false,
            outgoing: VecDeque::new(),
            queue: BTreeMap::new(),
        }
    }
}

impl Rows {
    /// Fills in what is not stored.
    pub(super) fn reloaded(mut self) -> Self {
        for (key, row) in &self.rows {
            if let Status::Queued { rank, start, .. } = row.status {
                (self.queue).insert((start == RowStart::New, rank), key.clone());
            }
        }
        self
    }

    pub(super) fn submit(&mut self, submission: Submission) -> Result<(), String> {
        self.check(&submission)?;
        if self.header.as_ref() != Some(&submission.header) {
            (self.header, self.revision) = (Some(submission.header), self.revision + 1);
        }
        let mut policy = BatchPolicy::default();
        (policy.jobs, policy.max_failures) = (submission.jobs, submission.max_failures);
        self.restart(policy);
        (self.settings, self.redone) = (submission.settings, submission.redo);
        self.is_cancelling = false;
        // The new sheet alone says which pending rows are to start.
        self.dequeue(Row::is_pending);
        self.take_sheet(&submission.sheet);
        for order in submission.orders {
            self.take_order(order, &submission.sheet);
        }
        self.admit();
        Ok(())
    }

    fn check(&self, submission: &Submission) -> Result<(), String> {
        if self.is_cancelling && self.active > 0 {
            return Err("it is being cancelled; wait for that, and submit it again".into());
        }
        if submission.revision != self.revision && self.header.as_ref() != Some(&submission.header)
        {
            return Err("another sheet was submitted to it meanwhile; submit it again".into());
        }
        let started = self.rows.iter().filter(|(_, row)| !row.is_pending());
        let keys = (submission.sheet.iter().map(|row| &row.0)).chain(started.map(|(key, _)| key));
        check_size(BTreeSet::from_iter(keys.map(String::as_str)).into_iter())
    }

    fn take_sheet(&mut self, sheet: &[(String, usize, String)]) {
        for row in self.rows.values_mut() {
            row.entry.place = None;
        }
        for (index, (key, line, digest)) in sheet.iter().enumerate() {
            let row = self.rows.entry(key.clone()).or_insert_with(Row::new);
            row.entry.place = Some((index, *line));
            row.entry.sheet_digest.clone_from(digest);
        }
        (self.rows).retain(|_, row| row.entry.place.is_some() || !row.is_pending());
    }

    /// An order counts only if its row is as the submitter saw it, so none is carried out twice.
    fn take_order(&mut self, order: Order, sheet: &[(String, usize, String)]) {
        let (key, digest) = match &order.row {
            RowRef::InSheet(index) if let Some((key, _, digest)) = sheet.get(*index) => {
                (key, Some(digest))
            }
            RowRef::InSheet(_) => return,
            RowRef::Removed(key) => (key, None),
        };
        let row = self.rows.get_mut(key);
        let Some(row) = row.filter(|row| matches!(row.status, Status::Idle)) else {
            return;
        };
        let starts = order.action == Action::Start;
        if row.entry.version != order.version && !(starts && row.is_pending()) {
            return;
        }
        if starts {
            row.entry.is_lost = false;
            row.start_digest = digest.cloned();
        }
        if starts && (row.is_pending() || self.redone.contains(key)) {
            row.entry.outcome = RowOutcome::PENDING;
            row.entry.digest = row.start_digest.take().unwrap_or_default();
        }
        self.enqueue(key, order.action, order.start);
    }

    pub(super) fn cancel(&mut self, reload: bool) {
        (self.is_cancelling, self.settings.reload) = (true, reload);
        self.restart(CANCELLATION_POLICY);
        self.dequeue(|_| true);
        let mut open = Vec::new();
        for (key, row) in &self.rows {
            match row.status {
                Status::Active { is_cancel, .. } if !is_cancel => {
                    let stop = Outgoing::Stop(row.entry.version);
                    self.outgoing.push_back((key.clone(), stop));
                }
                Status::Idle if row.can_cancel() => open.push(key.clone()),
                _ => {}
            }
        }
        for key in open {
            self.enqueue(&key, Action::Cancel, RowStart::InDoubt);
        }
        self.admit();
    }

    pub(super) fn end_turn(&mut self, mut end: TurnEnd) {
        let Some((row, ticket, is_cancel)) = self.release(&end.key, end.turn) else {
            return;
        };
        let failure = end.outcome.failure.take();
        (row.entry.outcome, row.entry.digest) = (end.outcome, end.digest);
        if row.can_cancel() && !is_cancel && self.is_cancelling {
            self.enqueue(&end.key, Action::Cancel, RowStart::InDoubt);
        }
        self.admission.finish(ticket, failure);
        if let Some(refusal) = end.refusal {
            self.admission.stop(invalid(refusal));
        }
        self.admit();
    }

    /// A row whose workflow is gone is never started again unasked, unless it has surely not run.
    pub(super) fn lose_row(&mut self, key: &str, turn: u64, has_begun: bool) {
        let Some((row, ticket, _)) = self.release(key, turn) else {
            return;
        };
        row.entry.is_lost = true;
        if row.is_pending() && !has_begun {
            row.entry.digest.clear();
        } else if row.entry.outcome.state != RowState::Done {
            row.entry.outcome = RowOutcome {
                state: RowState::Failed,
                continues: false,
                ..RowOutcome::RUNNING
            };
        }
        self.admission.finish(ticket, None);
        self.admit();
    }

    pub(super) fn forget_redos(&mut self) {
        self.redone.clear();
    }

    pub(super) fn has_outgoing(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub(super) fn take_outgoing(&mut self) -> Vec<(String, Outgoing)> {
        let count = self.outgoing.len().min(MAX_OUTGOING);
        self.outgoing.drain(..count).collect()
    }

    /// With `since`, it lacks the header and the rows that have not changed after that time.
    pub(super) fn view(&self, since: Option<u64>) -> View {
        let rows = self.rows.iter();
        let rows = rows.filter(|(_, row)| since.is_none_or(|since| row.entry.version > since));
        let rows = rows.map(|(key, row)| RowView {
            key: key.clone(),
            entry: row.entry.clone(),
            is_active: row.is_active(),
            is_queued: matches!(row.status, Status::Queued { .. }) && !row.is_pending(),
            is_redone: self.redone.contains(key),
        });
        View {
            header: self.header.clone().filter(|_| since.is_none()),
            revision: self.revision,
            clock: self.clock,
            rows: rows.collect(),
            admission: self.admission.clone(),
            has_rows_left: self.has_rows_left,
            is_running: self.active > 0,
        }
    }

    fn restart(&mut self, policy: BatchPolicy) {
        self.admission.restart(policy);
        self.has_rows_left = false;
    }

    fn enqueue(&mut self, key: &str, action: Action, start: RowStart) {
        let Some(row) = self.rows.get_mut(key) else {
            return;
        };
        self.clock += 1;
        let rank = self.clock;
        if !row.is_pending() {
            row.entry.version = rank;
        }
        row.status = Status::Queued {
            rank,
            action,
            start,
        };
        self.queue
            .insert((start == RowStart::New, rank), key.into());
    }

    fn dequeue(&mut self, is_dropped: impl Fn(&Row) -> bool) {
        self.clock += 1;
        self.queue.retain(|_, key| {
            let Some(row) = self.rows.get_mut(key).filter(|row| is_dropped(row)) else {
                return true;
            };
            if !row.is_pending() {
                row.entry.version = self.clock;
            }
            (row.status, row.start_digest) = (Status::Idle, None);
            false
        });
    }

    /// Gives turns while there is room. If the batch has stopped, the rest wait for a new submission.
    fn admit(&mut self) {
        while let Some(first) = self.queue.first_entry()
            && let Some(row) = self.rows.get_mut(first.get())
            && let Status::Queued { action, start, .. } = &row.status
            && let Some(ticket) = self.admission.admit(*start)
        {
            self.clock += 1;
            if let Some(digest) = row.start_digest.take() {
                row.entry.digest = digest;
            }
            let turn = Turn {
                digest: row.entry.digest.clone(),
                number: self.clock,
                action: action.clone(),
                settings: self.settings.clone(),
            };
            let is_cancel = turn.action == Action::Cancel;
            (row.entry.version, row.status) = (self.clock, Status::Active { ticket, is_cancel });
            (self.outgoing).push_back((first.remove(), Outgoing::Start(Box::new(turn))));
            self.active += 1;
        }
        if self.active == 0 && !self.queue.is_empty() {
            self.has_rows_left = true;
            self.dequeue(|_| true);
        }
    }

    /// Ends the turn, unless it has ended before. Tells whether it was a cancellation.
    fn release(&mut self, key: &str, turn: u64) -> Option<(&mut Row, Ticket, bool)> {
        let row = (self.rows.get_mut(key)).filter(|row| row.entry.version == turn)?;
        let Status::Active { ticket, is_cancel } = row.status else {
            return None;
        };
        (self.clock, self.active) = (self.clock + 1, self.active - 1);
        (row.entry.version, row.status) = (self.clock, Status::Idle);
        Some((row, ticket, is_cancel))
    }
}

#[cfg(test)]
mod tests;
