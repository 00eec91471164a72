//! Compares a sheet with its batch on Temporal, and submits what is left to do.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use stepgraph_engine::{Failure, RowState};
use stepgraph_live::internal::{self, Action, Header, LedgerCopy};
use stepgraph_live::{BatchOptions, BatchPreview};
use stepgraph_schema::{Rate, Row, Rows, row_flags};
use temporalio_client::errors::{WorkflowGetResultError, WorkflowStartError};
use temporalio_client::{
    WorkflowIdConflictPolicy, WorkflowIdReusePolicy, WorkflowStartOptions,
    WorkflowUpdateWithStartOptions,
};
use temporalio_common::MemoValues;

use super::read::Reader;
use super::{MAX_REQUESTS, RemoteBatch};
use crate::cluster::WORKER_TIMEOUT;
use crate::messages::{
    Check, CommandId, MAX_PAYLOAD_BYTES, Order, RowEntry, RowFlags, RowId, RowRef, Settings,
    Submission,
};
use crate::packed::Packed;
use crate::workflows::{BatchWorkflow, CheckWorkflow, RowWorkflow, check_size};
use crate::{Cluster, ids, invalid};

/// A payload has to hold a row's cells beside its result, and the command beside all keys.
const MAX_ROW_BYTES: usize = MAX_PAYLOAD_BYTES / 2;
const MAX_HEADER_BYTES: usize = MAX_PAYLOAD_BYTES / 4;

/// A sheet that has passed its checks, and of which nothing has been submitted yet.
#[derive(Debug)]
#[must_use = "a batch does nothing until it is submitted"]
pub struct PreparedBatch {
    reader: Reader,
    copy: LedgerCopy,
    clock: u64,
    preview: BatchPreview,
    submission: Submission,
    new_rows: Vec<NewRow>,
    /// Temporal has dropped the history of a changed or removed row, and with it its files' names.
    has_unknown_files: bool,
}

/// A row whose workflow is to be created, or to be given other flags.
#[derive(Debug)]
struct NewRow {
    key: String,
    flags: RowFlags,
    has_run: bool,
}

impl Cluster {
    /// Compares `rows` with the batch `id`, and has a worker check that it can run them.
    ///
    /// The rows should come from a sheet [for workers](stepgraph_schema::Sheet::for_workers). The
    /// `detach` and `cancel_on_interrupt` of `options` are left to the caller. If their `host` is
    /// a text, it names the envelope, and a different command of another envelope is refused.
    ///
    /// # Errors
    /// If the sheet is too large or belongs to another batch, `options` name a wrong row, no
    /// worker answers, or that worker has another envelope.
    pub async fn prepare_batch(
        &self,
        id: &str,
        rows: &Rows,
        options: &BatchOptions,
    ) -> Result<PreparedBatch, Failure> {
        check_size(rows.iter().map(|row| row.key())).map_err(invalid)?;
        let mut submission = submission(rows, options)?;
        let mut reader = Reader::new(self, id)?;
        let (mut entries, mut records, mut header, mut clock) = (HashMap::new(), vec![], None, 0);
        if let Some(queue) = reader.queue().await? {
            if queue != self.queue {
                let message = format!("the batch `{id}` is on the queue `{queue}`");
                return Err(invalid(message).advise("Name that queue. Nothing was sent."));
            }
            reader.report_lost_rows().await?;
            let view = reader.view(None).await?;
            (header, clock, submission.revision) = (view.header, view.clock, view.revision);
            entries.extend((view.rows.iter()).map(|row| (row.key.clone(), row.entry.clone())));
            let retries = options.retry_failed || !options.resend.is_empty();
            records = reader
                .records(view.rows, |row| row.entry.version > 0, retries)
                .await?;
        }
        let mut copy = LedgerCopy::new(id, header.as_ref(), &records)?;
        let (mut preview, orders) = copy.schedule(rows, options)?;
        if let Some(earlier) =
            header.filter(|_| records.iter().any(|row| row.end.outcome.has_started))
        {
            preview
                .warnings
                .extend(compare_commands(id, &earlier, &submission.header)?);
        }
        let has_unknown_files = records.iter().any(|record| {
            let row = rows.position(&record.key).and_then(|index| rows.get(index));
            let is_dropped = record.end.outcome.has_started && record.end.files.is_none();
            is_dropped && row.is_none_or(|row| row.digest() != record.digest)
        });
        let mut batch = PreparedBatch {
            reader,
            copy,
            clock,
            preview,
            submission,
            new_rows: Vec::new(),
            has_unknown_files,
        };
        for order in orders {
            let entry = entries.get(&order.key);
            batch.add(order, entry, rows)?;
        }
        if !batch.submission.orders.is_empty() {
            batch.check_with_worker().await?;
        }
        Ok(batch)
    }
}

