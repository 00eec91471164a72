//! One row: its flags, its journal, and the attempts of workers to run it.
//!
//! The workflow stays open until the row is done, so Temporal never drops a journal that is needed.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use stepgraph_engine::{FailureKind, RowOutcome, RowState};
use stepgraph_live::internal::{Action, RowEnd};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, MemoValue, SyncWorkflowContext,
    WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
};

use super::BatchWorkflow;
use crate::messages::{
    Append, Attempt, AttemptEnd, MAX_PAYLOAD_BYTES, Room, RowDetails, RowFlags, RowId, Turn,
    TurnEnd,
};
use crate::worker::Activities;
use crate::{ids, invalid};

/// A worker that is silent for this long has lost its row.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);
/// Such a worker may only have been cut off, and gets this long to hand in its last replies.
const LAST_RECORDS: Duration = Duration::from_secs(6);
const MAX_ATTEMPT_TIME: Duration = Duration::from_secs(3650 * 86_400);

/// Temporal ends a workflow at 50 MB, 51,200 events or 10,000 signals.
const MAX_JOURNAL_BYTES: usize = 32 << 20;
const MAX_JOURNAL_EVENTS: u32 = 42_000;
const MAX_EVENTS: u32 = 48_000;
const EVENTS_PER_SIGNAL: u32 = 5;

/// A row's latest run.
#[derive(Clone)]
struct Run {
    flags: RowFlags,
    journal: String,
    end: RowEnd,
    is_abridged: bool,
}

impl Run {
    fn new(flags: RowFlags) -> Self {
        Self {
            flags,
            journal: String::new(),
            end: RowOutcome::PENDING.into(),
            is_abridged: false,
        }
    }
}

#[workflow]
pub(crate) struct RowWorkflow {
    id: RowId,
    /// By digest, since a submission may be given up after it has sent its flags.
    flags: BTreeMap<String, RowFlags>,
    /// A submitter has sent flags since its last turn, so another one is coming.
    expects_turn: bool,
    run: Run,
    next_turn: Option<Turn>,
    stopped_turn: u64,
    /// Only this attempt may append to the journal.
    attempt: u64,
    /// The bytes of all journals in the history, those of earlier runs included.
    stored_bytes: usize,
    /// What the memo says.
    shown: [Option<String>; 3],
}

#[workflow_methods]
impl RowWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, id: RowId) -> Self {
        Self {
            id,
            flags: BTreeMap::new(),
            expects_turn: false,
            run: Run::new(RowFlags::default()),
            next_turn: None,
            stopped_turn: 0,
            attempt: 0,
            stored_bytes: 0,
            shown: Default::default(),
        }
    }

    #[run(name = "stepgraph.row")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<RowDetails> {
        loop {
            ctx.wait_condition(|row| row.next_turn.is_some()).await?;
            let Some(turn) = ctx.state_mut(|row| row.next_turn.take()) else {
                continue;
            };
            let refusal = take_turn(ctx, &turn).await;
            let end = ctx.state_mut(|row| row.end_turn(turn.number, refusal));
            let memo = ctx.state_mut(|row| row.show(end.outcome.state.name(), None));
            if !memo.is_empty() {
                let _ = ctx.upsert_memo(memo);
            }
            let batch = ctx.external_workflow(ctx.state(|row| ids::batch(&row.id.batch)), None);
            // This fails only if someone has ended the batch's workflow.
            let _ = (batch.signal(BatchWorkflow::end_turn, end, Default::default())).await;
            if ctx.state(Self::is_finished) {
                return Ok(ctx.state(Self::to_details));
            }
        }
    }

    #[signal]
    pub(crate) fn set_flags(&mut self, _ctx: &mut SyncWorkflowContext<Self>, flags: RowFlags) {
        if self.run.end.outcome.state == RowState::Pending && self.attempt == 0 {
            self.run.flags = flags.clone();
        }
        self.flags.insert(flags.digest.clone(), flags);
        self.expects_turn = true;
    }

    #[signal]
    pub(crate) fn start_turn(&mut self, _ctx: &mut SyncWorkflowContext<Self>, turn: Turn) {
        self.next_turn = Some(turn);
    }

    #[signal]
    pub(crate) fn stop_turn(&mut self, _ctx: &mut SyncWorkflowContext<Self>, turn: u64) {
        self.stopped_turn = self.stopped_turn.max(turn);
    }

    #[signal]
    pub(crate) fn append(&mut self, ctx: &mut SyncWorkflowContext<Self>, append: Append) {
        self.stored_bytes += append.text.len();
        if (append.attempt, append.offset) == (self.attempt, self.run.journal.len()) {
            self.run.journal += &append.text;
            self.run.end.job_id = append.job_id.or(self.run.end.job_id.take());
            let memo = self.show(RowState::Running.name(), append.step);
            if !memo.is_empty() {
                let _ = ctx.upsert_memo(memo);
            }
        }
    }

    #[query]
    pub(crate) fn details(&self, _ctx: &WorkflowContextView) -> RowDetails {
        self.to_details()
    }

    /// As much of the journal from `offset` on as fits a payload.
    #[query]
    pub(crate) fn journal(&self, _ctx: &WorkflowContextView, offset: usize) -> String {
        let rest = self.run.journal.get(offset..).unwrap_or_default();
        rest[..rest.floor_char_boundary(MAX_PAYLOAD_BYTES)].to_owned()
    }
}

