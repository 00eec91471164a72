//! A request that waits for a run, until the run ends, the time is up or the client leaves.

use std::time::Duration;

use smol::Timer;
use smol::channel::Receiver;
use smol::future::or;
use stepgraph_engine::{FailureKind, Signal};

use super::context::ServedRun;
use super::ending::{Ending, EndingKind};
use super::runs::{Runs, Standing};
use crate::error::Error;
use crate::mcp_server::service::Progress;

/// How often a run that another process is executing is looked at.
const BLOCKED_INTERVAL: Duration = Duration::from_millis(100);

/// The request's side of a wait.
pub(super) struct Waiter<'r> {
    pub(super) limit: Option<Duration>,
    pub(super) progress: Option<&'r Progress>,
    pub(super) cancelled: &'r Receiver<()>,
    /// Whether the request became the run's holder, and so must let go of it.
    pub(super) is_holder: bool,
}

pub(super) enum Waited {
    Ended(Ending),
    /// The time is up. The run goes on, and has made this progress.
    Running(Option<String>),
    /// See [`Standing::Gone`].
    Gone,
}

impl Waiter<'_> {
    /// An ending that this gives has been marked as delivered, unless the client has left.
    pub(super) async fn wait<'a>(
        &self,
        runs: &Runs<'a>,
        served: &ServedRun<'a>,
    ) -> Result<Waited, Error> {
        let left = async {
            let _closed = self.cancelled.recv().await;
            None
        };
        let timeout = async {
            self.limit.map_or_else(Timer::never, Timer::after).await;
            let message = runs.active(served).and_then(|active| active.message());
            Some(Ok(Waited::Running(message)))
        };
        let followed = async { Some(self.follow(runs, served).await) };
        let waited = or(left, or(followed, timeout)).await;
        if let Some(Ok(Waited::Ended(ending))) = &waited {
            // An error names its run, whose jobs the caller may want to cancel.
            if self.limit.is_some() && ending.keeps_journal {
                runs.context
                    .update(served, |record| record.is_detached = true);
            }
            runs.context.mark_delivered(served, ending);
        } else {
            let mut is_detached = matches!(waited, Some(Ok(Waited::Running(_))));
            runs.context.update(served, |record| {
                if self.is_holder {
                    runs.context.release(record);
                }
                record.is_detached |= is_detached;
                is_detached = record.is_detached;
            });
            if let Some(active) = runs.active(served).filter(|_| !is_detached) {
                active.set_abandoned(true);
            }
        }
        match waited {
            Some(waited) => waited,
            None => answer_on_stop(runs, served).await,
        }
    }

    async fn follow<'a>(&self, runs: &Runs<'a>, served: &ServedRun<'a>) -> Result<Waited, Error> {
        loop {
            match runs.advance(served)? {
                Standing::Ended(ending) => return Ok(Waited::Ended(ending)),
                Standing::Gone => return Ok(Waited::Gone),
                Standing::Blocked => _ = Timer::after(BLOCKED_INTERVAL).await,
                Standing::Active(active) => {
                    active.set_abandoned(false);
                    if let Some(progress) = self.progress {
                        active.add_listener(progress.clone());
                    }
                    // One that was draining when this request came is resumed in the next round.
                    let ending = active.ending.wait().await;
                    if ending.kind != EndingKind::Interrupted {
                        return Ok(Waited::Ended(ending.clone()));
                    }
                }
            }
        }
    }
}

/// A server that stops still answers, and names the jobs. A cancelled request gets no answer.
async fn answer_on_stop(runs: &Runs<'_>, served: &ServedRun<'_>) -> Result<Waited, Error> {
    if let Some(active) = runs.active(served).filter(|_| runs.is_stopping()) {
        return Ok(Waited::Ended(active.ending.wait().await.clone()));
    }
    let kind = FailureKind::Interrupted(Signal::Interrupt);
    Err(Error::new(kind, "the server is stopping").advise("repeat the call after its restart"))
}
