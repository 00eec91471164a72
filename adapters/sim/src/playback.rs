//! Delivers the response to one request in virtual time.

use std::future::pending;
use std::time::Duration;

use stepgraph_engine::{Cause, Clock, Fault, Progress, Reply, Update};

use crate::VirtualClock;
use crate::script::DEFAULT_SIZE;

/// How often a slow download reports, unless that would be more than [`MAX_REPORTS`] times.
const REPORT_EVERY: Duration = Duration::from_millis(500);
const MAX_REPORTS: u32 = 100_000;

/// What a request gets, and how long that takes.
#[derive(Clone, Debug)]
pub(crate) struct Playback {
    /// Without one, the request hangs.
    pub(crate) outcome: Option<Result<Reply, Fault>>,
    pub(crate) delay: Duration,
    pub(crate) transfer: Option<Transfer>,
    /// The request has a file, which is being sent during the delay.
    pub(crate) uploads: bool,
}

/// The body of a download, which arrives evenly over the delay.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub(crate) received: u64,
    total: Option<u64>,
    /// The name in `Content-Disposition`.
    pub(crate) offered_name: Option<String>,
    pub(crate) validator: String,
}

impl Playback {
    pub(crate) fn hang() -> Self {
        Self {
            outcome: None,
            delay: Duration::ZERO,
            transfer: None,
            uploads: false,
        }
    }

    pub(crate) fn reply(reply: Reply) -> Self {
        Self {
            outcome: Some(Ok(reply)),
            ..Self::hang()
        }
    }

    pub(crate) fn fault(fault: Fault) -> Self {
        Self {
            outcome: Some(Err(fault)),
            ..Self::hang()
        }
    }

    pub(crate) fn cut(received: u64) -> Self {
        let message = format!("the body was cut after {received} bytes");
        Self {
            transfer: Some(Transfer::new(received, None, None)),
            ..Self::fault(Fault::new(Cause::Lost, message))
        }
    }

    pub(crate) async fn play(
        self,
        clock: &VirtualClock,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        if let Some(transfer) = self.transfer {
            progress.report(Update::Validator(Some(transfer.validator.clone())));
            transfer.play(self.delay, clock, progress).await;
        } else if self.uploads && !self.delay.is_zero() {
            let transfer = Transfer::new(DEFAULT_SIZE, Some(DEFAULT_SIZE), None);
            transfer.play(self.delay, clock, progress).await;
        } else if !self.delay.is_zero() {
            let due = clock.now().saturating_add(self.delay);
            clock.sleep_until(due).await;
        }
        match self.outcome {
            Some(outcome) => outcome,
            None => pending().await,
        }
    }
}

impl Transfer {
    pub(crate) fn new(received: u64, total: Option<u64>, offered_name: Option<&str>) -> Self {
        Self {
            received,
            total,
            offered_name: offered_name.map(Into::into),
            validator: "\"simulated\"".into(),
        }
    }

    async fn play(self, delay: Duration, clock: &VirtualClock, progress: &Progress) {
        let start = clock.now();
        let wanted = delay.as_millis().div_ceil(REPORT_EVERY.as_millis());
        let reports = wanted.clamp(1, MAX_REPORTS.into()) as u32;
        for report in 1..=reports {
            // Counted back from the end, so that rounding cannot change the delay.
            let passed = delay - delay / reports * (reports - report);
            clock.sleep_until(start.saturating_add(passed)).await;
            let share = u128::from(self.received) * u128::from(report) / u128::from(reports);
            progress.report(Update::Bytes {
                received: share as u64,
                total: self.total,
            });
        }
    }
}
