//! Asking a server to cancel a job or an MCP task.

use serde_json::Value;
use stepgraph_schema::model::Action;

use super::retry::{CALL_ATTEMPTS, RetryState};
use super::{Context, Next, Node, NodeInput, NodeResult, Outgoing, Purpose, failure};
use crate::eval::excerpt;
use crate::protocol::{content, has_error};
use crate::rules::Rules;
use crate::time::Millis;
use crate::{Failure, FailureKind, Request};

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
                    let next = cx.run_as(step, cx.scope, node, input)?;
                    match (&next, &step.action) {
                        (Next::Done(reply), Action::Call(call)) if call.check_success => {
                            check_accepted(reply.whole(), cx.scope.rules).map(|()| next)
                        }
                        _ => Ok(next),
                    }
                }
                _ => Err(failure(FailureKind::Invalid, "the step has no `cancel`")),
            },
            (Self::Task(Request::CancelTask { server, .. }, _), NodeInput::Admitted { .. })
                if let Some(next) = cx.await_permit(server, Purpose::Fetch) =>
            {
                Ok(next)
            }
            (Self::Task(request, _), NodeInput::Admitted { .. }) => Ok(Next::Send(Outgoing {
                request: request.clone(),
                timeout: TASK_TIMEOUT,
                purpose: Purpose::Fetch,
            })),
            (Self::Task(..), NodeInput::Settled(Ok(_))) => Ok(Next::Done(Value::Null.into())),
            (Self::Task(_, retries), NodeInput::Settled(Err(fault))) => {
                if let Some(next) = cx.retry_if_forgiven(&fault) {
                    return Ok(next);
                }
                if fault.is_transient() && retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    let at_least = fault.requested_delay();
                    return Ok(retries.pause(cx, fault.message, at_least));
                }
                Err(retries.give_up(fault.to_failure()))
            }
        }
    }
}

/// A job counts as stopped from here on, so a refusal under a status of 200 must not pass.
fn check_accepted(reply: &Value, rules: &Rules) -> Result<(), Box<Failure>> {
    let content = content(reply, rules);
    // A cancelled job may itself come back with an `error` that says so.
    let is_job = ["id", "status", "state"]
        .iter()
        .any(|name| content[*name].is_string() && content[*name] != "error");
    let content_type = reply["raw"]["headers"]["content-type"].as_str();
    let is_page = content_type.is_some_and(|name| name.starts_with("text/html"))
        && content
            .as_str()
            .is_some_and(|text| text.trim_start().starts_with('<'));
    let cause = match (is_page, has_error(&content) && !is_job) {
        (true, _) => "the reply is a web page, perhaps to sign in".into(),
        (_, true) => format!("the server said {}", excerpt(&content.to_string(), 200)),
        _ => return Ok(()),
    };
    Err(failure(FailureKind::Failed, cause))
}
