//! The steps that wait for one server, in the order in which they came.
//!
//! That order starves neither submits nor polls. It also saves polls: under a tight limit a job's
//! first poll queues behind the submits that were waiting, and so comes when the job may be done.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::task::AtomicWaker;

use super::lock;
use super::throttle::{Lane, Outcome, Permit, Throttle};
use crate::StepId;
use crate::nodes::Purpose;
use crate::scheduler::{MAX_DETACHED_PAUSE, PermitRequest};

impl Lane {
    pub(super) const ALL: [Self; 2] = [Self::Submit, Self::Other];

    pub(super) fn of(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Submit => Self::Submit,
            Purpose::Poll | Purpose::Fetch => Self::Other,
        }
    }
}

/// Where a limiter leaves news for one run.
#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) mail: Mutex<Mail>,
    pub(super) waker: AtomicWaker,
}

#[derive(Default)]
pub(super) struct Mail {
    /// Without a permit, the step is left for a later resume.
    pub(super) answers: Vec<(StepId, Option<Permit>)>,
    /// When to call [`Limiter::dispatch`]. Only the run that is next in line is given a time, so
    /// the others sleep on.
    pub(super) alarm: Option<Duration>,
}

struct Waiter {
    number: u64,
    step: StepId,
    detaches: bool,
    mailbox: Arc<Mailbox>,
}

/// Who has used a limiter so far.
#[derive(Default)]
enum Users {
    #[default]
    Nobody,
    /// One run, outside any batch or for-each. Its own intervals and retries are pace enough.
    SingleJob(Weak<Mailbox>),
    Many,
}

#[derive(Default)]
pub(super) struct Limiter {
    throttle: Throttle,
    users: Users,
    queues: [VecDeque<Waiter>; 2],
    arrivals: u64,
}

impl Limiter {
    /// `rate` is in requests a second.
    pub(super) fn declare(&mut self, rate: f64) {
        self.users = Users::Many;
        self.throttle.pace.declare(rate);
        // Their alarms were set by the old rate.
        for head in self.queues.iter().filter_map(VecDeque::front) {
            head.mailbox.set_alarm(Duration::ZERO);
        }
    }

    pub(super) fn enqueue(
        &mut self,
        now: Duration,
        request: &PermitRequest,
        mailbox: &Arc<Mailbox>,
    ) {
        let lane = Lane::of(request.purpose);
        self.dispatch(now);
        let is_free =
            self.queues[lane as usize].is_empty() && self.throttle.ready_at(now, lane) <= now;
        if self.note_user(request, mailbox) || is_free {
            let permit = self.throttle.issue(now, lane, false);
            // The run is awake, and reads its mail next.
            return lock(&mailbox.mail)
                .answers
                .push((request.step, Some(permit)));
        }
        self.arrivals += 1;
        self.queues[lane as usize].push_back(Waiter {
            number: self.arrivals,
            step: request.step,
            detaches: request.detaches,
            mailbox: mailbox.clone(),
        });
        self.dispatch(now);
    }

    /// Tells whether the request is that of a single job.
    fn note_user(&mut self, request: &PermitRequest, mailbox: &Arc<Mailbox>) -> bool {
        match &self.users {
            _ if request.is_bulk => self.users = Users::Many,
            Users::Nobody => self.users = Users::SingleJob(Arc::downgrade(mailbox)),
            Users::SingleJob(user) if user.as_ptr() == Arc::as_ptr(mailbox) => {}
            _ => self.users = Users::Many,
        }
        matches!(self.users, Users::SingleJob(_))
    }

    pub(super) fn settle(&mut self, now: Duration, permit: &Permit, outcome: Outcome) {
        self.throttle.settle(now, permit, outcome);
        self.dispatch(now);
    }

    /// Takes a run's steps out of the queues.
    pub(super) fn withdraw(&mut self, now: Duration, mailbox: &Arc<Mailbox>) {
        for queue in &mut self.queues {
            queue.retain(|waiter| !Arc::ptr_eq(&waiter.mailbox, mailbox));
        }
        self.dispatch(now);
    }

    /// Hands out the permits that are due, and sets an alarm for the next.
    pub(super) fn dispatch(&mut self, now: Duration) {
        while let Some((ready_at, lane, next)) = self.next_in_line(now) {
            if ready_at > now {
                next.mailbox.set_alarm(ready_at);
                break;
            }
            if let Some(waiter) = self.queues[lane as usize].pop_front() {
                waiter.answer(Some(self.throttle.issue(now, lane, true)));
            }
        }
        for lane in Lane::ALL {
            let pause = self.throttle.paused_until(now, lane).saturating_sub(now);
            let gives_up =
                |waiter: &mut Waiter| waiter.detaches && pause > MAX_DETACHED_PAUSE.into();
            while let Some(waiter) = self.queues[lane as usize].pop_front_if(gives_up) {
                waiter.answer(None);
                // It may have been the one with the alarm.
                if let Some((ready_at, _, next)) = self.next_in_line(now) {
                    next.mailbox.set_alarm(ready_at);
                }
            }
        }
    }

    fn next_in_line(&self, now: Duration) -> Option<(Duration, Lane, &Waiter)> {
        let heads = Lane::ALL.into_iter().filter_map(|lane| {
            let head = self.queues[lane as usize].front()?;
            Some((self.throttle.ready_at(now, lane).max(now), lane, head))
        });
        heads.min_by_key(|(ready_at, _, head)| (*ready_at, head.number))
    }
}

impl Waiter {
    fn answer(self, permit: Option<Permit>) {
        lock(&self.mailbox.mail).answers.push((self.step, permit));
        self.mailbox.waker.wake();
    }
}

impl Mailbox {
    fn set_alarm(&self, time: Duration) {
        let mut mail = lock(&self.mail);
        if mail.alarm.is_none_or(|alarm| time < alarm) {
            mail.alarm = Some(time);
            drop(mail);
            self.waker.wake();
        }
    }
}
