//! Whether this worker still has its row.

use std::time::Duration;

use temporalio_client::errors::AsyncActivityError;
use temporalio_client::{ActivityIdentifier, Client};
use temporalio_sdk::activities::ActivityContext;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::workflows::HEARTBEAT_TIMEOUT;

const INTERVAL: Duration = Duration::from_secs(3);
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Held,
    /// The row is to be stopped, and nobody else has it.
    Stopping,
    /// Another worker may have the row.
    Lost,
}

/// The SDK's heartbeats give no answer, so this sends its own beside them.
pub(super) struct Heartbeat {
    ctx: ActivityContext,
    client: Client,
    hold: watch::Sender<Hold>,
    last_answered: watch::Sender<Instant>,
}

impl Heartbeat {
    pub(super) fn new(ctx: ActivityContext) -> Self {
        Self {
            client: ctx.client(),
            ctx,
            hold: watch::Sender::new(Hold::Held),
            last_answered: watch::Sender::new(Instant::now()),
        }
    }

    /// Ends only once the row is lost.
    pub(super) async fn keep_beating(&self) {
        loop {
            sleep(INTERVAL).await;
            let _ = self.ctx.record_heartbeat(()).await;
            if !self.confirm().await {
                return;
            }
        }
    }

    /// Whether Temporal says now that the row is this worker's. If so, whoever takes it over
    /// later finds every record that was stored before.
    pub(super) async fn confirm(&self) -> bool {
        let token = ActivityIdentifier::from_task_token(self.ctx.info().task_token.clone().into());
        let activity = self.client.get_async_activity_handle(token);
        while *self.hold.borrow() != Hold::Lost {
            let (sent, deadline) = (
                Instant::now(),
                *self.last_answered.borrow() + HEARTBEAT_TIMEOUT,
            );
            let beating = activity.heartbeat(None::<()>, Default::default());
            match timeout_at(deadline, beating).await {
                Ok(Ok(answer)) => {
                    self.last_answered
                        .send_modify(|last| *last = sent.max(*last));
                    if answer.cancel_requested {
                        self.weaken(Hold::Stopping);
                    }
                    return true;
                }
                Ok(Err(AsyncActivityError::NotFound(_))) | Err(_) => self.weaken(Hold::Lost),
                Ok(Err(_)) => sleep(RETRY_DELAY).await,
            }
        }
        false
    }

    pub(super) fn stop(&self) {
        self.weaken(Hold::Stopping);
    }

    /// Ready once the row has to drain: it is lost or cancelled, or the worker is shutting down.
    pub(super) async fn stopped(&self) {
        let mut hold = self.hold.subscribe();
        tokio::select! {
            () = self.ctx.cancelled() => {}
            _ = hold.wait_for(|hold| *hold != Hold::Held) => {}
        }
    }

    fn weaken(&self, hold: Hold) {
        self.hold.send_modify(|now| *now = hold.max(*now));
    }
}
