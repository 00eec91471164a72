//! The activities: checking a batch, and one attempt to run a row.

use std::future::pending;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use stepgraph_engine::{Failure, FailureKind, Machine, RowOutcome, Signal};
use stepgraph_live::internal::{self, Action, RowRun, StoredJournal, Unresumable};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::task::JoinSet;

use super::commands::{Commands, Offered};
use super::credentials::Credentials;
use super::heartbeat::Heartbeat;
use super::journal::{Journal, read_journal};
use super::known_batches::KnownBatches;
use super::open_row::OpenRow;
use super::rates::Claim;
use super::{Observer, WorkerNotice};
use crate::Cluster;
use crate::messages::{Attempt, AttemptEnd, Check, Checked};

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
        let lines = read_journal(&self.cluster, &attempt.row, attempt.journal_len).await?;
        let (offered, machine) = match self.prepare(attempt, lines) {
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
        let hide = |text: &mut String| Credentials::of(runner, &attempt.row).hide(text);
        let journal = Journal::new(&self.cluster, attempt, &hide);
        let row = OpenRow::new(offered, attempt, heartbeat, &self.observer, &journal);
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
            () = journal.keep_storing() => {}
        }
        row.into_end().ok_or_else(interrupted)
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
            Credentials::of(runner, &attempt.row).reveal(&mut lines);
        }
        let not_resumed = |why| ended(attempt.earlier.clone().not_resumed(why));
        let journal = StoredJournal::read(lines.as_bytes()).map_err(not_resumed)?;
        let offered = (self.commands.find_for(&journal, &attempt.settings)).map_err(refused)?;
        let machine = self.commands.resume(offered, attempt, journal);
        let machine = machine.map_err(|why| not_resumed(Unresumable::Refused(why)))?;
        Ok((offered, machine))
    }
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
