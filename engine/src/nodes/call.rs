//! A call that is made once, and again only where that cannot do the work twice.
//!
//! After a lost reply it is repeated while its key is valid, then looked up, and else in doubt.

use serde_json::Value;
use stepgraph_schema::model::{self, Operation};

use super::exchange::{Delivery, Exchange, ExchangeOutcome, request_timeout};
use super::key::Submission;
use super::lookup::{Lookup, LookupOutcome};
use super::retry::{CALL_ATTEMPTS, RetryState};
use super::verdict::{
    Verdict, accept_large, accept_unparsed, job_failure, judge, reason, rejection,
};
use super::{Context, Next, NodeInput, NodeResult, Purpose, Reopen, advised};
use crate::calendar::{Calendar, Timestamp};
use crate::eval::excerpt;
use crate::protocol::{Adopted, call_failure, call_value};
use crate::time::Millis;
use crate::{Cause, Doubt, Failure, FailureKind, Fault, Request, StepId};

const CALL_TIMEOUT: Millis = Millis::seconds(3600);
/// About a minute with the default delays, since the first attempt may still be at work.
const KEYED_ATTEMPTS: u32 = 8;

pub(crate) struct Call {
    pub(super) exchange: Exchange,
    retries: RetryState,
    submission: Option<Box<Submission>>,
    recovery: Option<Box<Recovery>>,
}

/// What is being done about a lost reply.
#[derive(Default)]
struct Recovery {
    /// What went wrong, unless the run stopped first.
    fault: Option<Fault>,
    /// When the first lookup since the last attempt began.
    since: Option<Timestamp>,
    lookup: Option<Lookup>,
    /// The lost attempt was made before a resume, which has attempts of its own.
    is_resumed: bool,
    /// The user has said what the reply was.
    adopted: Option<Adopted>,
}

impl Call {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self {
            exchange: Exchange::new(purpose),
            retries: RetryState::default(),
            submission: None,
            recovery: None,
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: NodeInput,
    ) -> NodeResult {
        self.handle_with(cx, call, input, |cx| cx.request(cx.scope, call))
    }

