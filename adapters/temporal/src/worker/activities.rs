//! The activities: checking a batch, and one attempt to run a row.

use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::join_all;
use stepgraph_engine::{
    Failure, FailureKind, Machine, Notice, Request, RowOutcome, RowState, Signal, Update,
};
use stepgraph_live::internal::{self, Action, RowEnd, RowHost, RowRun, StoredJournal, Unresumable};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::task::JoinSet;

use super::commands::{Commands, Offered};
use super::credentials::Credentials;
use super::heartbeat::Heartbeat;
use super::journal::{Journal, read_journal};
use super::known_batches::KnownBatches;
use super::rates::Claim;
use super::{Observer, WorkerNotice};
use crate::messages::{Attempt, AttemptEnd, Check, Checked, MAX_PAYLOAD_BYTES};
use crate::{Cluster, ids};

const MAX_ERROR_BYTES: usize = 16 << 10;
const TOO_LARGE: &str = "is larger than Temporal's history can hold";
const SHRINK_IT: &str = "Let the envelope `download` or `save` large results and give it a small \
    `result`, and then add --reload and --retry-failed";

pub(crate) struct Activities {
    pub(super) commands: Arc<Commands>,
    pub(super) known_batches: KnownBatches,
    pub(super) cluster: Cluster,
    pub(super) observer: Observer,
}

#[activities]
impl Activities {
    #[activity(name = "stepgraph.check")]
    pub(crate) async fn check(
        self: Arc<Self>,
        _ctx: ActivityContext,
        check: Check,
    ) -> Result<Checked, ActivityError> {
        let checked = self.commands.find(&check.command).and_then(|offered| {
            let Some((key, flags)) = &check.row else {
                return Ok(());
            };
            let checked = self.commands.check(offered, key, flags).map(drop);
            checked.map_err(|failure| format!("cannot run the row `{key}`: {failure}"))
        });
        Ok(Checked {
            refusal: checked.err().map(|reason| self.refusal(&reason)),
            knows_batch: self.known_batches.contains(&check.batch),
        })
    }

    /// An error leaves the row to the next attempt, which goes by the journal.
    #[activity(name = "stepgraph.attempt")]
    pub(crate) async fn attempt(
        self: Arc<Self>,
        ctx: ActivityContext,
        attempt: Attempt,
    ) -> Result<AttemptEnd, ActivityError> {
        let heartbeat = Arc::new(Heartbeat::new(ctx));
        // In a task of its own, so that work on a large reply does not hold it up.
        let mut beating = JoinSet::new();
        let shared = Arc::clone(&heartbeat);
        beating.spawn(async move { shared.keep_beating().await });
        let ended = self.run(&attempt, &heartbeat).await?;
        let (end, error) = match &ended {
            AttemptEnd::Ran { end, .. } => (end, end.error.as_deref()),
            AttemptEnd::Refused(reason) => (&attempt.earlier, Some(&**reason)),
        };
        let (batch, key) = (&*attempt.row.batch, &*attempt.row.key);
        (self.observer)(&WorkerNotice::Ended {
            batch,
            key,
            state: end.outcome.state,
            job_id: end.job_id.as_deref(),
            error,
        });
        Ok(ended)
    }
}

impl Activities {
    fn refusal(&self, reason: &str) -> String {
        let name = self.cluster.client.connection().identity();
        format!("the worker {name} {reason}")
    }