fn submission(rows: &Rows, options: &BatchOptions) -> Result<Submission, Failure> {
    let header = Header::new(rows, &options.host);
    if json_len(&header) > MAX_HEADER_BYTES {
        return Err(invalid(
            "a command on Temporal has at most 256 KiB of steps and flags",
        ));
    }
    let place = |row: Row<'_>| (row.key().into(), row.line(), row.digest().into());
    Ok(Submission {
        header,
        revision: 0,
        settings: Settings {
            command: CommandId::of(rows.command()),
            reload: options.reload,
            poll_timeout: options.timing.poll_timeout,
            poll_interval: options.timing.poll_interval,
            call_timeout: options.timing.call_timeout,
            cancel_on_timeout: options.stop_policy.cancel_on_timeout,
            cancel_on_failure: options.stop_policy.cancel_on_failure,
            rate: None,
        },
        jobs: options.policy.jobs,
        max_failures: options.policy.max_failures,
        redo: options.redo.clone(),
        sheet: rows.iter().map(place).collect(),
        orders: Vec::new(),
    })
}

/// Under another envelope's command, its rows would pass for done. Gives a warning for an edit.
fn compare_commands(id: &str, earlier: &Header, now: &Header) -> Result<Option<String>, Failure> {
    if earlier.definition == now.definition {
        return Ok(None);
    }
    if let Some(envelope) = earlier.host.as_str().filter(|_| earlier.host != now.host) {
        return Err(invalid(format!(
            "the batch `{id}` belongs to a command of {envelope}"
        ))
        .advise("Give each envelope a batch id of its own. Nothing was sent."));
    }
    Ok(Some(
        "the command was edited; rows that are done stay done".into(),
    ))
}