/// Has workers run the row until it ends, and gives a worker's refusal if that came first.
async fn take_turn(ctx: &WorkflowContext<RowWorkflow>, turn: &Turn) -> Option<String> {
    let replaced = match (
        &turn.action,
        ctx.state(|row| row.flags.get(&turn.digest).cloned()),
    ) {
        (Action::Start, Some(flags)) => {
            Some(ctx.state_mut(|row| std::mem::replace(&mut row.run, Run::new(flags))))
        }
        (Action::Start, None) => {
            let key = ctx.state(|row| row.id.key.clone());
            return Some(format!(
                "the row `{key}` has not received its flags; submit it again"
            ));
        }
        _ => None,
    };
    let mut action = turn.action.clone();
    let mut refusal = None;
    while ctx.state(|row| row.stopped_turn < turn.number)
        && !ctx.cancellation_token().is_cancelled()
    {
        if ctx.history_length() > MAX_EVENTS {
            ctx.state_mut(RowWorkflow::give_up);
            break;
        }
        let attempt = ctx.state_mut(|row| row.next_attempt(&action, turn, ctx.history_length()));
        let before = attempt.journal_len;
        let ended = run_attempt(ctx, attempt, turn.number).await;
        let has_run = ctx.state_mut(RowWorkflow::close_journal) > before;
        match ended {
            Some(AttemptEnd::Refused(reason)) => {
                refusal = Some(reason);
                break;
            }
            Some(AttemptEnd::Ran { end, is_abridged }) => {
                let kind = end.outcome.failure.as_ref().map(|failure| failure.kind);
                ctx.state_mut(|row| row.keep(end, is_abridged));
                // A worker that shuts down interrupts its rows, and another takes them over.
                if !matches!(kind, Some(FailureKind::Interrupted(_))) {
                    return None;
                }
            }
            None if has_run => ctx.state_mut(RowWorkflow::mark_running),
            None => {}
        }
        // A resend or a retry that is in the journal must not happen a second time.
        if has_run && action != Action::Cancel {
            action = Action::Continue;
        }
    }
    ctx.state_mut(|row| {
        if let Some(earlier) = replaced.filter(|_| row.run.journal.is_empty()) {
            row.run = earlier;
        }
        // Being stopped or refused is no failure of the row.
        row.run.end.outcome.failure = None;
    });
    refusal
}