    async fn run(&self, attempt: &Attempt, heartbeat: &Heartbeat) -> Result<AttemptEnd, Failure> {
        let journal = read_journal(&self.cluster, &attempt.row, attempt.journal_len).await?;
        let (offered, machine) = match self.prepare(attempt, journal) {
            Ok(prepared) => prepared,
            Err(ended) => return Ok(*ended),
        };
        self.known_batches.insert(&attempt.row.batch);
        let interrupted = || {
            let kind = FailureKind::Interrupted(Signal::Terminate);
            Failure::new(kind, "the worker has stopped working on the row")
        };
        let _claims = tokio::select! {
            claims = claim_rates(offered, attempt) => claims,
            () = heartbeat.stopped() => return Err(interrupted()),
        };
        let runner = &offered.servers.runner;
        let hide = |text: &mut String| credentials(offered, attempt).hide(text);
        let row = OpenRow {
            offered,
            attempt,
            heartbeat,
            observer: &self.observer,
            journal: Journal::new(&self.cluster, attempt, &hide),
            step: AtomicUsize::new(usize::MAX),
            is_out_of_room: AtomicBool::new(false),
            ended: OnceLock::new(),
        };
        let run = RowRun {
            runner,
            machine,
            action: &attempt.action,
            earlier: Some(attempt.earlier.clone()),
        };
        let drain = heartbeat.stopped().map(|()| Signal::Terminate);
        // A row that is lost still hands in its last records, however long Temporal is away.
        tokio::select! {
            _ = Box::pin(run.execute(&row, drain, pending())) => {}
            () = row.journal.keep_storing() => {}
        }
        row.ended.into_inner().ok_or_else(interrupted)
    }

    fn prepare(
        &self,
        attempt: &Attempt,
        mut lines: String,
    ) -> Result<(&Offered, Machine), Box<AttemptEnd>> {
        let refused = |reason: String| Box::new(AttemptEnd::Refused(self.refusal(&reason)));
        let ended = |end| {
            Box::new(AttemptEnd::Ran {
                end,
                is_abridged: false,
            })
        };
        if attempt.action == Action::Start {
            let offered = self
                .commands
                .find(&attempt.settings.command)
                .map_err(refused)?;
            let machine = self.commands.start(offered, attempt);
            let machine = machine.map_err(|why| ended(RowOutcome::unstarted(why).into()))?;
            return Ok((offered, machine));
        }
        // The journal has yet to say which command it is of.
        for runner in self.commands.runners() {
            Credentials::of(runner, &salt(attempt)).reveal(&mut lines);
        }
        let not_resumed = |why| ended(attempt.earlier.clone().not_resumed(why));
        let journal = StoredJournal::read(lines.as_bytes()).map_err(not_resumed)?;
        let offered = (self.commands.find_for(&journal, &attempt.settings)).map_err(refused)?;
        let machine = self.commands.resume(offered, attempt, journal);
        let machine = machine.map_err(|why| not_resumed(Unresumable::Refused(why)))?;
        Ok((offered, machine))
    }
}

fn salt(attempt: &Attempt) -> String {
    ids::row(&attempt.row.batch, &attempt.row.key)
}

fn credentials(offered: &Offered, attempt: &Attempt) -> Credentials {
    Credentials::of(&offered.servers.runner, &salt(attempt))
}

/// Waits for a share of each limit that is declared. Any other is learnt by each worker.
async fn claim_rates<'a>(offered: &'a Offered, attempt: &Attempt) -> Vec<Claim<'a>> {
    let given = |server: &str| {
        let rate = attempt.settings.rate.as_ref();
        rate.filter(|(name, _)| name == server)?.1.parse().ok()
    };
    let claims = offered.plan.servers().into_iter().filter_map(|server| {
        let limit = given(server).or_else(|| internal::rate_limit(&offered.servers.runner, server));
        Some(offered.servers.rates.get(server)?.claim(limit?))
    });
    join_all(claims.collect::<Vec<_>>()).await
}

/// A row while this worker runs it.
struct OpenRow<'a> {
    offered: &'a Offered,
    attempt: &'a Attempt,
    heartbeat: &'a Heartbeat,
    observer: &'a Observer,
    journal: Journal<'a>,
    /// The index of the step that the web page was last told of.
    step: AtomicUsize,
    /// A submit was held back, since the history had no room for its record.
    is_out_of_room: AtomicBool,
    ended: OnceLock<AttemptEnd>,
}

