//! One run's dealings with the limiters: asking for permits, and reporting what came of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::queue::Mailbox;
use super::throttle::{Lane, Outcome, Permit};
use super::{Limiters, SharedLimiter, lock};
use crate::nodes::Purpose;
use crate::protocol::http;
use crate::scheduler::{PermitAnswer, PermitChanges, PermitRequest};
use crate::{Cause, Clock, Fault, Reply, StepId};

/// Dropping it gives up the run's places in the queues.
pub(crate) struct Client<'a, C: Clock> {
    clock: &'a C,
    limiters: Limiters,
    servers: BTreeMap<Arc<str>, SharedLimiter>,
    mailbox: Arc<Mailbox>,
    /// By lane, the requests that the run has no room to send yet. Permits that were held unused
    /// would all be spent at once later.
    backlog: [VecDeque<PermitRequest>; 2],
    queued: BTreeMap<StepId, PermitRequest>,
    queued_in_lane: [usize; 2],
    granted: BTreeMap<StepId, (PermitRequest, Permit)>,
}

impl<'a, C: Clock> Client<'a, C> {
    pub(crate) fn new(clock: &'a C, limiters: Limiters) -> Self {
        Self {
            clock,
            limiters,
            servers: BTreeMap::new(),
            mailbox: Arc::default(),
            backlog: Default::default(),
            queued: BTreeMap::new(),
            queued_in_lane: [0; 2],
            granted: BTreeMap::new(),
        }
    }

    /// Passes on what the machine wants, which has `room` for so many more requests, and gives
    /// the answers that have come. `waker` is woken for a later answer or a new alarm.
    pub(crate) fn exchange(
        &mut self,
        changes: PermitChanges,
        room: usize,
        waker: &Waker,
    ) -> Vec<(StepId, PermitAnswer)> {
        if changes.withdraws_earlier {
            self.withdraw();
        }
        for request in changes.requests {
            self.backlog[Lane::of(request.purpose) as usize].push_back(request);
        }
        self.mailbox.waker.register(waker);
        self.enqueue_backlog(room);
        if self.queued.is_empty() {
            return Vec::new();
        }
        let now = self.clock.now();
        let alarm = lock(&self.mailbox.mail)
            .alarm
            .take_if(|alarm| *alarm <= now);
        for limiter in self.servers.values().filter(|_| alarm.is_some()) {
            lock(limiter).dispatch(now);
        }
        self.take_answers()
    }

    /// The clock's time at which to call [`exchange`](Self::exchange) again.
    pub(crate) fn alarm(&self) -> Option<Duration> {
        (!self.queued.is_empty()).then(|| lock(&self.mailbox.mail).alarm)?
    }

    fn enqueue_backlog(&mut self, room: usize) {
        for lane in Lane::ALL.map(|lane| lane as usize) {
            while self.queued_in_lane[lane] < room
                && let Some(request) = self.backlog[lane].pop_front()
            {
                let limiter = (self.servers.entry(request.server.clone()))
                    .or_insert_with(|| self.limiters.get(&request.server));
                lock(limiter).enqueue(self.clock.now(), &request, &self.mailbox);
                self.queued_in_lane[lane] += 1;
                self.queued.insert(request.step, request);
            }
        }
    }

    fn take_answers(&mut self) -> Vec<(StepId, PermitAnswer)> {
        let answers = std::mem::take(&mut lock(&self.mailbox.mail).answers);
        let take = |(step, permit): (StepId, Option<Permit>)| {
            let request = self.queued.remove(&step)?;
            self.queued_in_lane[Lane::of(request.purpose) as usize] -= 1;
            let Some(permit) = permit else {
                return Some((step, PermitAnswer::Deferred));
            };
            let is_exhausted = permit.is_exhausted;
            self.release(step);
            self.granted.insert(step, (request, permit));
            Some((step, PermitAnswer::Granted { is_exhausted }))
        };
        answers.into_iter().filter_map(take).collect()
    }

    /// What the limiter has to know of a request's end, if it had a permit.
    pub(crate) fn read(&self, step: StepId, outcome: &Result<Reply, Fault>) -> Option<Feedback> {
        self.granted
            .contains_key(&step)
            .then(|| Feedback(classify(outcome)))
    }

    /// `has_ended` if the step has nothing more to send.
    pub(crate) fn report(
        &mut self,
        step: StepId,
        Feedback(mut outcome): Feedback,
        has_ended: bool,
    ) {
        let Some((request, permit)) = self.granted.remove(&step) else {
            return;
        };
        if let Outcome::Accepted { ends_job } = &mut outcome {
            *ends_job = has_ended && request.purpose == Purpose::Poll;
        }
        if let Some(limiter) = self.servers.get(&request.server) {
            lock(limiter).settle(self.clock.now(), &permit, outcome);
        }
    }

    /// The step's request was cancelled, or never made.
    pub(crate) fn release(&mut self, step: StepId) {
        self.report(step, Feedback(Outcome::Unknown), false);
    }

    fn withdraw(&mut self) {
        self.backlog = Default::default();
        if self.queued.is_empty() {
            return;
        }
        for limiter in self.servers.values() {
            lock(limiter).withdraw(self.clock.now(), &self.mailbox);
        }
        for (step, _) in self.take_answers() {
            self.release(step);
        }
        self.queued.clear();
        self.queued_in_lane = [0; 2];
    }
}

impl<C: Clock> Drop for Client<'_, C> {
    fn drop(&mut self) {
        self.withdraw();
        while let Some(step) = self.granted.keys().next() {
            self.release(*step);
        }
    }
}

pub(crate) struct Feedback(Outcome);

fn classify(outcome: &Result<Reply, Fault>) -> Outcome {
    let accepted = Outcome::Accepted { ends_job: false };
    match outcome {
        // An MCP result has no `status`.
        Ok(Reply::Result(result)) => match result["status"].as_u64() {
            Some(429) => Outcome::Refused {
                retry_after: http::retry_after(result),
            },
            Some(500..) => Outcome::Unknown,
            _ => accepted,
        },
        Ok(_) => accepted,
        Err(fault) => match fault.cause {
            Cause::Http(429) => Outcome::Refused {
                retry_after: fault.retry_after,
            },
            Cause::Rpc(_) | Cause::Failed => accepted,
            _ => Outcome::Unknown,
        },
    }
}
