//! One small state machine for each kind of step that sends requests.
//!
//! The scheduler knows only [`Node`]. It tells a node when it may send and how the request
//! ended, and the node answers with what comes [`Next`].

mod call;
mod cancel;
mod deadline;
mod download;
mod exchange;
mod intervals;
mod key;
mod link;
mod lookup;
mod pacing;
mod pages;
mod payload;
mod poll;
mod poll_status;
mod retry;
mod save;
mod source;
pub(crate) mod target;
mod task;
mod transfer;
mod verdict;

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::{self, Action, Step};

use crate::calendar::Calendar;
use crate::eval::{Missing, Scope, StoredValue};
use crate::protocol::{self, Adopted};
use crate::report::FailureOrigin;
use crate::rules::Rules;
use crate::scheduler::Output;
use crate::time::Millis;
use crate::{Doubt, Failure, FailureKind, Fault, Notice, Plan, Reply, Request, StepId, Update};
use call::Call;
pub(crate) use call::{RUN_STOPPED, doubt};
pub(crate) use cancel::Cancel;
use download::Download;
pub(crate) use exchange::Delivery;
use link::Link;
pub(crate) use link::without_queries;
pub(crate) use pacing::Pacing;
use pages::Pages;
use poll::Poll;
use save::Save;
use target::PathClaims;

pub(crate) const CORRECT_THE_ENVELOPE: &str =
    "Correct the envelope, and resume with --reload to keep the job.";

/// What a node can see and say while it decides.
pub(crate) struct Context<'a> {
    pub(crate) now: Millis,
    pub(crate) calendar: Calendar,
    /// How many requests the step has made.
    pub(crate) attempts: u64,
    pub(crate) pacing: Pacing,
    pub(crate) plan: &'a Plan,
    pub(crate) id: StepId,
    pub(crate) step: &'a Step,
    /// How often the step has started over, which gives its files other keys.
    pub(crate) generation: u32,
    pub(crate) scope: Scope<'a>,
    pub(crate) scopes: &'a dyn Scopes,
    /// The job id that the steps before this one found.
    pub(crate) job: Option<&'a Value>,
    pub(crate) outputs: &'a mut Vec<Output>,
    pub(crate) claims: &'a mut PathClaims,
}

impl<'a> Context<'a> {
    /// The request of `call`, which this step makes.
    fn request<'b>(&self, scope: Scope<'b>, call: &'b model::Call) -> Result<Request, Box<Failure>>
    where
        'a: 'b,
    {
        protocol::request(&scope, call, self.id, source::item_list(self))
    }

    /// Lets `node` act as `step` would in `scope`, under this step's name.
    fn run_as(
        &mut self,
        step: &Step,
        scope: Scope<'_>,
        node: &mut Node,
        input: NodeInput,
    ) -> NodeResult {
        let mut inner = Context {
            step,
            scope,
            outputs: self.outputs,
            claims: self.claims,
            ..*self
        };
        node.handle(&mut inner, input)
    }

    fn notify(&mut self, notice: Notice) {
        self.outputs.push(Output::Notice(notice));
    }
}

/// What a resume allows.
#[derive(Clone, Copy)]
pub(crate) struct Reopen {
    pub(crate) resend: bool,
    pub(crate) rules: &'static Rules,
}

/// What any step of the run sees.
pub(crate) trait Scopes {
    fn of(&self, id: StepId) -> Scope<'_>;
}

pub(crate) enum NodeInput {
    /// The node may send one request. `delayed` if it had to wait for others to end first.
    Admitted {
        delayed: bool,
    },
    Settled(Result<Reply, Fault>),
}

/// What a node wants, unless it fails.
pub(crate) enum Next {
    Send(Outgoing),
    /// To be admitted again, once the limiter of this server allows a request.
    AwaitPermit(Arc<str>, Purpose),
    /// To be admitted again, no earlier than this.
    WaitUntil(Millis),
    Done(StoredValue),
    /// To be admitted again, once an earlier step's value is replaced by this newer one.
    Renewed(StepId, Value),
}

pub(crate) type NodeResult = Result<Next, Box<Failure>>;

pub(crate) struct Outgoing {
    pub(crate) request: Request,
    /// How long it may go without a reply or progress.
    pub(crate) timeout: Millis,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It only asks how a job is doing, so it is dropped when the run fails.
    Poll,
    /// It is safe to repeat.
    Fetch,
    /// It is not safe to repeat.
    Submit,
}

impl Purpose {
    fn of(call: &model::Call) -> Self {
        match call {
            model::Call { poll: Some(_), .. } => Self::Poll,
            model::Call {
                idempotent: true, ..
            } => Self::Fetch,
            _ => Self::Submit,
        }
    }
}

pub(crate) enum Node {
    Call(Call),
    Poll(Poll),
    Pages(Pages),
    Download(Download),
    Save(Save),
}

pub(crate) fn is_repeatable(call: &model::Call) -> bool {
    Purpose::of(call) != Purpose::Submit
}

impl Node {
    /// A for-each has no node: it sends nothing itself.
    pub(crate) fn new(step: &Step) -> Option<Box<Self>> {
        Some(Box::new(match &step.action {
            Action::Call(call) if call.poll.is_some() => Self::Poll(Poll::new()),
            Action::Call(call) if call.paginate.is_some() => Self::Pages(Pages::new(call)),
            Action::Call(call) => Self::Call(Call::new(Purpose::of(call))),
            Action::Download(_) => Self::Download(Download::default()),
            Action::Save(_) => Self::Save(Save::default()),
            Action::ForEach(_) => return None,
        }))
    }