/// `None` if its worker was lost. Temporal never repeats it, since only a resume is safe.
async fn run_attempt(
    ctx: &WorkflowContext<RowWorkflow>,
    attempt: Attempt,
    turn: u64,
) -> Option<AttemptEnd> {
    let canceller = WorkflowCancellationToken::new();
    let options = ActivityOptions::with_start_to_close_timeout(MAX_ATTEMPT_TIME)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .cancellation_token(canceller.clone())
        .build();
    let mut running = pin!(ctx.execute_activity(Activities::attempt, attempt, options));
    let ended = select! {
        ended = running => ended,
        _ = ctx.wait_condition(|row| row.stopped_turn >= turn) => {
            canceller.cancel();
            running.await
        }
    };
    if ended.is_err() {
        ctx.timer(LAST_RECORDS).await;
    }
    ended.ok()
}

impl RowWorkflow {
    fn next_attempt(&mut self, action: &Action, turn: &Turn, events: u32) -> Attempt {
        self.attempt += 1;
        Attempt {
            row: self.id.clone(),
            number: self.attempt,
            action: action.clone(),
            settings: turn.settings.clone(),
            flags: self.run.flags.flags.clone(),
            taken_outputs: self.run.flags.taken_outputs.clone(),
            earlier: RowEnd {
                files: None,
                result: None,
                ..self.run.end.clone()
            },
            journal_len: self.run.journal.len(),
            room: Room {
                bytes: MAX_JOURNAL_BYTES.saturating_sub(self.stored_bytes),
                signals: (MAX_JOURNAL_EVENTS.saturating_sub(events) / EVENTS_PER_SIGNAL) as usize,
            },
        }
    }

    /// Shuts the last attempt out, drops a text that it sent only in part, and gives the length.
    fn close_journal(&mut self) -> usize {
        self.attempt += 1;
        let journal = &mut self.run.journal;
        journal.truncate(journal.rfind('\n').map_or(0, |end| end + 1));
        journal.len()
    }

    fn keep(&mut self, mut end: RowEnd, is_abridged: bool) {
        end.files = end.files.or(self.run.end.files.take());
        (self.run.end, self.run.is_abridged) = (end, is_abridged);
    }

    /// Only a replay of the journal could tell more, and the next attempt makes one.
    fn mark_running(&mut self) {
        self.run.end.error = None;
        self.run.end.outcome = RowOutcome::RUNNING;
    }

    fn give_up(&mut self) {
        let failure = invalid("its history in Temporal is full, so it cannot be run again")
            .advise("Collect its job by hand, or submit the row in another batch.");
        let end = RowEnd::from(RowOutcome::unstarted(failure));
        self.run.end.error = end.error;
        let outcome = &mut self.run.end.outcome;
        (outcome.state, outcome.continues) = (RowState::Failed, false);
    }

    fn end_turn(&mut self, turn: u64, refusal: Option<String>) -> TurnEnd {
        self.expects_turn = false;
        TurnEnd {
            key: self.id.key.clone(),
            turn,
            outcome: self.run.end.outcome.clone(),
            digest: self.run.flags.digest.clone(),
            refusal,
        }
    }

    fn to_details(&self) -> RowDetails {
        RowDetails {
            cells: self.run.flags.cells.clone(),
            outputs: self.run.flags.outputs.clone(),
            end: self.run.end.clone(),
            is_abridged: self.run.is_abridged,
            journal_len: self.run.journal.len(),
        }
    }

    fn is_finished(&self) -> bool {
        let RowEnd { outcome, error, .. } = &self.run.end;
        outcome.state == RowState::Done
            && !(error.is_some() || outcome.has_open_job)
            && !(self.expects_turn || self.next_turn.is_some())
    }

    /// The entries of the memo that have to change. The step stays unless there is a new one.
    fn show(
        &mut self,
        state: &str,
        step: Option<String>,
    ) -> Vec<(&'static str, Option<MemoValue>)> {
        let step = step.or_else(|| self.shown[1].clone());
        let now = [Some(state.to_owned()), step, self.run.end.job_id.clone()];
        let before = std::mem::replace(&mut self.shown, now.clone());
        let entries = ["state", "step", "jobId"].into_iter().zip(now).zip(before);
        let changed = entries.filter(|((_, now), before)| now != before);
        changed
            .map(|((name, now), _)| (name, now.map(MemoValue::new)))
            .collect()
    }
}
