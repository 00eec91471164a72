//! One call from request to result, through the MCP task that it may become.
//!
//! | stage    | on                                   | becomes  |
//! |----------|--------------------------------------|----------|
//! | Unsent   | sending                              | Sent     |
//! | Sent     | a result, or an error as the answer  | Answered |
//! | Sent     | a task                               | Task     |
//! | Sent     | a fault that shows it did not run    | Unsent   |
//! | Sent     | any other fault, a signal, a crash   | Sent     |
//! | Task     | the result                           | Answered |

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model;

use super::task::TaskPoll;
use super::{Context, Next, NodeInput, Outgoing, Purpose, Reopen};
use crate::protocol::{FaultClass, http};
use crate::rules::Rules;
use crate::time::Millis;
use crate::{Cause, Failure, Fault, LargeResult, Reply, Request, Update};

/// How far a call that is not safe to repeat has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// Going on repeats nothing.
    Unsent,
    InDoubt,
    Ran,
    /// It became a task that the server has since given up or forgotten.
    TaskEnded,
}

pub(super) struct Exchange {
    pub(super) purpose: Purpose,
    stage: Stage,
    /// When the call's time is up, its task included.
    expires: Millis,
    /// The causes that were taken to mean "not run", which later rules may read differently.
    refusals: Vec<Cause>,
    /// What the files to upload were like at the first attempt.
    validator: Option<String>,
    /// An attempt before the present one may have run. Only a result settles that.
    has_lost_attempt: bool,
}

enum Stage {
    Unsent,
    Sent,
    Answered,
    Task(Box<TaskPoll>),
}

/// What became of an input.
pub(super) enum ExchangeOutcome {
    /// The exchange goes on by itself.
    Pending(Next),
    /// Nothing is under way, so the node may send the call.
    Idle {
        delayed: bool,
    },
    Result(Arc<Value>),
    LargeResult(LargeResult),
    /// The call itself brought no result.
    Fault(Fault),
    /// The call's task brought no result.
    TaskFailed(Box<Failure>),
}

