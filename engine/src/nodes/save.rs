//! A save step: write a value, or what a `resource_link` points at, to a file.

use std::sync::Arc;

use stepgraph_schema::model::{self, Action, Step};

use super::download::file_value;
use super::exchange::{patience, wrong_reply};
use super::payload::{Content, payload, resource};
use super::retry::{CALL_ATTEMPTS, Strikes};
use super::source::sources;
use super::target::{required_output, target};
use super::transfer::{Fetched, Transfer, file_failure, is_web_url};
use super::{Attempt, Context, Decision, Input, Next, Purpose, advised};
use crate::plan::nested;
use crate::time::Millis;
use crate::{Failure, FailureKind, Reply, Request, Target};

const PATIENCE: Millis = Millis::seconds(3600);

#[derive(Default)]
pub(crate) enum Save {
    #[default]
    Unstarted,
    Writing(Box<crate::Save>),
    Fetching(Box<Transfer>),
    Reading(Box<Read>),
}

/// A linked resource that only its MCP server can give.
pub(crate) struct Read {
    server: Arc<str>,
    uri: String,
    target: Target,
    strikes: Strikes,
}

impl Save {
    pub(super) fn transfer(&mut self) -> Option<&mut Transfer> {
        match self {
            Self::Fetching(transfer) => Some(transfer),
            _ => None,
        }
    }

    pub(super) fn reopen(&mut self) {
        match self {
            Self::Fetching(transfer) => transfer.reopen(),
            _ => *self = Self::Unstarted,
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        save: &model::Save,
        input: Input,
    ) -> Decision {
        let done = |cx: &Context<'_>, url, path, size| {
            Ok(Next::Done(file_value(cx.job, url, Some((path, size)))))
        };
        match (&mut *self, input) {
            (Self::Unstarted, input) => {
                *self = Self::start(cx, save)?;
                self.handle(cx, save, input)
            }
            (Self::Fetching(transfer), input) => match transfer.handle(cx, Vec::new(), input)? {
                Fetched::Pending(next) => Ok(next),
                Fetched::File { path, size } => done(cx, Some(transfer.url.clone()), path, size),
                Fetched::DeadLink(failure) => Err(failure),
            },
            (Self::Writing(file), Input::Admitted { .. }) => {
                let patience = cx.step.timeout.map_or(PATIENCE, Millis::from);
                Ok(send(Request::Save(file.clone()), patience))
            }
            (Self::Writing(_), Input::Settled(Ok(Reply::File { path, size }))) => {
                done(cx, None, path, size)
            }
            (Self::Writing(_), Input::Settled(outcome)) => {
                Err(file_failure(&outcome.err().unwrap_or_else(wrong_reply)))
            }
            (Self::Reading(read), Input::Admitted { .. }) => {
                let request = Request::Resource {
                    server: read.server.clone(),
                    uri: read.uri.clone(),
                };
                Ok(send(request, patience(cx, PATIENCE)))
            }
            (Self::Reading(read), Input::Settled(Ok(Reply::Result(result)))) => {
                let bytes = resource(&result, &read.uri).map_err(unusable)?.into();
                *self = Self::Writing(Box::new(crate::Save {
                    bytes,
                    target: read.target.clone(),
                }));
                Ok(Next::WaitUntil(cx.now))
            }
            (Self::Reading(read), Input::Settled(outcome)) => {
                let fault = outcome.err().unwrap_or_else(wrong_reply);
                if fault.is_passing() && read.strikes.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    let at_least = fault.requested_delay();
                    return Ok(read.strikes.pause(cx, fault.message, at_least));
                }
                Err(read.strikes.give_up(fault.to_failure()))
            }
        }
    }

    fn start(cx: &mut Context<'_>, save: &model::Save) -> Result<Self, Box<Failure>> {
        let output = required_output(&cx.scope, &save.output_flag)
            .map_err(|cause| super::failure(FailureKind::Download, cause))?;
        let payload = payload(&*cx.scope.required(&save.value)?, save.format).map_err(unusable)?;
        let target = target(cx, output, save.filename.as_ref(), payload.name)?;
        Ok(match payload.content {
            Content::Bytes(bytes) => Self::Writing(Box::new(crate::Save {
                bytes: bytes.into(),
                target,
            })),
            Content::Link(uri) if is_web_url(&uri) => {
                Self::Fetching(Box::new(Transfer::new(uri, target)))
            }
            Content::Link(uri) => {
                let origin = sources(cx, &save.value)
                    .into_iter()
                    .find_map(|id| server_of(cx.plan.step(id)?));
                let server = origin.unwrap_or(&save.server).clone();
                Self::Reading(Box::new(Read {
                    server,
                    uri,
                    target,
                    strikes: Strikes::default(),
                }))
            }
        })
    }
}

/// The server that a step's value came from.
fn server_of(step: &Step) -> Option<&Arc<str>> {
    match &nested(step).last().unwrap_or(step).action {
        Action::Call(call) => Some(&call.server),
        _ => None,
    }
}

fn send(request: Request, patience: Millis) -> Next {
    Next::Send(Attempt {
        request,
        patience,
        purpose: Purpose::Fetch,
    })
}

fn unusable(cause: String) -> Box<Failure> {
    advised(FailureKind::Failed, cause, super::CORRECT_THE_ENVELOPE)
}
