//! Divides one server's rate among the workers, by how many rows each has open.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{SyncWorkflowContext, WorkflowContext, WorkflowContextView, WorkflowResult};

use super::HEARTBEAT_TIMEOUT;
use crate::messages::{Demand, Share};

/// A worker that has been silent for this long has stopped its rows.
const LEASE: Duration = HEARTBEAT_TIMEOUT;
const IDLE_CHECK: Duration = Duration::from_secs(60);
/// Temporal allows 2,000 updates in one history.
const MAX_RENEWALS: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lease {
    rows: usize,
    part: u32,
    renewed: SystemTime,
}

/// By worker. The parts never add up to more than the whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Leases(BTreeMap<String, Lease>);

impl Leases {
    fn expire(&mut self, now: SystemTime) {
        self.0.retain(|_, lease| now < lease.renewed + LEASE);
    }

    /// A worker gets more only once the others have been told that they have less.
    fn renew(&mut self, Demand { worker, rows }: Demand, now: SystemTime) -> Share {
        self.expire(now);
        self.0.remove(&worker);
        let all_rows = (self.0.values()).fold(rows, |sum, lease| sum.saturating_add(lease.rows));
        let fair = u128::from(Share::WHOLE) * rows as u128 / all_rows.max(1) as u128;
        let free = Share::WHOLE - self.0.values().map(|lease| lease.part).sum::<u32>();
        let share = Share {
            part: u32::try_from(fair).map_or(free, |fair| fair.min(free)),
            is_shared: !self.0.is_empty(),
        };
        let (part, renewed) = (share.part, now);
        self.0.insert(
            worker,
            Lease {
                rows,
                part,
                renewed,
            },
        );
        share
    }
}

#[workflow]
pub(crate) struct RateWorkflow {
    leases: Leases,
    renewals: usize,
}

#[workflow_methods]
impl RateWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, leases: Leases) -> Self {
        let renewals = 0;
        Self { leases, renewals }
    }

    #[run(name = "stepgraph.rate")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        loop {
            select! {
                _ = ctx.timer(IDLE_CHECK) => {}
                full = ctx.wait_condition(|rate| rate.renewals >= MAX_RENEWALS) => {
                    full?;
                    let leases = ctx.state(|rate| rate.leases.clone());
                    ctx.continue_as_new(leases, Default::default())?;
                }
            }
            let now = ctx.workflow_time().unwrap_or(SystemTime::UNIX_EPOCH);
            ctx.state_mut(|rate| rate.leases.expire(now));
            if ctx.state(|rate| rate.leases.0.is_empty()) {
                return Ok(());
            }
        }
    }

    #[update]
    pub(crate) fn renew(&mut self, ctx: &mut SyncWorkflowContext<Self>, demand: Demand) -> Share {
        self.renewals += 1;
        let now = ctx.workflow_time().unwrap_or(SystemTime::UNIX_EPOCH);
        self.leases.renew(demand, now)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn renew(leases: &mut Leases, worker: u8, rows: usize, second: u64) -> u32 {
        let (worker, now) = (worker.to_string(), Duration::from_secs(second));
        (leases.renew(Demand { worker, rows }, SystemTime::UNIX_EPOCH + now)).part
    }

    #[test]
    fn a_newcomer_gets_its_part_after_the_holder_has_yielded_it() {
        let leases = &mut Leases::default();
        assert_eq!(renew(leases, 1, 3, 0), 1_000_000);
        assert_eq!(renew(leases, 2, 1, 0), 0);
        assert_eq!(renew(leases, 1, 3, 1), 750_000);
        assert_eq!(renew(leases, 2, 1, 1), 250_000);
        assert_eq!(renew(leases, 2, 1, 15), 250_000);
        assert_eq!(renew(leases, 2, 1, 16), 1_000_000, "the other has died");
    }

    proptest! {
        #[test]
        fn the_parts_that_workers_hold_never_pass_the_whole(
            renewals in prop::collection::vec((0..4u8, 0..50usize), 0..60),
        ) {
            let (mut leases, mut held) = (Leases::default(), [0; 4]);
            for (worker, rows) in renewals {
                held[usize::from(worker)] = renew(&mut leases, worker, rows, 0);
                prop_assert!(held.iter().sum::<u32>() <= Share::WHOLE);
            }
        }
    }
}
