//! SIGINT, SIGTERM and SIGHUP, as a future.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level::pipe};
use smol::Async;
use stepgraph_engine::{Failure, FailureKind, Signal};

use crate::error::Error;

/// Handlers cannot be removed, so those of an earlier listener must know of a later one.
static UNHEEDED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// While this lives a signal only ends [`Signals::next`], so that children can be stopped first.
/// Once it is dropped, a signal ends the process at once.
pub(crate) struct Signals {
    /// Never drained, so a signal stays visible to everyone who waits for one.
    raised: Async<UnixStream>,
    terminated: Arc<AtomicBool>,
}

impl Signals {
    pub(crate) fn listen() -> Result<Self, Error> {
        Self::register().map_err(|cause| {
            Error::invalid(format!("cannot listen for signals: {cause}"))
                .advise("raise the limit on open files")
        })
    }

    fn register() -> io::Result<Self> {
        let (raised, raise) = UnixStream::pair()?;
        let signals = Self {
            raised: Async::new(raised)?,
            terminated: Arc::default(),
        };
        let hangup = (!ignores_hangup()).then_some(SIGHUP);
        for number in [SIGINT, SIGTERM].into_iter().chain(hangup) {
            let code = 128 + if number == SIGINT { SIGINT } else { SIGTERM };
            flag::register_conditional_shutdown(number, code, UNHEEDED.clone())?;
            if number != SIGINT {
                flag::register(number, signals.terminated.clone())?;
            }
            pipe::register(number, raise.try_clone()?)?;
        }
        UNHEEDED.store(false, Ordering::SeqCst);
        Ok(signals)
    }

    /// Ends once a signal has come, and from then on at once.
    pub(crate) async fn next(&self) -> Signal {
        if self.raised.readable().await.is_err() {
            std::future::pending::<()>().await;
        }
        if self.terminated.load(Ordering::SeqCst) {
            Signal::Terminate
        } else {
            Signal::Interrupt
        }
    }

    /// Does `work`, unless a signal comes first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let stop = async {
            let kind = FailureKind::Interrupted(self.next().await);
            Err(Failure::new(kind, "interrupted"))
        };
        smol::future::or(stop, async { Ok(work.await) }).await
    }

    /// Blocks until `stream` can take a line. False if a signal came and it still cannot, as
    /// behind a pager that has stopped reading.
    pub(crate) fn await_room(&self, stream: impl AsFd) -> bool {
        let mut watched = [
            PollFd::new(&stream, PollFlags::OUT),
            PollFd::new(&self.raised, PollFlags::IN),
        ];
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        polled.is_err() || !watched[0].revents().is_empty()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        UNHEEDED.store(true, Ordering::SeqCst);
    }
}

/// Whether we run under the likes of `nohup`, which a handler would undo.
///
/// Only Linux tells without `unsafe`. Elsewhere the sign is that `nohup` leaves no terminal.
fn ignores_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()) {
        Some(mask) => mask & (1 << (SIGHUP - 1)) != 0,
        None => !io::stdout().is_terminal() && !io::stderr().is_terminal(),
    }
}
