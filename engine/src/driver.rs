//! Runs a machine against a clock and a transport.

use std::collections::BTreeMap;
use std::fmt;
use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime};

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};

use crate::limiter::Client;
use crate::scheduler::journal_failure;
use crate::{
    AttemptId, Clock, Effect, Event, Failure, FailureKind, Fault, JournalSink, Limiters, Machine,
    Notice, Progress, Reply, Report, Request, Signal, Transport, Update,
};

type Observer<'a> = Box<dyn FnMut(Duration, &Notice) + Send + 'a>;

/// Runs a [`Machine`] to its end, on any executor.
///
/// It spawns nothing, so dropping the future of [`run`](Self::run) drops every request in flight.
pub struct Driver<'a, C, T> {
    clock: &'a C,
    transport: &'a T,
    journal: Option<&'a mut dyn JournalSink>,
    limiters: Option<Limiters>,
    observer: Observer<'a>,
    stop: BoxFuture<'a, Signal>,
    drain: BoxFuture<'a, Signal>,
}

impl<'a, C: Clock, T: Transport> Driver<'a, C, T> {
    /// A driver with no journal, observer or way to be stopped.
    pub fn new(clock: &'a C, transport: &'a T) -> Self {
        Self {
            clock,
            transport,
            journal: None,
            limiters: None,
            observer: Box::new(|_, _| ()),
            stop: Box::pin(pending()),
            drain: Box::pin(pending()),
        }
    }

    /// Stores the records of a [journaled](Machine::journaled) or resumed machine in `sink`.
    ///
    /// Without a sink such a machine fails before it sends anything.
    #[must_use]
    pub fn journal(self, sink: &'a mut dyn JournalSink) -> Self {
        Self {
            journal: Some(sink),
            ..self
        }
    }

    /// Shares the servers' rate limits with the other runs that have `limiters`.
    ///
    /// Without this, a [`paced`](crate::StopPolicy::paced) machine learns them by itself.
    #[must_use]
    pub fn limiters(self, limiters: &Limiters) -> Self {
        Self {
            limiters: Some(limiters.clone()),
            ..self
        }
    }

    /// Calls `observer` with each notice and the run's time.
    #[must_use]
    pub fn observe(self, observer: impl FnMut(Duration, &Notice) + Send + 'a) -> Self {
        Self {
            observer: Box::new(observer),
            ..self
        }
    }

    /// Ends the run, with a report and a resumable journal, as soon as `signal` is ready.
    #[must_use]
    pub fn stop_on(self, signal: impl Future<Output = Signal> + Send + 'a) -> Self {
        Self {
            stop: Box::pin(signal),
            ..self
        }
    }

    /// Ends the run once `signal` is ready, as [`Event::Drain`] does: calls that are not safe to
    /// repeat get a few seconds for their replies, so that none is left in doubt.
    #[must_use]
    pub fn drain_on(self, signal: impl Future<Output = Signal> + Send + 'a) -> Self {
        Self {
            drain: Box::pin(signal.fuse()),
            ..self
        }
    }

    /// Runs `machine` until it finishes.
    pub async fn run(self, machine: Machine) -> Report {
        if machine.plan().uses_http() && !self.transport.supports_http() {
            return Report::refused(http_unsupported());
        }
        self.drive(machine).await
    }

