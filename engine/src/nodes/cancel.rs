//! Asking a server to cancel a job or an MCP task.

use serde_json::Value;
use stepgraph_schema::model::Action;

use super::retry::{CALL_ATTEMPTS, RetryState};
use super::{Context, Next, Node, NodeInput, NodeResult, Outgoing, Purpose, failure};
use crate::time::Millis;
use crate::{FailureKind, Request};

const TASK_TIMEOUT: Millis = Millis::seconds(30);

pub(crate) enum Cancel {
    /// The `cancel` call of a poll.
    Job(Box<Node>),
    Task(Request, RetryState),
}

impl Cancel {
    pub(crate) fn task(request: Request) -> Self {
        Self::Task(request, RetryState::default())
    }

    pub(crate) fn handle(&mut self, cx: &mut Context<'_>, input: NodeInput) -> NodeResult {
        match (self, input) {
            (Self::Job(node), input) => match &cx.step.action {
                Action::Call(call) if let Some(step) = &call.cancel => {
                    cx.run_as(step, cx.scope, node, input)
                }
                _ => Err(failure(FailureKind::Invalid, "the step has no `cancel`")),
            },
            (Self::Task(request, _), NodeInput::Admitted { .. }) => Ok(Next::Send(Outgoing {
                request: request.clone(),
                timeout: TASK_TIMEOUT,
                purpose: Purpose::Fetch,
            })),
            (Self::Task(..), NodeInput::Settled(Ok(_))) => Ok(Next::Done(Value::Null)),
            (Self::Task(_, retries), NodeInput::Settled(Err(fault))) => {
                if fault.is_transient() && retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    let at_least = fault.requested_delay();
                    return Ok(retries.pause(cx, fault.message, at_least));
                }
                Err(retries.give_up(fault.to_failure()))
            }
        }
    }
}
