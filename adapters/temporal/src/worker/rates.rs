//! A worker's share of one server's rate, which it leases while it has rows for that server.

use std::time::Duration;

use stepgraph_live::{Runner, internal};
use stepgraph_schema::Rate;
use temporalio_client::{WorkflowIdConflictPolicy, WorkflowUpdateWithStartOptions};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::messages::{Demand, Share};
use crate::workflows::RateWorkflow;
use crate::{Cluster, ids};

/// The lease is renewed quickly while the shares are moving, and more slowly once they rest.
const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(3);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Default)]
struct State {
    /// The limit that each open row has for the server.
    limits: Vec<Rate>,
    has_share: bool,
    /// The least time between two requests, and when the latest one leaves.
    gap: Duration,
    last_slot: Option<Instant>,
}

#[derive(Default)]
pub(super) struct RateShare(watch::Sender<State>);

/// One row's claim on the share, until it is dropped.
pub(super) struct Claim<'a>(&'a RateShare, Rate);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| {
            if let Some(place) = state.limits.iter().position(|limit| *limit == self.1) {
                state.limits.swap_remove(place);
            }
        });
    }
}

impl RateShare {
    /// Waits until the worker may call the server, which all workers together may do at `limit`.
    pub(super) async fn claim(&self, limit: Rate) -> Claim<'_> {
        self.0.send_modify(|state| state.limits.push(limit));
        let claim = Claim(self, limit);
        let _ = self.0.subscribe().wait_for(|state| state.has_share).await;
        claim
    }

    /// The limiter has spaced the requests, but waiting for Temporal can bunch them up again.
    pub(super) async fn keep_distance(&self) {
        let mut slot = None;
        self.0.send_if_modified(|state| {
            let now = Instant::now();
            slot = (state.last_slot.map(|last| last + state.gap)).filter(|next| *next > now);
            state.last_slot = slot.or(Some(now));
            false
        });
        if let Some(slot) = slot {
            sleep_until(slot).await;
        }
    }

    pub(super) async fn renew_forever(&self, cluster: &Cluster, runner: &Runner, server: &str) {
        let worker = format!("{:016x}", fastrand::u64(..));
        let renew = |rows| {
            renew(
                cluster,
                server,
                Demand {
                    worker: worker.clone(),
                    rows,
                },
            )
        };
        let set_rate = |per_second: f64| {
            let per_hour = ((per_second * 3600.0) as u32).max(1);
            internal::set_rate_limit(runner, server, format!("{per_hour}/h").parse().ok());
            // A little less than the limiter's own gap, so that a queue here drains.
            let gap = Duration::from_secs_f64(0.95 * 3600.0 / f64::from(per_hour));
            self.0
                .send_modify(|state| state.gap = gap.min(MAX_INTERVAL));
        };
        loop {
            let _ = (self
                .0
                .subscribe()
                .wait_for(|state| !state.limits.is_empty()))
            .await;
            let (mut interval, mut part) = (MIN_INTERVAL, 0);
            while let Some((rows, limit)) = self.demand() {
                if let Some(share) = renew(rows).await {
                    set_rate(limit * f64::from(share.part) / f64::from(Share::WHOLE));
                    if part == 0 && share.part > 0 {
                        // The worker that had this share may have sent a request just now.
                        let gap = Duration::from_secs_f64(f64::from(share.is_shared) / limit);
                        sleep(gap.min(MAX_INTERVAL)).await;
                        self.0.send_modify(|state| state.has_share = true);
                    }
                    interval = match share.part > 0 && share.part.abs_diff(part) < part / 4 {
                        true => (interval * 2).min(MAX_INTERVAL),
                        false => MIN_INTERVAL,
                    };
                    part = share.part;
                }
                sleep(interval).await;
            }
            // A batch's own rate ends with its rows.
            if internal::rate_limit(runner, server).is_none() {
                set_rate(f64::INFINITY);
                internal::set_rate_limit(runner, server, None);
            }
            renew(0).await;
        }
    }

    /// The number of rows and their lowest limit. Without rows, the share is given up.
    fn demand(&self) -> Option<(usize, f64)> {
        let mut demand = None;
        self.0.send_modify(|state| {
            let limits = state.limits.iter().map(|limit| limit.per_second());
            demand = (limits.reduce(f64::min)).map(|limit| (state.limits.len(), limit));
            state.has_share &= demand.is_some();
        });
        demand
    }
}

/// After a failure the worker keeps its share, for as long as it keeps its rows.
async fn renew(cluster: &Cluster, server: &str, demand: Demand) -> Option<Share> {
    let (queue, id) = (cluster.queue.clone(), ids::rate(&cluster.queue, server));
    let policy = WorkflowIdConflictPolicy::UseExisting;
    let renewing = cluster.client.execute_update_with_start_workflow(
        RateWorkflow::run,
        Default::default(),
        RateWorkflow::renew,
        demand,
        WorkflowUpdateWithStartOptions::new(queue, id, policy).build(),
    );
    timeout(RENEWAL_TIMEOUT, renewing).await.ok()?.ok()
}
