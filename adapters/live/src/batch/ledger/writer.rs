//! Group commit: the rows queue their changes, and each transaction stores all that are waiting.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use smol::Timer;
use smol::future::or;

use super::database::{Result, checkpoint};
use super::lock::RecordCounter;
use super::tables::{Change, RunId, read_journal};
use crate::lock;

/// How long a change that nobody waits for, such as a poll's record, may stay in memory.
const MAX_DELAY: Duration = Duration::from_millis(500);

/// The main file lags its log by about this much at most, in case it is copied alone after a kill.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(100);

/// A count of the changes queued so far, by which a row waits for its own.
type Mark = u64;

pub(in crate::batch) struct Writer {
    database: Arc<Mutex<Database>>,
    queue: Mutex<Queue>,
}

struct Database {
    connection: Connection,
    counter: RecordCounter,
    checkpointed: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    changes: Vec<Change>,
    queued: Mark,
    /// The latest change that has to be stored without delay.
    urgent: Mark,
    stored: Mark,
    /// After a failed commit, changes pile up for one last try.
    has_failed: bool,
    is_closed: bool,
    waiters: Vec<Waker>,
    committer: Option<Waker>,
}

impl Queue {
    fn wake_committer(&mut self) {
        self.committer.take().into_iter().for_each(Waker::wake);
    }
}

impl Database {
    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        (changes.iter()).try_for_each(|change| change.apply(&transaction))?;
        transaction.commit()?;
        self.counter.update(&self.connection);
        if self
            .checkpointed
            .is_none_or(|last| last.elapsed() >= CHECKPOINT_INTERVAL)
        {
            self.checkpoint();
        }
        Ok(())
    }

    fn checkpoint(&mut self) {
        checkpoint(&self.connection);
        self.checkpointed = Some(Instant::now());
    }
}

impl Writer {
    pub(in crate::batch) fn new(connection: Connection, counter: RecordCounter) -> Self {
        Self {
            database: Arc::new(Mutex::new(Database {
                connection,
                counter,
                checkpointed: None,
            })),
            queue: Mutex::default(),
        }
    }

    /// Queues `change`. An urgent one is committed at once.
    pub(in crate::batch) fn push(&self, change: Change, is_urgent: bool) -> Mark {
        let mut queue = lock(&self.queue);
        queue.changes.push(change);
        queue.queued += 1;
        if is_urgent {
            queue.urgent = queue.queued;
        }
        if is_urgent || queue.changes.len() == 1 {
            queue.wake_committer();
        }
        queue.queued
    }

    /// Waits until the changes up to `mark` would outlast a power cut. False if they cannot be stored.
    pub(in crate::batch) async fn stored(&self, mark: Mark) -> bool {
        poll_fn(|cx| {
            let mut queue = lock(&self.queue);
            if queue.stored >= mark || queue.has_failed {
                return Poll::Ready(queue.stored >= mark);
            }
            queue.waiters.push(cx.waker().clone());
            Poll::Pending
        })
        .await
    }

    pub(in crate::batch) fn read_journal(&self, run: RunId) -> Result<Vec<u8>> {
        read_journal(&lock(&self.database).connection, run)
    }

    /// Makes [`commit_until_closed`](Self::commit_until_closed) end once all is stored.
    pub(in crate::batch) fn close(&self) {
        let mut queue = lock(&self.queue);
        queue.is_closed = true;
        queue.wake_committer();
    }

    pub(in crate::batch) async fn commit_until_closed(&self) -> Result<()> {
        loop {
            let idle = async {
                Timer::after(CHECKPOINT_INTERVAL).await;
                let database = Arc::clone(&self.database);
                smol::unblock(move || lock(&database).checkpoint()).await;
                std::future::pending().await
            };
            or(self.until(|queue| !queue.changes.is_empty()), idle).await;
            let delay = async { _ = Timer::after(MAX_DELAY).await };
            or(self.until(|queue| queue.urgent > queue.stored), delay).await;
            // The other rows that are ready get their turn first, and share the sync.
            smol::future::yield_now().await;
            if !self.commit_queued().await? {
                return Ok(());
            }
        }
    }

    async fn until(&self, is_due: impl Fn(&Queue) -> bool) {
        poll_fn(|cx| {
            let mut queue = lock(&self.queue);
            if queue.is_closed || is_due(&queue) {
                return Poll::Ready(());
            }
            queue.committer = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// False if there was nothing to store.
    pub(in crate::batch) async fn commit_queued(&self) -> Result<bool> {
        let (changes, mark) = {
            let mut queue = lock(&self.queue);
            (std::mem::take(&mut queue.changes), queue.queued)
        };
        if changes.is_empty() {
            return Ok(false);
        }
        let database = Arc::clone(&self.database);
        let committing = move || {
            lock(&database)
                .commit(&changes)
                .map_err(|error| (error, changes))
        };
        let committed = smol::unblock(committing).await;
        let mut queue = lock(&self.queue);
        queue.waiters.drain(..).for_each(Waker::wake);
        match committed {
            Ok(()) => {
                queue.stored = mark;
                Ok(true)
            }
            Err((error, changes)) => {
                queue.changes.splice(..0, changes);
                queue.has_failed = true;
                Err(error)
            }
        }
    }

    /// The key and the job id of each job that the ledger has not been told of.
    pub(in crate::batch) fn unstored_jobs(&self) -> Vec<(String, String)> {
        let queue = lock(&self.queue);
        let jobs = queue.changes.iter().filter_map(|change| match change {
            Change::JobStarted { key, id, .. } => Some((key.clone(), id.clone())),
            _ => None,
        });
        jobs.collect()
    }

    /// Waits for a checkpoint that may still be under way.
    pub(in crate::batch) async fn into_connection(self) -> Connection {
        let mut shared = self.database;
        loop {
            match Arc::try_unwrap(shared) {
                Ok(only) => {
                    return only
                        .into_inner()
                        .unwrap_or_else(PoisonError::into_inner)
                        .connection;
                }
                Err(still_shared) => shared = still_shared,
            }
            Timer::after(Duration::from_millis(1)).await;
        }
    }
}