    async fn drive(self, machine: Machine) -> Report {
        let Self {
            clock,
            transport,
            mut journal,
            limiters,
            observer,
            mut stop,
            mut drain,
        } = self;
        let start = clock.now();
        let now = || clock.now().saturating_sub(start);
        let permits = Client::new(clock, limiters.unwrap_or_default());
        let mut run = Run::new(machine, observer, permits);
        let mut in_flight = FuturesUnordered::new();
        let mut sleep = pin!(None);
        let mut sleeping_until = None;
        poll_fn(|cx| {
            loop {
                run.store(&mut journal, now);
                if let Some(report) = run.report.take() {
                    return Poll::Ready(*report);
                }
                for (attempt, request) in std::mem::take(&mut run.unsent) {
                    let sending = run.send(transport, attempt, request);
                    in_flight.push(sending.map(move |outcome| (attempt, outcome)));
                }
                run.busy = false;
                run.note_system_time(now(), clock.system_time());
                while let Poll::Ready(Some((attempt, outcome))) = in_flight.poll_next_unpin(cx) {
                    run.settle(now, attempt, outcome.ok());
                }
                run.inbox.waker.register(cx.waker());
                run.take_updates(now);
                let drained = drain.poll_unpin(cx).map(Event::Drain);
                if let Poll::Ready(event) = match drained {
                    Poll::Pending => stop.poll_unpin(cx).map(Event::Stop),
                    ready => ready,
                } {
                    run.end(now(), event);
                    continue;
                }
                let deadline = run.machine.deadline();
                if deadline.is_some_and(|deadline| deadline <= now()) {
                    run.handle(now(), Event::Tick);
                }
                run.take_permits(now, cx.waker());
                if run.busy {
                    continue;
                }
                let deadline = deadline.map(|deadline| start.saturating_add(deadline));
                let deadline = deadline.into_iter().chain(run.permits.alarm()).min();
                if sleeping_until != deadline {
                    sleeping_until = deadline;
                    sleep.set(deadline.map(|deadline| clock.sleep_until(deadline)));
                }
                if sleep
                    .as_mut()
                    .as_pin_mut()
                    .is_none_or(|sleep| sleep.poll(cx).is_pending())
                {
                    return Poll::Pending;
                }
                sleep.set(None);
                sleeping_until = None;
            }
        })
        .await
    }
}

fn http_unsupported() -> Failure {
    let message = "the command makes HTTP calls, and this transport does not support them";
    Failure::new(FailureKind::Invalid, message)
        .advise("Handle `Request::Http`, and return true from `Transport::supports_http`.")
}

impl<C, T> fmt::Debug for Driver<'_, C, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Driver").finish_non_exhaustive()
    }
}

/// Updates that transports have reported, from whichever thread.
#[derive(Default)]
struct Inbox {
    updates: Mutex<Vec<(AttemptId, Update)>>,
    waker: AtomicWaker,
}

/// The machine, and its effects between being emitted and being carried out.
///
/// Requests wait in `unsent` until a round's records are stored, so one sync covers them all.
struct Run<'a, C: Clock> {
    machine: Machine,
    permits: Client<'a, C>,
    observer: Observer<'a>,
    inbox: Arc<Inbox>,
    listener: Arc<dyn Fn(AttemptId, Update) + Send + Sync>,
    cancellers: BTreeMap<AttemptId, AbortHandle>,
    unsent: Vec<(AttemptId, Request)>,
    lines: Vec<u8>,
    sync: bool,
    report: Option<Box<Report>>,
    /// The machine has handled an event in this round.
    busy: bool,
    /// The date and time at which the host's clock began, as the machine last heard.
    epoch: Option<SystemTime>,
}

impl<'a, C: Clock> Run<'a, C> {
    fn new(machine: Machine, observer: Observer<'a>, permits: Client<'a, C>) -> Self {
        let inbox = Arc::<Inbox>::default();
        let shared = inbox.clone();
        let listener = Arc::new(move |attempt, update| {
            shared
                .updates
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push((attempt, update));
            shared.waker.wake();
        });
        let mut run = Self {
            machine,
            permits,
            observer,
            inbox,
            listener,
            cancellers: BTreeMap::new(),
            unsent: Vec::new(),
            lines: Vec::new(),
            sync: false,
            report: None,
            busy: false,
            epoch: None,
        };
        run.take_effects();
        run
    }

    fn handle(&mut self, now: Duration, event: Event) {
        self.busy = true;
        self.machine.handle(now, event);
        self.take_effects();
    }

