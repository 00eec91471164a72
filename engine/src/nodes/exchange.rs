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
use stepgraph_schema::model::{self, MAX_DEPTH};

use super::task::TaskPoll;
use super::{Context, Next, NodeInput, Outgoing, Purpose, Reopen, failure};
use crate::eval::{Scope, deeper_than, excerpt};
use crate::protocol::FaultClass;
use crate::time::Millis;
use crate::{Cause, Failure, FailureKind, Fault, Reply, Request, ToolCall};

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
    purpose: Purpose,
    stage: Stage,
    /// When the call's time is up, its task included.
    expires: Millis,
    /// The causes that were taken to mean "not run", which later rules may read differently.
    refusals: Vec<Cause>,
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
        }
    }

    pub(super) fn send(
        &mut self,
        now: Millis,
        call: &model::Call,
        arguments: Arc<Value>,
        timeout: Millis,
    ) -> Next {
        self.stage = Stage::Sent;
        self.expires = now + timeout;
        let request = Request::Call(ToolCall {
            server: call.server.clone(),
            tool: call.tool.clone(),
            arguments,
            repeatable: self.purpose != Purpose::Submit,
        });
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
        match (input, &mut self.stage) {
            (NodeInput::Settled(Ok(Reply::Result(result))), _) => {
                self.stage = Stage::Answered;
                ExchangeOutcome::Result(result)
            }
            (input, Stage::Task(task)) => task
                .handle(cx, call, timeout, input)
                .map_or_else(ExchangeOutcome::TaskFailed, ExchangeOutcome::Pending),
            (NodeInput::Admitted { delayed }, _) => ExchangeOutcome::Idle { delayed },
            (NodeInput::Settled(Ok(Reply::Task(task))), _) => {
                let poll = TaskPoll::new(task.id.clone(), cx.now, self.expires);
                self.stage = Stage::Task(Box::new(poll));
                self.handle(cx, call, timeout, NodeInput::Settled(Ok(Reply::Task(task))))
            }
            (NodeInput::Settled(Ok(_)), _) => ExchangeOutcome::Fault(unexpected_reply()),
            (NodeInput::Settled(Err(fault)), _) => {
                match fault.class(cx.scope.rules) {
                    FaultClass::NotRun => {
                        self.stage = Stage::Unsent;
                        if !self.refusals.contains(&fault.cause) {
                            self.refusals.push(fault.cause);
                        }
                    }
                    FaultClass::Answered => self.stage = Stage::Answered,
                    FaultClass::MayHaveRun => {}
                }
                ExchangeOutcome::Fault(fault)
            }
        }
    }

    /// Forgets the call, which is about to be made anew.
    pub(super) fn reset(&mut self) {
        self.stage = Stage::Unsent;
        self.refusals.clear();
    }

    /// The request in flight was cancelled before it left.
    pub(super) fn mark_unsent(&mut self) {
        if matches!(self.stage, Stage::Sent) {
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

    pub(super) fn task_id(&self) -> Option<&str> {
        match &self.stage {
            Stage::Task(task) => Some(&task.id),
            _ => None,
        }
    }

    /// A task is polled on, even one that ended, unless the call may be made again.
    pub(super) fn reopen(&mut self, call: &model::Call, reopen: Reopen) {
        if reopen.rules.reload_rebuilds_steps {
            self.purpose = Purpose::of(call);
        }
        let may_repeat = reopen.resend || self.purpose != Purpose::Submit;
        let may_have_run =
            |cause: &Cause| Fault::new(*cause, "").class(reopen.rules) != FaultClass::NotRun;
        match &mut self.stage {
            Stage::Task(task) if !(task.ended && may_repeat) => task.reopen(),
            _ if may_repeat => self.reset(),
            Stage::Unsent if self.refusals.iter().any(may_have_run) => self.stage = Stage::Sent,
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

/// The step's `args`, evaluated.
pub(super) fn arguments<'a>(
    scope: &Scope<'a>,
    call: &'a model::Call,
) -> Result<Value, Box<Failure>> {
    let Some(arguments) = scope.optional(&call.args)? else {
        return Ok(Value::Object(serde_json::Map::new()));
    };
    let cause = if !arguments.is_object() {
        format!(
            "`args` must give an object, and gives {}",
            excerpt(&arguments.to_string(), 200)
        )
    } else if deeper_than(&arguments, MAX_DEPTH) {
        format!("`args` pass the limit of JSON {MAX_DEPTH} deep")
    } else {
        return Ok(arguments.into_owned());
    };
    Err(failure(FailureKind::Failed, cause))
}

/// `--timeout`, else the step's `timeoutSec`, else `default`.
pub(super) fn request_timeout(cx: &Context<'_>, default: Millis) -> Millis {
    let chosen = cx.scope.inputs.timing.call_timeout.or(cx.step.timeout);
    chosen.map_or(default, Millis::from)
}
