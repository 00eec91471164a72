//! Follows a batch that is on Temporal, and cancels it.

use std::time::Duration;

use stepgraph_engine::{Failure, FailureKind, RowState};
use stepgraph_live::internal::{Header, LedgerCopy};
use stepgraph_live::{BatchNotice, BatchPreview, EndedBatch};
use tokio::time::{Instant, sleep};

use super::read::Reader;
use crate::messages::{RowView, View};
use crate::workflows::BatchWorkflow;
use crate::{Cluster, invalid};

/// The batch is asked less often while nothing changes.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
const LOST_ROWS_INTERVAL: Duration = Duration::from_secs(30);

/// A batch on Temporal, as this process last saw it. Dropping it leaves the batch running.
#[derive(Debug)]
pub struct RemoteBatch {
    reader: Reader,
    copy: LedgerCopy,
    /// The time on the batch's clock up to which the copy has every change.
    clock: u64,
    preview: BatchPreview,
    is_running: bool,
    halt: Option<Failure>,
    /// This process has asked for rows to be redone.
    pub(super) has_redos: bool,
}

/// How a batch is cancelled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CancelOptions {
    /// Take the `cancel` calls from the workers' envelopes, and not from the rows' journals.
    pub reload: bool,
}

impl Cluster {
    /// Reads the batch `id` with all of its rows, on whichever queue it is.
    ///
    /// # Errors
    /// If there is no such batch, or no worker answers for it.
    pub async fn read_batch(&self, id: &str) -> Result<RemoteBatch, Failure> {
        let reader = self.find(id).await?;
        let view = reader.view(None).await?;
        RemoteBatch::read(reader, view).await
    }

    /// Reads the open rows of the batch `id`, and has the workers stop them and cancel their jobs.
    ///
    /// # Errors
    /// If there is no such batch, or no worker answers for it.
    pub async fn cancel_batch(
        &self,
        id: &str,
        options: &CancelOptions,
    ) -> Result<RemoteBatch, Failure> {
        let reader = self.find(id).await?;
        let (workflow, reload) = (reader.workflow(), options.reload);
        let cancelling = workflow.execute_update(BatchWorkflow::cancel, reload, Default::default());
        let mut view = cancelling.await.map_err(|error| self.failure(&error))?.0;
        view.rows.retain(|row| row.is_active || row.is_queued);
        let continues = view.rows.len();
        let mut batch = RemoteBatch::read(reader, view).await?;
        batch.preview.continues = continues;
        Ok(batch)
    }

    async fn find(&self, id: &str) -> Result<Reader, Failure> {
        let mut reader = Reader::new(self, id)?;
        let missing = || invalid(format!("Temporal at {} has no batch `{id}`", self.address));
        reader.cluster.queue = reader.queue().await?.ok_or_else(missing)?;
        reader.report_lost_rows().await?;
        Ok(reader)
    }
}

impl RemoteBatch {
    pub(super) fn new(reader: Reader, copy: LedgerCopy, clock: u64, preview: BatchPreview) -> Self {
        Self {
            reader,
            copy,
            clock,
            preview,
            is_running: true,
            halt: None,
            has_redos: false,
        }
    }

    async fn read(mut reader: Reader, view: View) -> Result<Self, Failure> {
        let mut records = reader.records(view.rows, |_| true, false).await?;
        // Temporal has no cells of a row that was held back, or whose history it has dropped.
        if let Some(column) = view.header.as_ref().and_then(Header::spelt_key_column) {
            for row in records.iter_mut().filter(|row| row.input.is_empty()) {
                row.input.insert(column.into(), row.key.clone().into());
            }
        }
        let copy = LedgerCopy::new(&reader.id, view.header.as_ref(), &records)?;
        Ok(Self {
            is_running: view.is_running,
            halt: view.admission.into_halt(view.has_rows_left),
            ..Self::new(reader, copy, view.clock, BatchPreview::default())
        })
    }

    /// What the submission or the cancellation does. It is empty for a batch that was only read.
    pub fn preview(&self) -> &BatchPreview {
        &self.preview
    }

    /// How many rows are known to be done and have no job id, files or result, since Temporal has
    /// dropped their histories.
    pub fn dropped_rows(&self) -> usize {
        self.reader.dropped
    }

    /// Reads what has changed, and tells `observer` of each row that has started or ended.
    ///
    /// # Errors
    /// If Temporal cannot be reached, or no worker answers.
    pub async fn refresh(
        &mut self,
        mut observer: impl FnMut(&BatchNotice<'_>),
    ) -> Result<(), Failure> {
        let view = self.reader.view(Some(self.clock)).await?;
        // A row that has just had its first turn has nothing to add yet.
        let is_new = |row: &RowView| row.is_active && row.entry.outcome.state == RowState::Pending;
        let records = self
            .reader
            .records(view.rows, |row| !is_new(row), false)
            .await?;
        self.copy.update(&records, &mut observer)?;
        (self.clock, self.is_running) = (view.clock, view.is_running);
        self.halt = view.admission.into_halt(view.has_rows_left);
        Ok(())
    }

    /// Refreshes until no row is left to run. It waits out an outage of Temporal or of all
    /// workers, and tells `on_outage` of its start. The future may be dropped at any time.
    ///
    /// # Errors
    /// If Temporal refuses the credentials, or the batch's workflow is ended from outside.
    pub async fn wait(
        &mut self,
        mut observer: impl FnMut(&BatchNotice<'_>),
        mut on_outage: impl FnMut(&Failure),
    ) -> Result<(), Failure> {
        let (mut interval, mut is_out, mut searched) = (MIN_INTERVAL, false, Instant::now());
        loop {
            let before = self.clock;
            let mut refreshed = self.refresh(&mut observer).await;
            if refreshed.is_ok() && searched.elapsed() > LOST_ROWS_INTERVAL {
                (refreshed, searched) = (self.reader.report_lost_rows().await, Instant::now());
            }
            match &refreshed {
                Ok(()) if !self.is_running => return self.forget_redos().await,
                Err(failure) if failure.kind != FailureKind::Server => return refreshed,
                Err(failure) if !is_out => on_outage(failure),
                _ => {}
            }
            is_out = refreshed.is_err();
            interval = match self.clock == before {
                true => interval.mul_f64(1.25).min(MAX_INTERVAL),
                false => MIN_INTERVAL,
            };
            sleep(interval).await;
        }
    }

    async fn forget_redos(&self) -> Result<(), Failure> {
        if !self.has_redos || self.halt.is_some() || !self.copy.is_finished(self.preview.held) {
            return Ok(());
        }
        let workflow = self.reader.workflow();
        let sent = workflow.signal(BatchWorkflow::forget_redos, (), Default::default());
        (sent.await).map_err(|error| self.reader.cluster.failure(&error))
    }

    /// The rows as they were last read.
    ///
    /// # Errors
    /// If their temporary copy cannot be read.
    pub fn into_results(self) -> Result<EndedBatch, Failure> {
        (self.copy).finish(self.is_running, self.preview.held, self.halt)
    }
}
