//! The attempts at fetching one URL into one file.

use super::exchange::wrong_reply;
use super::retry::Strikes;
use super::{Attempt, Context, Input, Next, Purpose, advised};
use crate::eval::excerpt;
use crate::time::Millis;
use crate::{Cause, Download, Failure, FailureKind, Fault, Reply, Request, Target, Update};

const ATTEMPTS: u32 = 5;
const STALL: Millis = Millis::seconds(60);

pub(crate) struct Transfer {
    pub(super) url: String,
    target: Target,
    validator: Option<String>,
    /// The most bytes that the partial file has held.
    furthest: u64,
    got_further: bool,
    strikes: Strikes,
}

pub(super) enum Fetched {
    Pending(Next),
    File {
        path: String,
        size: u64,
    },
    /// The link is refused, gone or out of reach, as an expired one is.
    DeadLink(Box<Failure>),
}

pub(super) fn is_web_url(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| {
        ["http", "https"]
            .iter()
            .any(|web| scheme.eq_ignore_ascii_case(web))
    })
}

impl Transfer {
    pub(super) fn new(url: String, target: Target) -> Self {
        Self {
            url,
            target,
            validator: None,
            furthest: 0,
            got_further: false,
            strikes: Strikes::default(),
        }
    }

    pub(super) fn reopen(&mut self) {
        self.strikes = Strikes::default();
    }

    pub(super) fn note_progress(&mut self, update: &Update) {
        match update {
            Update::Validator(validator) => self.validator.clone_from(validator),
            Update::Bytes { received, .. } if *received > self.furthest => {
                self.furthest = *received;
                self.got_further = true;
            }
            _ => {}
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        headers: Vec<(String, String)>,
        input: Input,
    ) -> Result<Fetched, Box<Failure>> {
        match input {
            Input::Admitted { .. } => self.request(cx, headers).map(Fetched::Pending),
            Input::Settled(Ok(Reply::File { path, size })) => Ok(Fetched::File { path, size }),
            Input::Settled(outcome) => self.faulted(cx, outcome.err().unwrap_or_else(wrong_reply)),
        }
    }

    fn request(
        &mut self,
        cx: &Context<'_>,
        headers: Vec<(String, String)>,
    ) -> Result<Next, Box<Failure>> {
        if !is_web_url(&self.url) {
            let cause = format!(
                "\"{}\" is not an http or https URL",
                excerpt(&self.url, 200)
            );
            return Err(advised(
                FailureKind::Download,
                cause,
                "Check the step's `downloadURLField`.",
            ));
        }
        self.got_further = false;
        let download = Download {
            url: self.url.clone(),
            headers,
            target: self.target.clone(),
            validator: self.validator.clone(),
        };
        Ok(Next::Send(Attempt {
            request: Request::Download(Box::new(download)),
            patience: cx.step.timeout.map_or(STALL, Millis::from),
            purpose: Purpose::Fetch,
        }))
    }

    fn faulted(&mut self, cx: &mut Context<'_>, fault: Fault) -> Result<Fetched, Box<Failure>> {
        if matches!(fault.cause, Cause::Http(401 | 403 | 404 | 410)) {
            return Ok(Fetched::DeadLink(file_failure(&fault)));
        }
        if !fault.is_passing() {
            return Err(file_failure(&fault));
        }
        if self.got_further {
            self.strikes = Strikes::default();
        } else if !self.strikes.allow_another(&cx.step.retry, ATTEMPTS) {
            let failure = self.strikes.give_up(file_failure(&fault));
            // A local server that was started again has its files on another port.
            return match fault.cause {
                Cause::NotSent => Ok(Fetched::DeadLink(failure)),
                _ => Err(failure),
            };
        }
        let at_least = fault.requested_delay();
        Ok(Fetched::Pending(self.strikes.pause(
            cx,
            fault.message,
            at_least,
        )))
    }
}

pub(super) fn file_failure(fault: &Fault) -> Box<Failure> {
    let advice = match fault.cause {
        Cause::File => "Make room or fix the output's permissions.",
        _ => "The job itself is done, and only its file is missing. Check the link.",
    };
    advised(FailureKind::Download, &fault.message, advice)
}
