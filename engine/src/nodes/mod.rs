//! One small state machine for each kind of step that sends requests.
//!
//! The scheduler knows only [`Node`]. It tells a node when it may send and how the request
//! ended, and the node answers with what comes [`Next`].

mod call;
mod deadline;
mod download;
mod exchange;
mod judge;
mod link;
mod pace;
mod pages;
mod payload;
mod poll;
mod retry;
mod save;
mod source;
pub(crate) mod target;
mod transfer;

use serde_json::Value;
use stepgraph_schema::model::{self, Action, Step};

use crate::eval::{Absent, Scope};
use crate::time::Millis;
use crate::{Failure, FailureKind, Fault, Notice, Plan, Reply, Request, StepId, Update};
use call::Call;
pub(crate) use call::doubt;
use download::Download;
pub(crate) use exchange::Delivery;
use pages::Pages;
use poll::Poll;
use save::Save;
use target::Claims;

pub(crate) const CORRECT_THE_ENVELOPE: &str =
    "Correct the envelope, and resume with --reload to keep the job.";

/// What a node can see and say while it decides.
pub(crate) struct Context<'a> {
    pub(crate) now: Millis,
    pub(crate) plan: &'a Plan,
    pub(crate) id: StepId,
    pub(crate) step: &'a Step,
    pub(crate) scope: Scope<'a>,
    pub(crate) scopes: &'a dyn Scopes,
    /// The job id that the steps before this one found.
    pub(crate) job: Option<&'a Value>,
    pub(crate) notices: &'a mut Vec<Notice>,
    pub(crate) claims: &'a mut Claims,
}

/// What any step of the run sees.
pub(crate) trait Scopes {
    fn of(&self, id: StepId) -> Scope<'_>;
}

pub(crate) enum Input {
    /// The node may send one request. `delayed` if it had to wait for others to end first.
    Admitted {
        delayed: bool,
    },
    Settled(Result<Reply, Fault>),
}

/// What a node wants, unless it fails.
pub(crate) enum Next {
    Send(Attempt),
    /// To be admitted again, no earlier than this.
    WaitUntil(Millis),
    Done(Value),
    /// To be admitted again, once an earlier step's value is replaced by this newer one.
    Renewed(StepId, Value),
}

pub(crate) type Decision = Result<Next, Box<Failure>>;

pub(crate) struct Attempt {
    pub(crate) request: Request,
    /// How long it may go without a sign of life.
    pub(crate) patience: Millis,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It only looks at a job, so it is dropped when the run fails.
    Look,
    /// It is safe to repeat.
    Fetch,
    /// It is not safe to repeat.
    Submit,
}

pub(crate) enum Node {
    Call(Call),
    Poll(Poll),
    Pages(Pages),
    Download(Download),
    Save(Save),
}

pub(crate) fn is_repeatable(call: &model::Call) -> bool {
    call.idempotent || call.poll.is_some()
}

impl Node {
    /// A for-each has no node: it sends nothing itself.
    pub(crate) fn new(step: &Step) -> Option<Box<Self>> {
        Some(Box::new(match &step.action {
            Action::Call(call) if call.poll.is_some() => Self::Poll(Poll::new()),
            Action::Call(call) if call.paginate.is_some() => Self::Pages(Pages::new(call)),
            Action::Call(call) => Self::Call(Call::new(call)),
            Action::Download(_) => Self::Download(Download::default()),
            Action::Save(_) => Self::Save(Save::default()),
            Action::ForEach(_) => return None,
        }))
    }

    pub(crate) fn handle(&mut self, cx: &mut Context<'_>, input: Input) -> Decision {
        match (self, &cx.step.action) {
            (Self::Call(node), Action::Call(call)) => node.handle(cx, call, input),
            (Self::Poll(node), Action::Call(call)) if let Some(poll) = &call.poll => {
                node.handle(cx, call, poll, input)
            }
            (Self::Pages(node), Action::Call(call)) if let Some(pages) = &call.paginate => {
                node.handle(cx, call, pages, input)
            }
            (Self::Download(node), Action::Download(download)) => node.handle(cx, download, input),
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
            _ => None,
        };
        if let Some(transfer) = transfer {
            transfer.note_progress(update);
        }
    }

    /// The request in flight was given up before it left.
    pub(crate) fn recall(&mut self) {
        if let Self::Call(call) | Self::Pages(Pages { call, .. }) = self {
            call.exchange.recall();
        }
    }

    /// How far a call that is not safe to repeat has got. Other nodes count as unsent.
    pub(crate) fn delivery(&self) -> Delivery {
        match self {
            Self::Call(call) | Self::Pages(Pages { call, .. }) => call.exchange.delivery(),
            _ => Delivery::Unsent,
        }
    }

    /// Makes the node ready to go on after a resume, with its counts and deadlines reset.
    pub(crate) fn reopen(&mut self, resend: bool) {
        match self {
            Self::Call(node) => node.reopen(resend),
            Self::Pages(node) => node.call.reopen(resend),
            Self::Poll(node) => node.reopen(),
            Self::Download(node) => node.reopen(),
            Self::Save(node) => node.reopen(),
        }
    }
}

pub(crate) fn failure(kind: FailureKind, cause: impl Into<String>) -> Box<Failure> {
    Box::new(Failure::new(kind, cause))
}

pub(crate) fn advised(kind: FailureKind, cause: impl Into<String>, advice: &str) -> Box<Failure> {
    Box::new(Failure::new(kind, cause).advise(advice))
}

impl From<Absent<'_>> for Box<Failure> {
    fn from(absent: Absent<'_>) -> Self {
        advised(
            FailureKind::Failed,
            absent.to_string(),
            CORRECT_THE_ENVELOPE,
        )
    }
}