fn json_len(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

impl PreparedBatch {
    /// What submitting it will do.
    pub fn preview(&self) -> &BatchPreview {
        &self.preview
    }

    /// Has all workers together send `server` no more than `rate`, whatever limit it declares.
    pub fn rate_limit(mut self, server: &str, rate: Rate) -> Self {
        self.submission.settings.rate = Some((server.into(), rate.to_string()));
        self
    }

    /// Creates the rows' workflows, and then starts the batch, which needs this process no more.
    /// It tells `on_progress` how many workflows it has created, and of how many.
    /// If the future is dropped midway, the sheet can be submitted again.
    ///
    /// # Errors
    /// If Temporal cannot be reached, or the batch is being cancelled.
    pub async fn submit(
        self,
        mut on_progress: impl FnMut(usize, usize),
    ) -> Result<RemoteBatch, Failure> {
        let Reader { cluster, id, .. } = &self.reader;
        let (total, mut created) = (self.new_rows.len(), 0);
        let creating = stream::iter(self.new_rows).map(|row| row.create(cluster, id));
        let mut creating = creating.buffer_unordered(MAX_REQUESTS);
        while creating.try_next().await?.is_some() {
            created += 1;
            on_progress(created, total);
        }
        drop(creating);

        let has_redos = !self.submission.redo.is_empty();
        let (queue, policy) = (cluster.queue.clone(), WorkflowIdConflictPolicy::UseExisting);
        let options = WorkflowUpdateWithStartOptions::new(queue, ids::batch(id), policy)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate);
        let submitting = cluster.client.execute_update_with_start_workflow(
            BatchWorkflow::run,
            (id.clone(), None),
            BatchWorkflow::submit,
            Packed(self.submission),
            options.build(),
        );
        if let Some(reason) = submitting.await.map_err(|error| cluster.failure(&error))? {
            return Err(invalid(format!(
                "the batch `{id}` was not changed: {reason}"
            )));
        }
        let mut batch = RemoteBatch::new(self.reader, self.copy, self.clock, self.preview);
        batch.has_redos = has_redos;
        Ok(batch)
    }

    fn add(
        &mut self,
        order: internal::Order,
        entry: Option<&RowEntry>,
        rows: &Rows,
    ) -> Result<(), Failure> {
        let index = rows.position(&order.key);
        if let Some(row) = index.and_then(|index| rows.get(index))
            && order.action == Action::Start
        {
            let has_run = entry.is_some_and(|entry| entry.outcome.state != RowState::Pending);
            if has_run || entry.is_none_or(|entry| entry.digest != row.digest()) {
                let (key, flags) = (order.key.clone(), self.flags(row, rows, has_run)?);
                self.new_rows.push(NewRow {
                    key,
                    flags,
                    has_run,
                });
            }
        }
        self.submission.orders.push(Order {
            row: index.map_or(RowRef::Removed(order.key), RowRef::InSheet),
            action: order.action,
            start: order.start,
            version: entry.map_or(0, |entry| entry.version),
        });
        Ok(())
    }

    fn flags(&self, row: Row<'_>, rows: &Rows, has_run: bool) -> Result<RowFlags, Failure> {
        let flags = row_flags(row);
        let flags = flags.map_err(|error| internal::usage_failure(&error))?;
        let outputs = rows.command().flags().iter().filter(|flag| flag.output);
        let outputs = outputs.filter_map(|flag| flags.get(&flag.name).and_then(Value::as_str));
        let outputs: Vec<_> = (outputs
            .filter(|path| !path.ends_with('/'))
            .map(String::from))
        .collect();
        let taken = outputs.iter().filter(|path| {
            self.has_unknown_files && !has_run || self.copy.is_taken(path, row.key())
        });
        let flags = RowFlags {
            digest: row.digest().into(),
            cells: row.input(),
            taken_outputs: taken.cloned().collect(),
            outputs,
            flags,
        };
        if json_len(&flags) > MAX_ROW_BYTES {
            return Err(invalid(format!(
                "the row in line {} is too large: on Temporal, a row's cells and flags have at \
                 most {} KiB together",
                row.line(),
                MAX_ROW_BYTES >> 10
            )));
        }
        Ok(flags)
    }

    async fn check_with_worker(&self) -> Result<(), Failure> {
        let Reader { cluster, id, .. } = &self.reader;
        let check = Check {
            batch: id.clone(),
            command: self.submission.settings.command.clone(),
            row: (self.new_rows.first()).map(|row| (row.key.clone(), row.flags.flags.clone())),
        };
        let options = WorkflowStartOptions::new(cluster.queue.clone(), ids::check());
        let options = options.execution_timeout(WORKER_TIMEOUT);
        let options = options.task_timeout(WORKER_TIMEOUT / 10).build();
        let started = (cluster
            .client
            .start_workflow(CheckWorkflow::run, check, options))
        .await;
        let workflow = started.map_err(|error| cluster.failure(&error))?;
        let checked = match workflow.get_result(Default::default()).await {
            Ok(checked) => checked,
            Err(WorkflowGetResultError::TimedOut) => return Err(cluster.no_worker()),
            Err(error) => return Err(cluster.failure(&error)),
        };
        if let Some(reason) = checked.refusal {
            return Err(invalid(reason).advise("Nothing was sent."));
        }
        if checked.knows_batch && self.reader.queue().await?.is_none() {
            return Err(invalid(format!(
                "a worker has run rows of the batch `{id}`, but Temporal no longer has that batch, \
                 so it is not known which rows have run"
            ))
            .advise("Restore Temporal's database. Another batch id would submit every row anew."));
        }
        Ok(())
    }
}

impl NewRow {
    async fn create(self, cluster: &Cluster, batch: &str) -> Result<(), Failure> {
        let mut memo = MemoValues::new();
        memo.insert("key", self.key.clone());
        memo.insert("state", RowState::Pending.name().to_owned());
        let options = WorkflowStartOptions::new(cluster.queue.clone(), ids::row(batch, &self.key))
            .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
            .id_reuse_policy(match self.has_run {
                true => WorkflowIdReusePolicy::AllowDuplicate,
                false => WorkflowIdReusePolicy::AllowDuplicateFailedOnly,
            })
            .memo(memo);
        let (batch, key) = (batch.into(), self.key);
        let creating = cluster.client.signal_with_start_workflow(
            RowWorkflow::run,
            RowId { batch, key },
            RowWorkflow::set_flags,
            self.flags,
            options.build(),
        );
        match creating.await {
            // Another submitter's row has been done meanwhile.
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(error) => Err(cluster.failure(&error)),
        }
    }
}