    pub(crate) fn handle(&mut self, cx: &mut Context<'_>, input: NodeInput) -> NodeResult {
        match (self, &cx.step.action) {
            (Self::Call(node), Action::Call(call)) => node.handle(cx, call, input),
            (Self::Poll(node), Action::Call(call)) if let Some(poll) = &call.poll => {
                node.handle(cx, call, poll, input)
            }
            (Self::Pages(node), Action::Call(call)) if let Some(pages) = &call.paginate => {
                node.handle(cx, call, pages, input)
            }
            (Self::Download(node), Action::Download(download)) => {
                node.handle(cx, Link::Url(download), input)
            }
            (Self::Save(node), Action::Save(save)) => node.handle(cx, save, input),
            _ => Err(failure(
                FailureKind::Invalid,
                "the step changed its kind during the run",
            )),
        }
    }

    /// Only files name their job, so polls are spared looking for it.
    pub(crate) fn wants_job(&self) -> bool {
        matches!(self, Self::Download(_) | Self::Save(_))
    }

    pub(crate) fn note_progress(&mut self, update: &Update) {
        let transfer = match self {
            Self::Download(node) => node.transfer(),
            Self::Save(node) => node.transfer(),
            Self::Call(call) | Self::Pages(Pages { call, .. }) => {
                return call.exchange.note_progress(update);
            }
            Self::Poll(_) => None,
        };
        if let Some(transfer) = transfer {
            transfer.note_progress(update);
        }
    }

    fn call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) | Self::Pages(Pages { call, .. }) => Some(call),
            _ => None,
        }
    }

    fn call_mut(&mut self) -> Option<&mut Call> {
        match self {
            Self::Call(call) | Self::Pages(Pages { call, .. }) => Some(call),
            _ => None,
        }
    }

    /// The request in flight was cancelled before it left.
    pub(crate) fn mark_unsent(&mut self) {
        if let Some(call) = self.call_mut().filter(|call| !call.is_looking_up()) {
            call.exchange.mark_unsent();
        }
    }

    /// How far a call that is not safe to repeat has got. Other nodes count as unsent.
    pub(crate) fn delivery(&self) -> Delivery {
        (self.call()).map_or(Delivery::Unsent, |call| call.exchange.delivery())
    }

    /// Whether a resume under `rules` would hold its call back.
    pub(crate) fn is_held_back(&self, rules: &Rules) -> bool {
        (self.call()).is_some_and(|call| call.exchange.is_held_back(rules))
    }

    pub(crate) fn can_settle(&self, model: &model::Call, calendar: &Calendar, now: Millis) -> bool {
        (self.call()).is_some_and(|call| call.can_settle(model, calendar, now))
    }

    pub(crate) fn doubt(
        &self,
        step: StepId,
        model: &model::Call,
        can_settle: bool,
    ) -> Option<Doubt> {
        Some(self.call()?.doubt(step, model, can_settle))
    }

    /// Takes what the user gives for the lost reply of its call.
    pub(crate) fn adopt(&mut self, given: Value) {
        if let Some(call) = self.call_mut() {
            call.adopt(Adopted::from_user(given));
        }
    }

    /// The id of the MCP task that a call has become.
    pub(crate) fn task_id(&self) -> Option<&str> {
        Some(&self.call()?.exchange.task()?.id)
    }

    pub(crate) fn cancel_task_request(&self) -> Option<Request> {
        Some(self.call()?.exchange.task()?.cancel_request())
    }

    /// Whether it waits for something on a server, as opposed to pausing before a retry.
    pub(crate) fn is_polling(&self) -> bool {
        match self {
            Self::Poll(_) => true,
            Self::Download(node) => node.is_polling(),
            _ => self.task_id().is_some() || self.call().is_some_and(Call::is_looking_up),
        }
    }

    /// Makes the node ready to go on after a resume, with its counts and deadlines reset.
    pub(crate) fn reopen(&mut self, step: &Step, reopen: Reopen) {
        match (self, &step.action) {
            (Self::Call(node), Action::Call(call)) => node.reopen(Purpose::of(call), reopen),
            (Self::Pages(node), Action::Call(call)) => node.reopen(call, reopen),
            (Self::Poll(node), _) => node.reopen(),
            (Self::Download(node), Action::Download(download)) => {
                node.reopen(Link::Url(download), reopen.rules);
            }
            (Self::Save(node), Action::Save(save)) => node.reopen(save, reopen.rules),
            // `handle` reports a node that does not fit its step.
            _ => {}
        }
    }
}

pub(crate) fn failure(kind: FailureKind, cause: impl Into<String>) -> Box<Failure> {
    Box::new(Failure::new(kind, cause))
}

pub(crate) fn advised(kind: FailureKind, cause: impl Into<String>, advice: &str) -> Box<Failure> {
    Box::new(Failure::new(kind, cause).advise(advice))
}

impl From<Missing<'_>> for Box<Failure> {
    fn from(missing: Missing<'_>) -> Self {
        let mut failure = missing_value(missing.to_string());
        failure.required_step = missing.required_step();
        failure
    }
}

pub(crate) fn missing_value(cause: String) -> Box<Failure> {
    let mut failure = advised(FailureKind::Failed, cause, CORRECT_THE_ENVELOPE);
    failure.origin = FailureOrigin::MissingValue;
    failure
}