    /// `build` makes the request of each attempt.
    pub(super) fn handle_with(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: NodeInput,
        build: impl Fn(&Context<'_>) -> Result<Request, Box<Failure>>,
    ) -> NodeResult {
        if let Some(job) = self.recovery.as_mut().and_then(|r| r.adopted.take()) {
            return Ok(self.take_job(call, job));
        }
        if let Some(lookup) = call.lookup.as_ref().filter(|_| self.is_looking_up()) {
            return self.look_up(cx, call, lookup, input);
        }
        let timeout = request_timeout(cx, CALL_TIMEOUT);
        match self.exchange.handle(cx, call, timeout, input) {
            ExchangeOutcome::Pending(next) => Ok(next),
            ExchangeOutcome::Idle { .. }
                if self.is_in_doubt() && !self.is_deduplicated(call, &cx.calendar, cx.now) =>
            {
                self.look_up_or_give_up(cx, call)
            }
            ExchangeOutcome::Idle { .. } => {
                match cx.await_call_permit(call, self.exchange.purpose, || build(cx))? {
                    Some(next) => Ok(next),
                    None => self.send(cx, call, build(cx)?, timeout),
                }
            }
            ExchangeOutcome::Result(result) => match accept_large(cx.scope, call, &result) {
                Some(value) => Ok(Next::Done(value)),
                None => self.answered(cx, call, call_value(call, &result, cx.scope.rules)),
            },
            ExchangeOutcome::LargeResult(large) => match accept_unparsed(cx.scope, call, &large) {
                Some(value) => Ok(Next::Done(value)),
                None => {
                    let value = call_value(call, &large.to_value(), cx.scope.rules);
                    self.answered(cx, call, value)
                }
            },
            ExchangeOutcome::Fault(fault) => self.faulted(cx, call, fault),
            ExchangeOutcome::TaskFailed(failure) => Err(failure),
        }
    }

    pub(super) fn reopen(&mut self, purpose: Purpose, reopen: Reopen) {
        self.retries = RetryState::default();
        if self.recovery.is_some() || self.is_in_doubt() {
            let recovery = self.recovery.get_or_insert_default();
            (recovery.lookup, recovery.is_resumed) = (None, true);
        }
        // A server keeps its answer to a key, so a call that it has failed needs a new one.
        let fault = self.recovery.as_ref().and_then(|r| r.fault.as_ref());
        let has_failed = matches!(
            self.exchange.delivery(),
            Delivery::Ran | Delivery::TaskEnded
        ) || fault.is_some_and(|fault| fault.cause == Cause::Http(500));
        if reopen.resend && has_failed {
            self.submission = None;
        }
        self.exchange.reopen(purpose, reopen);
    }

    /// Takes `job` for the reply when the step next runs.
    pub(super) fn adopt(&mut self, job: Adopted) {
        self.exchange.reset();
        self.recovery.get_or_insert_default().adopted = Some(job);
    }

    pub(super) fn is_looking_up(&self) -> bool {
        (self.recovery.as_ref()).is_some_and(|recovery| recovery.lookup.is_some())
    }

    /// Whether a doubt about it can be settled without the user.
    pub(super) fn can_settle(&self, call: &model::Call, calendar: &Calendar, now: Millis) -> bool {
        call.lookup.is_some() || self.is_deduplicated(call, calendar, now)
    }

    pub(super) fn doubt(&self, step: StepId, call: &model::Call, can_settle: bool) -> Doubt {
        let submission = self.submission.as_deref();
        Doubt {
            step,
            sent: submission.and_then(|submission| submission.sent.system_time()),
            key: submission.and_then(|submission| Some(submission.key(call)?.to_owned())),
            request: excerpt(submission.map_or(call.label(), |s| &s.summary), 300).into_owned(),
            resume_can_settle: can_settle,
        }
    }

    fn is_in_doubt(&self) -> bool {
        self.exchange.delivery() == Delivery::InDoubt
    }

    fn is_deduplicated(&self, call: &model::Call, calendar: &Calendar, now: Millis) -> bool {
        let submission = self.submission.as_ref();
        submission.is_some_and(|submission| submission.is_deduplicated(call, calendar, now))
    }

    fn send(
        &mut self,
        cx: &Context<'_>,
        call: &model::Call,
        mut request: Request,
        timeout: Millis,
    ) -> NodeResult {
        if self.exchange.is_submit() {
            let (earlier, is_in_doubt) = (self.submission.take(), self.is_in_doubt());
            let submission = Submission::prepare(earlier, is_in_doubt, cx, call, &mut request)?;
            self.submission = Some(submission);
        }
        self.recovery = None;
        Ok(self.exchange.send(cx.now, request, timeout))
    }

    fn answered(&mut self, cx: &mut Context<'_>, call: &model::Call, reply: Value) -> NodeResult {
        let what = match call.operation {
            Operation::Tool(_) => "the tool failed",
            Operation::Http(_) => "the call failed",
        };
        match judge(cx.scope, call, &reply) {
            Verdict::Accepted => Ok(Next::Done(reply.into())),
            Verdict::ToolError => Err(rejection(cx.scope, call, &reply, what)),
            Verdict::Refused => Err(job_failure(cx.scope, call, &reply, what)),
            Verdict::Again => {
                self.exchange.reset();
                self.submission = None;
                if self.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    let cause = reason(cx.scope, call, &reply);
                    Ok(self.retries.pause(cx, cause, Millis(0)))
                } else {
                    let failure = rejection(cx.scope, call, &reply, "`retryWhen` still holds");
                    Err(self.retries.give_up(failure))
                }
            }
        }
    }

    fn faulted(&mut self, cx: &mut Context<'_>, call: &model::Call, fault: Fault) -> NodeResult {
        // To a key, 409 says that the first attempt is still at work.
        let is_busy = call.idempotency_key.is_some() && fault.cause == Cause::Http(409);
        let is_in_doubt = self.is_in_doubt();
        let (may_repeat, attempts) = match is_in_doubt {
            true => {
                let is_from_proxy =
                    matches!(fault.cause, Cause::Protocol | Cause::Http(424 | 432..));
                let is_valid = self.is_deduplicated(call, &cx.calendar, cx.now);
                (
                    is_valid && (fault.is_transient() || is_busy || is_from_proxy),
                    KEYED_ATTEMPTS,
                )
            }
            false => (fault.is_transient() || is_busy, CALL_ATTEMPTS),
        };
        if is_in_doubt {
            self.recovery.get_or_insert_default().fault = Some(fault.clone());
        }
        if may_repeat && let Some(next) = cx.retry_if_forgiven(&fault) {
            return Ok(next);
        }
        if may_repeat && self.retries.allow_another(&cx.step.retry, attempts) {
            let at_least = fault.requested_delay();
            return Ok(self.retries.pause(cx, fault.message, at_least));
        }
        match (is_in_doubt, may_repeat) {
            (true, _) => self.look_up_or_give_up(cx, call),
            (false, true) => Err(self.retries.give_up(call_failure(call, &fault))),
            (false, false) => Err(call_failure(call, &fault)),
        }
    }

