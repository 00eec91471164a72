//! A row's journal in its workflow's history.
//!
//! Records go there when a request has to wait for them, and at the end. Those of polls wait in
//! memory until then, compressed, so polling adds no event to the history.

use std::io;
use std::time::Duration;

use stepgraph_engine::Failure;
use temporalio_client::errors::WorkflowInteractionError;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::heartbeat::RETRY_DELAY;
use crate::messages::{Append, Attempt, MAX_PAYLOAD_BYTES, Room, RowId};
use crate::packed::{pack, unpack};
use crate::workflows::RowWorkflow;
use crate::{Cluster, ids, invalid};

/// How much is gathered before it is compressed.
const BLOCK_BYTES: usize = 512 << 10;
/// News waits this long for a record to travel with.
const NEWS_DELAY: Duration = Duration::from_secs(1);
/// News takes the waiting records along, unless that would spend room on mere polls.
const MAX_BYTES_WITH_NEWS: usize = 64 << 10;
/// News leaves this many signals to the records.
const RESERVED_SIGNALS: usize = 1000;

/// The first `len` bytes of what a row's workflow holds, as lines of JSON.
pub(crate) async fn read_journal(
    cluster: &Cluster,
    row: &RowId,
    len: usize,
) -> Result<String, Failure> {
    let workflow =
        (cluster.client).get_workflow_handle::<RowWorkflow>(ids::row(&row.batch, &row.key));
    let damaged = || {
        invalid(format!(
            "Temporal has a damaged journal for the row `{}`",
            row.key
        ))
    };
    let mut packed = String::new();
    while packed.len() < len {
        let query = || workflow.query(RowWorkflow::journal, packed.len(), Default::default());
        let piece = cluster
            .answer(query)
            .await?
            .filter(|piece| !piece.is_empty());
        packed += &piece.ok_or_else(damaged)?;
    }
    let texts = packed.get(..len).ok_or_else(damaged)?.lines();
    (texts.map(unpack).collect::<io::Result<_>>()).map_err(|_| damaged())
}

#[derive(Default)]
struct Outbox {
    lines: String,
    packed: String,
    /// Counts of the calls of `append`: all, up to the last that needs a sync, and those stored.
    appended: u64,
    urgent: u64,
    stored: u64,
    /// Some records did not fit, so no later one is stored either.
    is_full: bool,
    step: Option<String>,
    job_id: Option<String>,
    has_news: bool,
}

impl Outbox {
    fn is_urgent(&self) -> bool {
        self.urgent > self.stored && !self.is_full
    }

    fn overflow(&mut self) {
        (self.lines, self.packed, self.is_full) = (String::new(), String::new(), true);
    }
}

pub(super) struct Journal<'a> {
    cluster: &'a Cluster,
    attempt: &'a Attempt,
    /// Takes credentials out of the lines.
    hide: &'a (dyn Fn(&mut String) + Sync),
    outbox: watch::Sender<Outbox>,
}

impl<'a> Journal<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        attempt: &'a Attempt,
        hide: &'a (dyn Fn(&mut String) + Sync),
    ) -> Self {
        Self {
            cluster,
            attempt,
            hide,
            outbox: watch::Sender::default(),
        }
    }

    pub(super) fn append(&self, lines: &str, sync: bool) {
        self.outbox.send_if_modified(|outbox| {
            outbox.appended += 1;
            if sync {
                outbox.urgent = outbox.appended;
            }
            if !outbox.is_full {
                outbox.lines += lines;
            }
            if outbox.lines.len() >= BLOCK_BYTES {
                self.compress(outbox);
            }
            sync || outbox.is_full
        });
    }

    /// Notes what the web page should show, or that the records so far are worth storing soon.
    pub(super) fn announce(&self, step: Option<String>, job_id: Option<String>) {
        self.outbox.send_modify(|outbox| {
            outbox.step = step.or(outbox.step.take());
            outbox.job_id = job_id.or(outbox.job_id.take());
            outbox.has_news = true;
        });
    }

    /// Waits for the records that need a sync. False if the history has no room for them.
    pub(super) async fn synced(&self) -> bool {
        let urgent = self.outbox.borrow().urgent;
        self.until(|outbox| outbox.stored >= urgent || outbox.is_full)
            .await;
        self.outbox.borrow().stored >= urgent
    }

    /// Sends what is appended. It ends only if the workflow is gone.
    pub(super) async fn keep_storing(&self) {
        let (mut offset, mut room) = (self.attempt.journal_len, self.attempt.room);
        loop {
            let has_room_for_news = room.signals > RESERVED_SIGNALS;
            self.until(|outbox| outbox.is_urgent() || outbox.has_news && has_room_for_news)
                .await;
            let _ = timeout(NEWS_DELAY, self.until(Outbox::is_urgent)).await;
            let (mut append, text, count) = self.take(room);
            let mut pieces: Vec<_> = text.as_bytes().chunks(MAX_PAYLOAD_BYTES).collect();
            pieces.resize(pieces.len().max(1), &[]);
            for piece in pieces {
                (append.offset, append.text) = (offset, String::from_utf8_lossy(piece).into());
                if !self.send(&append).await {
                    return;
                }
                offset += piece.len();
                room.bytes -= piece.len();
                room.signals = room.signals.saturating_sub(1);
            }
            self.outbox.send_modify(|outbox| outbox.stored = count);
        }
    }

    /// The news, the text to store with it, and how many appends are stored after that.
    fn take(&self, room: Room) -> (Append, String, u64) {
        let mut append = Append {
            attempt: self.attempt.number,
            offset: 0,
            text: String::new(),
            step: None,
            job_id: None,
        };
        let (mut text, mut count) = (String::new(), 0);
        self.outbox.send_modify(|outbox| {
            (append.step, append.job_id) = (outbox.step.take(), outbox.job_id.take());
            (outbox.has_news, count) = (false, outbox.stored);
            if outbox.is_urgent() || outbox.lines.len() + outbox.packed.len() < MAX_BYTES_WITH_NEWS
            {
                self.compress(outbox);
                let len = outbox.packed.len();
                if len > room.bytes || len.div_ceil(MAX_PAYLOAD_BYTES) > room.signals {
                    outbox.overflow();
                }
                if !outbox.is_full {
                    (text, count) = (std::mem::take(&mut outbox.packed), outbox.appended);
                }
            }
        });
        (append, text, count)
    }

    fn compress(&self, outbox: &mut Outbox) {
        let mut lines = std::mem::take(&mut outbox.lines);
        if lines.is_empty() {
            return;
        }
        (self.hide)(&mut lines);
        match pack(lines.as_bytes()) {
            Ok(text) if outbox.packed.len() + text.len() < self.attempt.room.bytes => {
                outbox.packed += &(text + "\n");
            }
            _ => outbox.overflow(),
        }
    }

    /// The workflow ignores a repeat, by its offset.
    async fn send(&self, append: &Append) -> bool {
        let id = ids::row(&self.attempt.row.batch, &self.attempt.row.key);
        let workflow = self.cluster.client.get_workflow_handle::<RowWorkflow>(id);
        loop {
            let sent = workflow.signal(RowWorkflow::append, append.clone(), Default::default());
            match sent.await {
                Ok(()) => return true,
                Err(WorkflowInteractionError::NotFound(_)) => return false,
                Err(_) => sleep(RETRY_DELAY).await,
            }
        }
    }

    async fn until(&self, is_due: impl Fn(&Outbox) -> bool) {
        let _ = self.outbox.subscribe().wait_for(is_due).await;
    }
}
