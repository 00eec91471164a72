//! What a node does about its server's rate limit: wait for a permit, and try again after a 429.

use std::sync::Arc;

use stepgraph_schema::model;

use super::{Context, Next, Purpose};
use crate::time::Millis;
use crate::{Cause, Failure, Fault, Request};

/// Where the step's present request stands with the limiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pacing {
    Unpaced,
    NeedsPermit,
    Granted {
        waited: Millis,
        /// A 429 to this request uses up no attempt.
        forgives_refusal: bool,
    },
}

impl Context<'_> {
    /// What to answer in place of sending, if the step has no permit yet. It is then admitted
    /// again, so nothing may have been counted as sent.
    pub(super) fn await_permit(&self, server: &Arc<str>, purpose: Purpose) -> Option<Next> {
        (self.pacing == Pacing::NeedsPermit).then(|| Next::AwaitPermit(server.clone(), purpose))
    }

    /// The same for `call`. If that names no API, the origin of its URL stands for the server.
    pub(super) fn await_call_permit(
        &self,
        call: &model::Call,
        purpose: Purpose,
        build: impl FnOnce() -> Result<Request, Box<Failure>>,
    ) -> Result<Option<Next>, Box<Failure>> {
        let server = match call.server() {
            _ if self.pacing != Pacing::NeedsPermit => return Ok(None),
            Some(server) => server.clone(),
            None => origin_of(&build()?).unwrap_or_default().into(),
        };
        Ok(self.await_permit(&server, purpose))
    }

    /// How long the step waited for its permit.
    pub(super) fn permit_wait(&self) -> Millis {
        match self.pacing {
            Pacing::Granted { waited, .. } => waited,
            Pacing::Unpaced | Pacing::NeedsPermit => Millis(0),
        }
    }

    /// When to try again, if `fault` is a 429 that uses up no attempt. The limiter does the
    /// backing off.
    pub(super) fn forgiven_delay(&self, fault: &Fault) -> Option<Millis> {
        let is_forgiven = matches!(
            self.pacing,
            Pacing::Granted {
                forgives_refusal: true,
                ..
            }
        );
        let retry = &self.step.retry;
        let own_delay = retry.delay.map(Millis::from).unwrap_or_default();
        (is_forgiven && fault.cause == Cause::Http(429) && retry.attempts.is_none())
            .then(|| fault.requested_delay().max(own_delay))
    }

    pub(super) fn retry_if_forgiven(&mut self, fault: &Fault) -> Option<Next> {
        let delay = self.forgiven_delay(fault)?;
        Some(self.retry_at(self.now + delay, fault.message.clone()))
    }
}

fn origin_of(request: &Request) -> Option<String> {
    let Request::Http(call) = request else {
        return None;
    };
    Some(
        url::Url::parse(&call.url)
            .ok()?
            .origin()
            .ascii_serialization(),
    )
}