    fn send<'t, T: Transport>(
        &mut self,
        transport: &'t T,
        attempt: AttemptId,
        request: Request,
    ) -> Abortable<impl Future<Output = Result<Reply, Fault>> + use<'t, T, C>> {
        let listener = self.listener.clone();
        let (sending, handle) = abortable(transport.send(request, Progress { attempt, listener }));
        self.cancellers.insert(attempt, handle);
        sending
    }

    /// `outcome` is `None` for a request that was cancelled.
    fn settle(
        &mut self,
        now: impl Fn() -> Duration,
        attempt: AttemptId,
        outcome: Option<Result<Reply, Fault>>,
    ) {
        self.cancellers.remove(&attempt);
        self.take_updates(&now);
        if let Some(outcome) = outcome {
            let is_awaited = self.machine.scheduler.is_in_flight(attempt);
            let feedback = is_awaited.then(|| self.permits.read(attempt.step, &outcome));
            self.handle(now(), Event::Settled(attempt, outcome));
            if let Some(feedback) = feedback.flatten() {
                let has_ended = !self.machine.scheduler.is_active(attempt.step);
                self.permits.report(attempt.step, feedback, has_ended);
            }
        }
    }

    /// Asks the limiters for what the machine waits for, and hands it their answers.
    fn take_permits(&mut self, now: impl Fn() -> Duration, waker: &Waker) {
        let changes = std::mem::take(&mut self.machine.permit_changes);
        let room = self.machine.scheduler.room();
        for (step, answer) in self.permits.exchange(changes, room, waker) {
            self.busy = true;
            self.machine.answer_permit(now(), step, answer);
            self.take_effects();
            if !self.machine.scheduler.uses_permit(step) {
                self.permits.release(step);
            }
        }
    }

    /// Tells the machine the time at first, and again after a jump such as a laptop's sleep.
    fn note_system_time(&mut self, now: Duration, time: Option<SystemTime>) {
        let Some((time, epoch)) = time.and_then(|time| Some((time, time.checked_sub(now)?))) else {
            return;
        };
        let drift = |known| {
            epoch
                .duration_since(known)
                .unwrap_or_else(|back| back.duration())
        };
        if self
            .epoch
            .is_none_or(|known| drift(known) > Duration::from_secs(1))
        {
            self.epoch = Some(epoch);
            self.handle(now, Event::SystemTime(time));
        }
    }

    fn take_effects(&mut self) {
        while let Some(effect) = self.machine.effects.pop_front() {
            match effect {
                Effect::Send(attempt, request) => self.unsent.push((attempt, request)),
                Effect::Cancel(attempt) => {
                    self.permits.release(attempt.step);
                    match self.cancellers.remove(&attempt) {
                        Some(canceller) => canceller.abort(),
                        None => self.unsent.retain(|(unsent, _)| *unsent != attempt),
                    }
                }
                Effect::Record { mut line, sync } => {
                    // A line can be as large as a reply, so the shorter side is the one copied.
                    if self.lines.len() < line.len() {
                        line.splice(..0, std::mem::take(&mut self.lines));
                        self.lines = line;
                    } else {
                        self.lines.extend(line);
                    }
                    self.sync |= sync;
                }
                Effect::Notice(notice) => (self.observer)(self.machine.elapsed(), &notice),
                Effect::Finished(report) => self.report = Some(report),
            }
        }
    }

    fn take_updates(&mut self, now: impl Fn() -> Duration) {
        let updates = std::mem::take(
            &mut *self
                .inbox
                .updates
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        );
        for (attempt, update) in updates {
            self.handle(now(), Event::Progress(attempt, update));
        }
    }

    /// Ends the run, and leaves no doubt about the requests that never reached the transport.
    fn end(&mut self, now: Duration, event: Event) {
        for (attempt, _) in std::mem::take(&mut self.unsent) {
            self.handle(now, Event::Progress(attempt, Update::Connecting));
        }
        self.handle(now, event);
    }

    fn store(&mut self, journal: &mut Option<&mut dyn JournalSink>, now: impl Fn() -> Duration) {
        let stored = match journal {
            _ if self.lines.is_empty() => Ok(()),
            Some(sink) => sink.append(&self.lines, self.sync),
            None => Err(io::Error::other("none was given to `Driver::journal`")),
        };
        match (stored, &mut self.report) {
            (Ok(()), _) => {}
            (Err(error), Some(report)) => report
                .other_failures
                .push(journal_failure(&error.to_string())),
            (Err(error), None) => self.end(now(), Event::JournalFailed(error.to_string())),
        }
        self.lines = Vec::new();
        self.sync = false;
    }
}
