//! Polling the MCP task that a call has become.

use std::sync::Arc;

use super::deadline::{Deadline, POLL_REQUEST_TIMEOUT};
use super::exchange::unexpected_reply;
use super::{Context, Next, NodeInput, NodeResult, Outgoing, Purpose, advised};
use crate::eval::excerpt;
use crate::protocol::FaultClass;
use crate::report::FailureOrigin;
use crate::time::Millis;
use crate::{Cause, Failure, FailureKind, Fault, Reply, Request};

const DEFAULT_INTERVAL: Millis = Millis::seconds(2);
/// Keeps a server that asks for no pause from being flooded.
const MIN_INTERVAL: Millis = Millis(50);

pub(super) struct TaskPoll {
    pub(super) id: String,
    /// The server answered that the task failed, or that it does not know it.
    pub(super) ended: bool,
    server: Arc<str>,
    session: Option<String>,
    status: Arc<str>,
    interval: Millis,
    /// `None` after a resume, until the first poll sets a fresh one.
    deadline: Option<Deadline>,
}

impl TaskPoll {
    pub(super) fn new(server: Arc<str>, id: String, now: Millis, expires: Millis) -> Self {
        Self {
            id,
            ended: false,
            server,
            session: None,
            status: "".into(),
            interval: DEFAULT_INTERVAL,
            deadline: Some(Deadline::new(now, expires)),
        }
    }

    pub(super) fn reopen(&mut self) {
        self.deadline = None;
    }

    /// The call's result ends the task, so the exchange handles that input itself.
    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Millis,
        input: NodeInput,
    ) -> NodeResult {
        let deadline = self
            .deadline
            .get_or_insert_with(|| Deadline::new(cx.now, cx.now + timeout));
        let next = match input {
            NodeInput::Admitted { .. }
                if let Some(next) = cx.await_permit(&self.server, Purpose::Poll) =>
            {
                Some(next)
            }
            NodeInput::Admitted { delayed } => {
                deadline.postpone(cx.permit_wait());
                let timeout = deadline.start_poll(cx.now, delayed, POLL_REQUEST_TIMEOUT);
                timeout.map(|timeout| self.request(timeout))
            }
            NodeInput::Settled(Ok(Reply::Task(task))) => {
                self.ended = false;
                self.session = task.session.or(self.session.take());
                self.status = excerpt(&task.status, 200).into();
                if let Some(interval) = task.interval {
                    self.interval = Millis::from(interval).max(MIN_INTERVAL);
                }
                let moment = deadline.next_poll(cx.now, self.interval, Millis(0));
                moment.map(|moment| cx.poll_at(moment, self.status.clone()))
            }
            NodeInput::Settled(Err(fault))
                if let Some(next) = deadline.retry_if_forgiven(cx, &fault) =>
            {
                Some(next)
            }
            NodeInput::Settled(Err(fault)) if deadline.tolerates(cx, &fault) => {
                let moment = deadline.next_poll(cx.now, self.interval, fault.requested_delay());
                moment.map(|moment| cx.retry_at(moment, fault.message))
            }
            NodeInput::Settled(outcome) => {
                let fault = outcome.err().unwrap_or_else(unexpected_reply);
                self.ended = fault.class(cx.scope.rules) == FaultClass::Answered;
                return Err(self.with_id(task_failure(&fault)));
            }
        };
        next.ok_or_else(|| {
            let cause = format!(
                "the task did not end within {timeout}; its last status was \"{}\"",
                self.status
            );
            let advice = "It may still be running. Allow more time with --timeout.";
            self.with_id(advised(FailureKind::Timeout, cause, advice))
        })
    }

    fn request(&self, timeout: Millis) -> Next {
        Next::Send(Outgoing {
            request: Request::Task {
                server: self.server.clone(),
                id: self.id.clone(),
                session: self.session.clone(),
            },
            timeout,
            purpose: Purpose::Poll,
        })
    }

    pub(super) fn cancel_request(&self) -> Request {
        Request::CancelTask {
            server: self.server.clone(),
            id: self.id.clone(),
            session: self.session.clone(),
        }
    }

    fn with_id(&self, mut failure: Box<Failure>) -> Box<Failure> {
        failure.job_id = Some(self.id.clone());
        failure
    }
}

fn task_failure(fault: &Fault) -> Box<Failure> {
    let mut failure = fault.to_failure();
    match fault.cause {
        Cause::Failed => failure.origin = FailureOrigin::Job,
        Cause::Rpc(_) => {
            let advice = "The job may have run. Find out from the server before you send it again.";
            failure.advice = Some(advice.into());
        }
        _ => {}
    }
    failure
}