impl Exchange {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            stage: Stage::Unsent,
            expires: Millis(0),
            refusals: Vec::new(),
            validator: None,
            has_lost_attempt: false,
        }
    }

    pub(super) fn send(&mut self, now: Millis, mut request: Request, timeout: Millis) -> Next {
        self.stage = Stage::Sent;
        self.expires = now + timeout;
        let repeatable = self.purpose != Purpose::Submit;
        match &mut request {
            Request::Call(call) => call.repeatable = repeatable,
            Request::Http(call) => {
                let call = Arc::make_mut(call);
                call.repeatable = repeatable;
                call.validator.clone_from(&self.validator);
            }
            _ => {}
        }
        Next::Send(Outgoing {
            request,
            timeout,
            purpose: self.purpose,
        })
    }

    /// `timeout` is the call's time limit, which a task gets afresh after a resume.
    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        timeout: Millis,
        input: NodeInput,
    ) -> ExchangeOutcome {
        let input = match (input, call.http()) {
            (NodeInput::Settled(Ok(Reply::Result(result))), Some(http)) => {
                let checked = http::check_status(http, &result, self.purpose != Purpose::Submit);
                NodeInput::Settled(checked.map(|()| Reply::Result(result)))
            }
            (input, _) => input,
        };
        match (input, &mut self.stage) {
            (NodeInput::Settled(Ok(Reply::Result(result))), _) => {
                self.mark_answered();
                ExchangeOutcome::Result(result)
            }
            (NodeInput::Settled(Ok(Reply::LargeResult(result))), _) if call.tool().is_some() => {
                self.mark_answered();
                ExchangeOutcome::LargeResult(result)
            }
            (input, Stage::Task(task)) => task
                .handle(cx, timeout, input)
                .map_or_else(ExchangeOutcome::TaskFailed, ExchangeOutcome::Pending),
            (NodeInput::Admitted { delayed }, _) => ExchangeOutcome::Idle { delayed },
            (NodeInput::Settled(Ok(Reply::Task(task))), _) if let Some(tool) = call.tool() => {
                let poll =
                    TaskPoll::new(tool.server.clone(), task.id.clone(), cx.now, self.expires);
                self.has_lost_attempt = false;
                self.stage = Stage::Task(Box::new(poll));
                self.handle(cx, call, timeout, NodeInput::Settled(Ok(Reply::Task(task))))
            }
            (NodeInput::Settled(Ok(_)), _) => ExchangeOutcome::Fault(unexpected_reply()),
            (NodeInput::Settled(Err(fault)), _) => {
                match fault.class(cx.scope.rules) {
                    _ if self.is_submit() && self.has_lost_attempt => {}
                    FaultClass::NotRun => {
                        self.stage = Stage::Unsent;
                        if !self.refusals.contains(&fault.cause) {
                            self.refusals.push(fault.cause);
                        }
                    }
                    FaultClass::Answered => self.stage = Stage::Answered,
                    FaultClass::MayHaveRun => self.has_lost_attempt = true,
                }
                ExchangeOutcome::Fault(fault)
            }
        }
    }

    pub(super) fn note_progress(&mut self, update: &Update) {
        if let Update::Validator(validator) = update {
            self.validator = self.validator.take().or_else(|| validator.clone());
        }
    }

    /// Forgets the call, which is about to be made anew.
    pub(super) fn reset(&mut self) {
        self.stage = Stage::Unsent;
        self.refusals.clear();
        self.has_lost_attempt = false;
    }

    pub(super) fn mark_answered(&mut self) {
        self.stage = Stage::Answered;
        self.has_lost_attempt = false;
    }

    pub(super) fn is_submit(&self) -> bool {
        self.purpose == Purpose::Submit
    }

    /// Whether a resume under `rules` would hold the call back.
    pub(super) fn is_held_back(&self, rules: &Rules) -> bool {
        let is_doubtful = |cause: &Cause| Fault::new(*cause, "").class(rules) != FaultClass::NotRun;
        let is_unsent = matches!(self.stage, Stage::Unsent);
        self.delivery() != Delivery::Unsent
            || (self.is_submit() && is_unsent && self.refusals.iter().any(is_doubtful))
    }

    /// The request in flight was cancelled before it left.
    pub(super) fn mark_unsent(&mut self) {
        if matches!(self.stage, Stage::Sent) && !(self.is_submit() && self.has_lost_attempt) {
            self.stage = Stage::Unsent;
        }
    }

    pub(super) fn delivery(&self) -> Delivery {
        match (&self.stage, self.purpose) {
            (Stage::Sent, Purpose::Submit) => Delivery::InDoubt,
            (Stage::Answered, Purpose::Submit) => Delivery::Ran,
            (Stage::Task(task), Purpose::Submit) if task.ended => Delivery::TaskEnded,
            _ => Delivery::Unsent,
        }
    }

    pub(super) fn task(&self) -> Option<&TaskPoll> {
        match &self.stage {
            Stage::Task(task) => Some(task),
            _ => None,
        }
    }

    /// A task is polled on, even one that ended, unless the call may be made again.
    pub(super) fn reopen(&mut self, purpose: Purpose, reopen: Reopen) {
        if reopen.rules.reload_rebuilds_steps {
            self.purpose = purpose;
        }
        self.has_lost_attempt |= matches!(self.stage, Stage::Sent);
        // After a refusal the user may well have corrected the file.
        if reopen.resend || !self.has_lost_attempt {
            (self.validator, self.has_lost_attempt) = (None, false);
        }
        let may_repeat = reopen.resend || !self.is_submit();
        let is_held_back = self.is_held_back(reopen.rules);
        match &mut self.stage {
            Stage::Task(task) if !(task.ended && may_repeat) => task.reopen(),
            _ if may_repeat => {
                self.stage = Stage::Unsent;
                self.refusals.clear();
            }
            Stage::Unsent if is_held_back => self.stage = Stage::Sent,
            _ => {}
        }
    }
}

pub(super) fn unexpected_reply() -> Fault {
    Fault::new(
        Cause::Protocol,
        "the transport's reply does not fit the request",
    )
}

/// `--timeout`, else the step's `timeoutSec`, else `default`.
pub(super) fn request_timeout(cx: &Context<'_>, default: Millis) -> Millis {
    let chosen = cx.scope.inputs.timing.call_timeout.or(cx.step.timeout);
    chosen.map_or(default, Millis::from)
}
