//! SIGINT and SIGTERM, as a future.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level::pipe};
use smol::Async;
use stepgraph_engine::{Failure, FailureKind, Signal};

use crate::error::Error;

/// While this lives a signal only ends [`Signals::next`], so that children can be stopped first.
/// Once it is dropped, a signal ends the process at once.
pub(crate) struct Signals {
    /// Never drained, so a signal stays visible to everyone who waits for one.
    raised: Async<UnixStream>,
    terminated: Arc<AtomicBool>,
    unheeded: Arc<AtomicBool>,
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
            unheeded: Arc::default(),
        };
        // A closing terminal must not orphan a server, and `nohup` leaves us no terminal.
        let hangup = io::stderr().is_terminal().then_some(SIGHUP);
        for number in [SIGINT, SIGTERM].into_iter().chain(hangup) {
            flag::register_conditional_shutdown(number, 128 + number, signals.unheeded.clone())?;
            if number != SIGINT {
                flag::register(number, signals.terminated.clone())?;
            }
            pipe::register(number, raise.try_clone()?)?;
        }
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
        self.unheeded.store(true, Ordering::SeqCst);
    }
}
