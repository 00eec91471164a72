//! The invariants, checked against what the simulated servers saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stepgraph_engine::{AttemptId, Cause, Fault, Reply, Report, Request, StepId};

use super::rules::{Place, Rule, Rules, place};
use super::{Invariant, Violation};

/// What one step has asked and been told.
#[derive(Debug)]
struct Account {
    step: StepId,
    /// Its calls that are not safe to repeat and ran, by page.
    runs: BTreeMap<Option<String>, Run>,
    /// Its newest request got a result or a file.
    finished: bool,
    /// When it first polled in this process.
    polling_since: Option<Duration>,
}

#[derive(Debug)]
struct Run {
    attempt: AttemptId,
    /// The client was told how it went.
    answered: bool,
    /// The answer was a result, which `retryWhen` may take for a refusal.
    replied: bool,
    /// The answer was a task, and no look has seen its end.
    task_lives: bool,
}

#[derive(Debug)]
pub(super) struct Ledger<'a> {
    rules: &'a Rules,
    accounts: BTreeMap<Place, Account>,
    /// Steps that a later one has relied on to be over.
    closed: BTreeSet<Place>,
    /// A link has expired, so a finished step that is safe to repeat may be asked again.
    link_expired: bool,
    /// `--resend` has been given.
    resending: bool,
    pub(super) violation: Option<Violation>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(rules: &'a Rules) -> Self {
        Self {
            rules,
            accounts: BTreeMap::new(),
            closed: BTreeSet::new(),
            link_expired: false,
            resending: false,
            violation: None,
        }
    }

    /// The steps that have sent something.
    pub(super) fn steps(&self) -> Vec<StepId> {
        self.accounts.values().map(|account| account.step).collect()
    }

    fn broken(&mut self, invariant: Invariant, detail: String) {
        self.violation
            .get_or_insert(Violation { invariant, detail });
    }

    /// A request has left. `outcome` is what the client will be told, if it waits.
    pub(super) fn asked(
        &mut self,
        now: Duration,
        attempt: AttemptId,
        request: &Request,
        outcome: Option<&Result<Reply, Fault>>,
    ) {
        let step = attempt.step();
        let Some(rule) = self.rules.get(place(step)) else {
            return self.broken(Invariant::Order, format!("there is no step {step}"));
        };
        let reopened = [place(step), (step.index(), None)]
            .iter()
            .any(|place| self.closed.contains(place));
        if reopened && (rule.once || !self.link_expired) && !self.is_late_by_consent(step) {
            let detail = format!("step {step} went on after a step that waits for it had started");
            self.broken(Invariant::Order, detail);
        }
        self.close_needs(step);
        let account = self.accounts.entry(place(step)).or_insert(Account {
            step,
            runs: BTreeMap::new(),
            finished: false,
            polling_since: None,
        });
        account.finished &= self.link_expired;
        let Request::Call(call) = request else { return };
        if let Some(timeout) = rule.poll_timeout {
            // Asking for a fresh link is a new wait, which the first poll's deadline does not bind.
            let since = *account.polling_since.get_or_insert(now);
            let late = now.saturating_sub(since.saturating_add(timeout));
            if !late.is_zero() && !reopened {
                let detail = format!("step {step} polled {late:?} after its deadline");
                self.broken(Invariant::Deadline, detail);
            }
        } else if rule.once {
            let page = rule.page_argument.as_ref();
            let page = page.and_then(|name| call.arguments.get(name));
            let ran = !matches!(outcome, Some(Err(fault)) if surely_did_not_run(fault));
            if account.repeats(rule, page.map(ToString::to_string), ran.then_some(attempt)) {
                let detail = format!("step {step} sent `{}` again after it had run", call.tool);
                self.broken(Invariant::NoRepeat, detail);
            }
        }
    }

    /// The run went on without `step` under `onError: continue`, and then the user had it resent.
    fn is_late_by_consent(&self, step: StepId) -> bool {
        let (index, inner) = place(step);
        let tolerant = |place| self.rules.get(place).is_some_and(|rule| rule.tolerant);
        self.resending && (tolerant((index, inner)) || tolerant((index, None)))
    }

    /// The client has been given `outcome`.
    pub(super) fn told(
        &mut self,
        attempt: AttemptId,
        request: &Request,
        outcome: &Result<Reply, Fault>,
    ) {
        let cause = outcome.as_ref().err().map(|fault| fault.cause);
        self.link_expired |= matches!(request, Request::Download(_))
            && matches!(cause, Some(Cause::Http(401 | 403 | 404 | 410)));
        let Some(account) = self.accounts.get_mut(&place(attempt.step())) else {
            return;
        };
        account.finished |= matches!(outcome, Ok(Reply::Result(_) | Reply::File { .. }));
        let mut runs = account.runs.values_mut();
        if let Some(run) = runs.find(|run| run.attempt == attempt) {
            run.answered = !matches!(cause, Some(Cause::Lost | Cause::Http(408 | 500..)));
            run.replied = outcome.is_ok();
            run.task_lives = matches!(outcome, Ok(Reply::Task(_)));
        } else if matches!(outcome, Ok(Reply::Result(_)))
            || matches!(cause, Some(Cause::Failed | Cause::Rpc(_)))
        {
            let runs = account.runs.values_mut();
            runs.for_each(|run| run.task_lives = false);
        }
    }

    /// Checks that everything `step` waits for, however indirectly, is over.
    fn close_needs(&mut self, step: StepId) {
        let rules = self.rules;
        let mut open: Vec<Place> = rules.needs(place(step)).collect();
        while let Some(need) = open.pop() {
            if !self.closed.insert(need) {
                continue;
            }
            open.extend(rules.needs(need));
            let tolerant = |place| rules.get(place).is_some_and(|rule| rule.tolerant);
            let last = need.1.or(Some((usize::MAX, usize::MAX)));
            let mut parts = self.accounts.range(need..=(need.0, last)).peekable();
            let over = if parts.peek().is_none() {
                rules.get(need).is_some_and(|rule| rule.optional)
            } else {
                parts.all(|(place, account)| account.finished || tolerant(*place))
            };
            if !over && !tolerant(need) {
                let earlier = need.1.map_or(need.0, |(_, nested)| nested);
                let level = if need.1.is_some() { "nested " } else { "" };
                let detail = format!("step {step} started before {level}step {earlier} had ended");
                self.broken(Invariant::Order, detail);
            }
        }
    }

    /// A new process takes over, and knows only the answers that are in `kept`.
    pub(super) fn resumed(&mut self, kept: &BTreeSet<AttemptId>) {
        let closed = std::mem::take(&mut self.closed);
        let mut forgotten = None;
        for (place, account) in &mut self.accounts {
            account.polling_since = None;
            let runs = account.runs.values_mut();
            for run in runs.filter(|run| !kept.contains(&run.attempt)) {
                if run.replied && closed.contains(place) {
                    forgotten = Some(account.step);
                }
                (run.answered, run.replied, run.task_lives) = (false, false, false);
            }
        }
        if let Some(step) = forgotten {
            let detail = format!("the reply of step {step} was used before it was on disk");
            self.broken(Invariant::NoLoss, detail);
        }
    }

    /// `--resend` permits the last call of each step that is not `done`, unless its task lives.
    pub(super) fn allow_resend(&mut self, done: &BTreeSet<StepId>) {
        self.resending = true;
        for account in self.accounts.values_mut() {
            let newest = account.runs.values().max_by_key(|run| run.attempt);
            let permitted = newest.filter(|run| !run.task_lives && !done.contains(&account.step));
            if let Some(attempt) = permitted.map(|run| run.attempt) {
                account.runs.retain(|_, run| run.attempt != attempt);
            }
        }
    }

    /// Checks that `report` owns up to every call whose fate the client cannot know.
    pub(super) fn reported(&mut self, report: &Report) {
        let named: BTreeSet<_> = report.in_doubt.iter().collect();
        let hidden = self.accounts.values().find(|account| {
            let unanswered = account.runs.values().any(|run| !run.answered);
            unanswered && (report.failure.is_none() || !named.contains(&account.step))
        });
        if let Some(step) = hidden.map(|account| account.step) {
            let detail = format!("step {step} ran without an answer, and the report hides it");
            self.broken(Invariant::NoLoss, detail);
        }
    }
}

impl Account {
    /// Notes a call, with its attempt if it ran, and says whether it is a forbidden repeat.
    fn repeats(&mut self, rule: &Rule, page: Option<String>, ran: Option<AttemptId>) -> bool {
        let earlier = self.runs.remove(&page);
        if let Some(attempt) = ran {
            let run = Run {
                attempt,
                answered: false,
                replied: false,
                task_lives: false,
            };
            self.runs.insert(page, run);
        }
        earlier.is_some_and(|run| !(run.replied && rule.may_be_refused))
    }
}

fn surely_did_not_run(fault: &Fault) -> bool {
    match fault.cause {
        Cause::NotSent | Cause::Unusable | Cause::Auth => true,
        Cause::Http(status) => status < 500 && status != 408,
        // Not JSON, not a request, no such method, bad arguments.
        Cause::Rpc(code) => matches!(code, -32700 | -32602..=-32600),
        _ => false,
    }
}
