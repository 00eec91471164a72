//! A save step: write a value, or what a `resource_link` points at, to a file.

use std::sync::Arc;

use stepgraph_schema::model::{self, Action, Step, is_web_url};

use super::download::{Download, file_value};
use super::exchange::{request_timeout, unexpected_reply};
use super::link::Link;
use super::payload::{Content, payload, resource};
use super::retry::{CALL_ATTEMPTS, RetryState};
use super::source::sources;
use super::target::{required_output, target};
use super::transfer::{Transfer, file_failure};
use super::{Context, Next, NodeInput, NodeResult, Outgoing, Purpose, advised};
use crate::eval::exists;
use crate::plan::nested;
use crate::rules::Rules;
use crate::time::Millis;
use crate::{Failure, FailureKind, Reply, Request, Target};

const SAVE_TIMEOUT: Millis = Millis::seconds(3600);

#[derive(Default)]
pub(crate) enum Save {
    #[default]
    Unstarted,
    Writing(Box<crate::Save>),
    Fetching(Box<Download>),
    Reading(Box<Read>),
}

/// A linked resource that only its MCP server can give.
pub(crate) struct Read {
    server: Arc<str>,
    uri: String,
    target: Target,
    retries: RetryState,
}

impl Save {
    pub(super) fn transfer(&mut self) -> Option<&mut Transfer> {
        match self {
            Self::Fetching(download) => download.transfer(),
            _ => None,
        }
    }

    pub(super) fn reopen(&mut self, save: &model::Save, rules: &Rules) {
        match self {
            Self::Fetching(download) => download.reopen(Link::Block(save), rules),
            _ => *self = Self::Unstarted,
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        save: &model::Save,
        input: NodeInput,
    ) -> NodeResult {
        match (&mut *self, input) {
            (Self::Unstarted, input) => {
                *self = Self::start(cx, save)?;
                self.handle(cx, save, input)
            }
            (Self::Fetching(download), input) => download.handle(cx, Link::Block(save), input),
            (Self::Writing(file), NodeInput::Admitted { .. }) => {
                Ok(write(cx, crate::Save::clone(file)))
            }
            (Self::Writing(_), NodeInput::Settled(Ok(Reply::File { path, size }))) => Ok(
                Next::Done(file_value(cx.job, None, Some((path, size))).into()),
            ),
            (Self::Writing(_), NodeInput::Settled(outcome)) => Err(file_failure(
                &outcome.err().unwrap_or_else(unexpected_reply),
            )),
            (Self::Reading(read), NodeInput::Admitted { .. }) => {
                if let Some(next) = cx.await_permit(&read.server, Purpose::Fetch) {
                    return Ok(next);
                }
                let request = Request::Resource {
                    server: read.server.clone(),
                    uri: read.uri.clone(),
                };
                Ok(send(request, request_timeout(cx, SAVE_TIMEOUT)))
            }
            (Self::Reading(read), NodeInput::Settled(Ok(Reply::Result(result)))) => {
                let bytes = resource(&result, &read.uri).map_err(unusable)?.into();
                *self = Self::Writing(Box::new(crate::Save {
                    bytes,
                    target: read.target.clone(),
                }));
                Ok(Next::WaitUntil(cx.now))
            }
            (Self::Reading(read), NodeInput::Settled(outcome)) => {
                let fault = outcome.err().unwrap_or_else(unexpected_reply);
                if let Some(next) = cx.retry_if_forgiven(&fault) {
                    return Ok(next);
                }
                if fault.is_transient() && read.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS)
                {
                    let at_least = fault.requested_delay();
                    return Ok(read.retries.pause(cx, fault.message, at_least));
                }
                Err(read.retries.give_up(fault.to_failure()))
            }
        }
    }

    fn start(cx: &mut Context<'_>, save: &model::Save) -> Result<Self, Box<Failure>> {
        let output = required_output(&cx.scope, &save.output_flag)
            .map_err(|cause| super::failure(FailureKind::Download, cause))?;
        let value = cx.scope.required_lazy(&save.value)?;
        let fail = |cause| match exists(&value.parse()) {
            true => unusable(cause),
            false => super::missing_value(cause),
        };
        let payload = payload(&value, save.format).map_err(fail)?;
        let target = target(cx, output, save.filename.as_ref(), payload.name)?;
        Ok(match payload.content {
            Content::Bytes(bytes) => Self::Writing(Box::new(crate::Save { bytes, target })),
            Content::Link(uri) if is_web_url(&uri) => {
                Self::Fetching(Box::new(Download::of_link(uri, target)))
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
                    retries: RetryState::default(),
                }))
            }
        })
    }
}

/// The server that a step's value came from.
fn server_of(step: &Step) -> Option<&Arc<str>> {
    match &nested(step).last().unwrap_or(step).action {
        Action::Call(call) => call.tool().map(|tool| &tool.server),
        _ => None,
    }
}

pub(super) fn write(cx: &Context<'_>, file: crate::Save) -> Next {
    let timeout = cx.step.timeout.map_or(SAVE_TIMEOUT, Millis::from);
    send(Request::Save(Box::new(file)), timeout)
}

fn send(request: Request, timeout: Millis) -> Next {
    Next::Send(Outgoing {
        request,
        timeout,
        purpose: Purpose::Fetch,
    })
}

fn unusable(cause: String) -> Box<Failure> {
    advised(FailureKind::Failed, cause, super::CORRECT_THE_ENVELOPE)
}
