//! What a fault means, and how long to wait before trying again.

use std::sync::Arc;

use stepgraph_schema::model::Retry;

use super::{Context, Next};
use crate::time::Millis;
use crate::{Cause, Failure, FailureKind, Fault, Notice};

pub(super) const CALL_ATTEMPTS: u32 = 3;
const FIRST_DELAY: Millis = Millis(500);
const LONGEST_DELAY: Millis = Millis::seconds(300);

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const NO_SUCH_METHOD: i64 = -32601;

impl Fault {
    /// The same request may well work later.
    pub(super) fn is_passing(&self) -> bool {
        matches!(
            self.cause,
            Cause::NotSent | Cause::Lost | Cause::Http(408 | 429 | 500..)
        )
    }

    pub(super) fn surely_did_not_run(&self) -> bool {
        match self.cause {
            Cause::NotSent | Cause::Unusable | Cause::Auth => true,
            // 408, 424 and the unregistered codes above 431 can come after a proxy passed it on.
            Cause::Http(status) => matches!(status, 400..=407 | 409..=423 | 425..=431),
            // Tools raise the other codes themselves, at any point of their work.
            Cause::Rpc(code) => matches!(code, PARSE_ERROR | NO_SUCH_METHOD),
            Cause::Lost | Cause::Protocol | Cause::Failed | Cause::File => false,
        }
    }

    /// The server answered that the call failed, which is the tool's failure and not a doubt.
    pub(super) fn is_answer(&self) -> bool {
        matches!(self.cause, Cause::Rpc(_) | Cause::Failed) && !self.surely_did_not_run()
    }

    /// How long the server asked us to wait, within reason.
    pub(super) fn requested_delay(&self) -> Millis {
        self.retry_after
            .map(Millis::from)
            .unwrap_or_default()
            .min(LONGEST_DELAY)
    }

    /// The failure of an MCP request about which there is no doubt.
    pub(super) fn to_failure(&self) -> Box<Failure> {
        let (kind, advice) = match self.cause {
            Cause::Auth => (FailureKind::Auth, None),
            Cause::Http(401 | 403) => (FailureKind::Auth, Some("Check the server's credentials.")),
            Cause::File => (FailureKind::Download, None),
            _ if self.is_answer() && self.cause != Cause::Rpc(INVALID_REQUEST) => (
                FailureKind::Failed,
                Some("Check the step's tool and arguments."),
            ),
            _ => (
                FailureKind::Server,
                Some("Check that the server is up and configured rightly."),
            ),
        };
        let mut failure = super::failure(kind, &self.message);
        failure.advice = advice.map(str::to_owned);
        failure
    }
}

/// A run of failed attempts.
#[derive(Default)]
pub(super) struct Strikes {
    count: u32,
    last_delay: Option<Millis>,
}

impl Strikes {
    /// Starts the count again, and lets the delay go on growing.
    pub(super) fn forgive(&mut self) {
        self.count = 0;
    }

    /// Counts a failed attempt, and tells whether `retry` or the default allows another.
    pub(super) fn allow_another(&mut self, retry: &Retry, default_attempts: u32) -> bool {
        self.count = self.count.saturating_add(1);
        self.count < retry.attempts.unwrap_or(default_attempts)
    }

    pub(super) fn next_delay(&mut self, retry: &Retry) -> Millis {
        let first = retry.delay.map_or(FIRST_DELAY, Millis::from);
        let grown = self
            .last_delay
            .map_or(first, |last| last.times(retry.factor.unwrap_or(2.0)));
        let longest = retry
            .max_delay
            .map_or(LONGEST_DELAY.max(first), Millis::from);
        *self.last_delay.insert(grown.min(longest))
    }

    /// Waits out the next delay, or `at_least`.
    pub(super) fn pause(&mut self, cx: &mut Context<'_>, cause: String, at_least: Millis) -> Next {
        let delay = self.next_delay(&cx.step.retry).max(at_least);
        cx.retry_at(cx.now + delay, cause)
    }

    /// Adds the number of attempts to the failure that ends them.
    pub(super) fn give_up(&self, mut failure: Box<Failure>) -> Box<Failure> {
        if self.count > 1 {
            failure.message = format!("{} (after {} attempts)", failure.message, self.count);
        }
        failure
    }
}

impl Context<'_> {
    pub(super) fn retry_at(&mut self, moment: Millis, cause: String) -> Next {
        let delay = (moment - self.now).into();
        self.notices.push(Notice::Retrying {
            step: self.id,
            cause,
            delay,
        });
        Next::WaitUntil(moment)
    }

    pub(super) fn poll_at(&mut self, moment: Millis, status: Arc<str>) -> Next {
        let delay = (moment - self.now).into();
        self.notices.push(Notice::Waiting {
            step: self.id,
            status,
            delay,
        });
        Next::WaitUntil(moment)
    }
}
