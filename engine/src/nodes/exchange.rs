//! One `tools/call` from request to result, through the MCP task that it may become.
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

use super::deadline::{Deadline, POLL_PATIENCE};
use super::{Attempt, Context, Input, Next, Purpose, advised, failure};
use crate::eval::{Scope, deeper_than, excerpt};
use crate::time::Millis;
use crate::{Cause, Failure, FailureKind, Fault, Reply, Request, ToolCall};

const TASK_INTERVAL: Millis = Millis::seconds(2);
/// Keeps a server that asks for no pause from being flooded.
const SHORTEST_TASK_INTERVAL: Millis = Millis(50);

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
}

enum Stage {
    Unsent,
    Sent,
    Answered,
    Task(Box<Watch>),
}

struct Watch {
    id: String,
    session: Option<String>,
    status: Arc<str>,
    interval: Millis,
    /// `None` after a resume, until the first look sets a fresh one.
    deadline: Option<Deadline>,
    ended: bool,
}

/// What became of an input.
pub(super) enum Heard {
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
        }
    }

    pub(super) fn send(
        &mut self,
        now: Millis,
        call: &model::Call,
        arguments: Arc<Value>,
        patience: Millis,
    ) -> Next {
        self.stage = Stage::Sent;
        self.expires = now + patience;
        let request = Request::Call(ToolCall {
            server: call.server.clone(),
            tool: call.tool.clone(),
            arguments,
            repeatable: self.purpose != Purpose::Submit,
        });
        Next::Send(Attempt {
            request,
            patience,
            purpose: self.purpose,
        })
    }

    /// `patience` is the call's time limit, which a task gets afresh after a resume.
    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        patience: Millis,
        input: Input,
    ) -> Heard {
        match (input, &mut self.stage) {
            (Input::Settled(Ok(Reply::Result(result))), _) => {
                self.stage = Stage::Answered;
                Heard::Result(result)
            }
            (input, Stage::Task(watch)) => watch.handle(cx, call, patience, input),
            (Input::Admitted { delayed }, _) => Heard::Idle { delayed },
            (Input::Settled(Ok(Reply::Task(task))), _) => {
                self.stage = Stage::Task(Box::new(Watch {
                    id: task.id.clone(),
                    session: None,
                    status: "".into(),
                    interval: TASK_INTERVAL,
                    deadline: Some(Deadline::at(self.expires)),
                    ended: false,
                }));
                self.handle(cx, call, patience, Input::Settled(Ok(Reply::Task(task))))
            }
            (Input::Settled(Ok(_)), _) => Heard::Fault(wrong_reply()),
            (Input::Settled(Err(fault)), _) => {
                if fault.surely_did_not_run() {
                    self.stage = Stage::Unsent;
                } else if fault.is_answer() {
                    self.stage = Stage::Answered;
                }
                Heard::Fault(fault)
            }
        }
    }

    /// Forgets the call, which is about to be made anew.
    pub(super) fn reset(&mut self) {
        self.stage = Stage::Unsent;
    }

    pub(super) fn recall(&mut self) {
        if matches!(self.stage, Stage::Sent) {
            self.reset();
        }
    }

    pub(super) fn delivery(&self) -> Delivery {
        match (&self.stage, self.purpose) {
            (Stage::Sent, Purpose::Submit) => Delivery::InDoubt,
            (Stage::Answered, Purpose::Submit) => Delivery::Ran,
            (Stage::Task(watch), Purpose::Submit) if watch.ended => Delivery::TaskEnded,
            _ => Delivery::Unsent,
        }
    }

    /// A task is watched on, even one that ended, unless the call may be made again.
    pub(super) fn reopen(&mut self, resend: bool) {
        let may_repeat = resend || self.purpose != Purpose::Submit;
        match &mut self.stage {
            Stage::Task(watch) if !(watch.ended && may_repeat) => watch.deadline = None,
            _ if may_repeat => self.reset(),
            _ => {}
        }
    }
}

impl Watch {
    fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        patience: Millis,
        input: Input,
    ) -> Heard {
        let deadline = self
            .deadline
            .get_or_insert_with(|| Deadline::at(cx.now + patience));
        let next =
            match input {
                Input::Admitted { delayed } => deadline
                    .start_poll(cx.now, delayed, POLL_PATIENCE)
                    .map(|patience| {
                        let request = Request::Task {
                            server: call.server.clone(),
                            id: self.id.clone(),
                            session: self.session.clone(),
                        };
                        Next::Send(Attempt {
                            request,
                            patience,
                            purpose: Purpose::Look,
                        })
                    }),
                Input::Settled(Ok(Reply::Task(task))) => {
                    self.ended = false;
                    self.session = task.session.or(self.session.take());
                    self.status = excerpt(&task.status, 200).into();
                    if let Some(interval) = task.interval {
                        self.interval = Millis::from(interval).max(SHORTEST_TASK_INTERVAL);
                    }
                    let moment = deadline.next_poll(cx.now, self.interval, Millis(0));
                    moment.map(|moment| cx.poll_at(moment, self.status.clone()))
                }
                Input::Settled(Err(fault)) if fault.is_passing() => {
                    let moment = deadline.next_poll(cx.now, self.interval, fault.requested_delay());
                    moment.map(|moment| cx.retry_at(moment, fault.message))
                }
                Input::Settled(outcome) => {
                    let fault = outcome.err().unwrap_or_else(wrong_reply);
                    self.ended = fault.is_answer();
                    return self.failed(fault.to_failure());
                }
            };
        next.map_or_else(
            || {
                let cause = format!(
                    "the task did not end within {patience}; its last status was \"{}\"",
                    self.status
                );
                self.failed(advised(
                    FailureKind::Timeout,
                    cause,
                    "It may still be running. Allow more time with --timeout.",
                ))
            },
            Heard::Pending,
        )
    }

    fn failed(&self, mut failure: Box<Failure>) -> Heard {
        failure.job_id = Some(self.id.clone());
        Heard::TaskFailed(failure)
    }
}

pub(super) fn wrong_reply() -> Fault {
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
pub(super) fn patience(cx: &Context<'_>, default: Millis) -> Millis {
    let chosen = cx.scope.inputs.timing.call_timeout.or(cx.step.timeout);
    chosen.map_or(default, Millis::from)
}