impl RowHost for OpenRow<'_> {
    fn append(&self, lines: &[u8], sync: bool) -> io::Result<()> {
        let lines = str::from_utf8(lines).map_err(io::Error::other)?;
        self.journal.append(lines, sync);
        Ok(())
    }

    async fn allows(&self, request: &Request) -> bool {
        tokio::select! {
            biased;
            () = self.heartbeat.stopped() => false,
            is_allowed = self.clear(request) => is_allowed,
        }
    }

    fn is_taken(&self, output: &str) -> bool {
        self.attempt
            .taken_outputs
            .iter()
            .any(|taken| taken == output)
    }

    fn job_started(&self, id: &str) {
        let mut id = id.to_owned();
        self.tidy(&mut id);
        self.journal.announce(None, Some(id));
    }

    fn notice(&self, notice: &Notice) {
        let Offered { plan, servers, .. } = self.offered;
        match notice {
            Notice::Sent { attempt, .. } => {
                let step = attempt.step();
                if self.step.swap(step.index(), Ordering::Relaxed) != step.index() {
                    self.journal.announce(Some(plan.describe(step)), None);
                }
            }
            // With it, another worker can go on with the partial file.
            Notice::Progress {
                update: Update::Validator(Some(_)),
                ..
            } => {
                self.journal.announce(None, None);
            }
            _ => {}
        }
        let (key, runner) = (&*self.attempt.row.key, &servers.runner);
        (self.observer)(&WorkerNotice::Step {
            key,
            runner,
            plan,
            notice,
        });
    }

    async fn end(&self, end: RowEnd) -> bool {
        self.journal.append("", true);
        let is_stored = self.journal.synced().await;
        let _ = self.ended.set(self.conclude(end, is_stored));
        is_stored && self.heartbeat.confirm().await
    }
}

impl OpenRow<'_> {
    /// What is safe to repeat goes on without room in the history, so that the job is collected.
    async fn clear(&self, request: &Request) -> bool {
        let (server, is_repeatable) = match request {
            Request::Call(call) => (Some(&call.server), call.repeatable),
            Request::Http(call) => (call.server.as_ref(), call.repeatable),
            _ => (None, true),
        };
        if !self.journal.synced().await && !is_repeatable && self.attempt.action != Action::Cancel {
            self.is_out_of_room.store(true, Ordering::Relaxed);
            self.heartbeat.stop();
            return false;
        }
        if !is_repeatable && !self.heartbeat.confirm().await {
            return false;
        }
        if let Some(share) = server.and_then(|name| self.offered.servers.rates.get(&**name)) {
            share.keep_distance().await;
        }
        true
    }

    /// Makes a server's text fit for the history.
    fn tidy(&self, text: &mut String) {
        credentials(self.offered, self.attempt).hide(text);
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    }

    fn conclude(&self, mut end: RowEnd, is_stored: bool) -> AttemptEnd {
        if let Some(result) = &mut end.result {
            credentials(self.offered, self.attempt).mask_json(result);
        }
        let size = serde_json::to_vec(&(&end.files, &end.result)).map_or(0, |json| json.len());
        let is_abridged = size > MAX_PAYLOAD_BYTES;
        if is_abridged {
            end.result = None;
            (end.files.iter_mut()).for_each(|files| files.truncate(100));
        }
        if self.is_out_of_room.load(Ordering::Relaxed) {
            let message =
                format!("its journal {TOO_LARGE}, so its next submit was not sent. {SHRINK_IT}");
            end.outcome.failure = Some(Failure::new(FailureKind::Failed, &message));
            (end.outcome.state, end.outcome.continues) = (RowState::Failed, false);
            // The stored part of the journal may leave a job open that has been collected since.
            (end.outcome.has_started, end.outcome.has_open_job) = (true, true);
            end.error = Some(message);
        } else if is_abridged && !is_stored {
            let message = format!("its result {TOO_LARGE}, and was not kept. {SHRINK_IT}");
            end.error.get_or_insert(message);
        }
        let failure = end
            .outcome
            .failure
            .as_mut()
            .map(|failure| &mut failure.message);
        let texts = (end.error.iter_mut().chain(&mut end.job_id)).chain(failure);
        texts.for_each(|text| self.tidy(text));
        let is_abridged = is_abridged && is_stored;
        AttemptEnd::Ran { end, is_abridged }
    }
}