    /// Begins to look for the job of a call in doubt, or gives up if there is no way to.
    fn look_up_or_give_up(&mut self, cx: &mut Context<'_>, call: &model::Call) -> NodeResult {
        let cause = self.cause_of_doubt();
        let Some(lookup) = &call.lookup else {
            return Err(match &call.idempotency_key {
                None => doubt(&cause),
                Some(_) if self.is_deduplicated(call, &cx.calendar, cx.now) => advised(
                    FailureKind::Unknown,
                    format!("the call may or may not have run: {cause}"),
                    "A resume repeats it safely, since its key is still valid.",
                ),
                Some(_) => keyed_doubt(&format!("{cause}, and its key may have expired")),
            });
        };
        let recovery = self.recovery.get_or_insert_default();
        let waited = recovery
            .since
            .and_then(|since| cx.calendar.age(since, cx.now));
        if waited.is_none() {
            recovery.since = Some(cx.calendar.stamp(cx.now));
        }
        let rest = Millis::from(lookup.settle) - waited.unwrap_or_default();
        recovery.lookup = Some(Lookup::new(cx.now + rest));
        Ok(cx.retry_at(cx.now, format!("{cause}; looking for its job")))
    }

    fn look_up(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        model: &model::Lookup,
        input: NodeInput,
    ) -> NodeResult {
        let cause = self.cause_of_doubt();
        let key = self.submission.as_ref().and_then(|sent| sent.key(call));
        let recovery = self.recovery.get_or_insert_default();
        let mut lookup = recovery.lookup.take().unwrap_or(Lookup::new(cx.now));
        let is_resumed = recovery.is_resumed;
        let why = match lookup.handle(cx, model, key, input) {
            LookupOutcome::Pending(next) => {
                recovery.lookup = Some(lookup);
                return Ok(next);
            }
            LookupOutcome::Found(job) => return Ok(self.take_job(call, job)),
            LookupOutcome::NotFound if model.resend => {
                self.exchange.reset();
                let cause = format!("{cause}; the lookup shows that the call did not run");
                if is_resumed || self.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    return Ok(cx.retry_at(cx.now, cause));
                }
                let failure = Fault::new(Cause::NotSent, cause).to_failure();
                return Err(self.retries.give_up(failure));
            }
            LookupOutcome::NotFound => {
                format!(
                    "the lookup found no job within {}",
                    Millis::from(model.settle)
                )
            }
            LookupOutcome::Inconclusive(why) => why,
        };
        Err(keyed_doubt(&format!("{cause}; {why}")))
    }

    fn take_job(&mut self, call: &model::Call, job: Adopted) -> Next {
        self.exchange.mark_answered();
        self.recovery = None;
        Next::Done(job.into_value(call).into())
    }

    fn cause_of_doubt(&self) -> String {
        let fault = self.recovery.as_ref().and_then(|r| r.fault.as_ref());
        fault.map_or(RUN_STOPPED.into(), |fault| fault.message.clone())
    }
}

pub(crate) const RUN_STOPPED: &str = "the run stopped before its reply came";

/// The failure of a call that may or may not have run.
pub(crate) fn doubt(cause: &str) -> Box<Failure> {
    advised(
        FailureKind::Unknown,
        format!("the call may or may not have run, and was not sent again: {cause}"),
        "Find out from the server whether it ran. An `idempotencyKey` or a `lookup` on the step \
         settles this next time. Set `\"idempotent\": true` only if a second call does no harm.",
    )
}

/// The same for a call with a key or a lookup, which cannot say `idempotent`.
fn keyed_doubt(cause: &str) -> Box<Failure> {
    let mut failure = doubt(cause);
    failure.advice = Some("Find out from the server whether it ran.".into());
    failure
}
