//! SIGINT, SIGTERM and SIGHUP as futures, and SIGXFSZ.

use std::fs;
use std::future::pending;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level::pipe};
use smol::future::or;
use smol::lock::OnceCell;
use smol::{Async, Timer};
use stepgraph_engine::{Failure, FailureKind, Signal};

use crate::error::Error;

/// Signals this close together count as one. `timeout` signals both its child and the process
/// group, and a closing terminal sends SIGHUP twice.
const DEBOUNCE: Duration = Duration::from_millis(50);

/// Set while no [`Signals`] is alive. It is shared, because handlers cannot be removed.
static EXIT_ON_SIGNAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// While this lives a signal only completes its futures, so that children can be stopped first.
/// Once it is dropped, a signal ends the process at once.
pub(crate) struct Signals {
    /// Never read, so the first signal stays visible to everyone who waits for it.
    first: Async<UnixStream>,
    /// Emptied after the first signal, and then never read.
    later: Async<UnixStream>,
    debounced: OnceCell<()>,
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
        let (first, first_writer) = UnixStream::pair()?;
        let (later, later_writer) = UnixStream::pair()?;
        let signals = Self {
            first: Async::new(first)?,
            later: Async::new(later)?,
            debounced: OnceCell::new(),
            terminated: Arc::default(),
        };
        let hangup = (!ignores_hangup()).then_some(SIGHUP);
        for number in [SIGINT, SIGTERM].into_iter().chain(hangup) {
            let code = 128 + if number == SIGINT { SIGINT } else { SIGTERM };
            flag::register_conditional_shutdown(number, code, EXIT_ON_SIGNAL.clone())?;
            if number != SIGINT {
                flag::register(number, signals.terminated.clone())?;
            }
            pipe::register(number, later_writer.try_clone()?)?;
            pipe::register(number, first_writer.try_clone()?)?;
        }
        EXIT_ON_SIGNAL.store(false, Ordering::SeqCst);
        Ok(signals)
    }

    /// Ready once a signal has come.
    pub(crate) async fn first(&self) -> Signal {
        self.signal_on(&self.first).await
    }

    /// Ready from the moment at which another signal would count as a second one.
    pub(crate) async fn debounced(&self) {
        let debounce = || async {
            self.first().await;
            Timer::after(DEBOUNCE).await;
            // The socket does not block, so this ends with an error once it is empty.
            let _ = self.later.get_ref().read_to_end(&mut Vec::new());
        };
        self.debounced.get_or_init(debounce).await;
    }

    /// Ready once a second signal has come.
    pub(crate) async fn second(&self) -> Signal {
        self.debounced().await;
        self.signal_on(&self.later).await
    }

    async fn signal_on(&self, socket: &Async<UnixStream>) -> Signal {
        if socket.readable().await.is_err() {
            pending::<()>().await;
        }
        if self.terminated.load(Ordering::SeqCst) {
            Signal::Terminate
        } else {
            Signal::Interrupt
        }
    }

    /// Does `work`, unless a signal comes first.
    pub(crate) async fn interruptible<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let stop = async {
            let kind = FailureKind::Interrupted(self.first().await);
            Err(Failure::new(kind, "interrupted"))
        };
        or(stop, async { Ok(work.await) }).await
    }

    /// Does `cleanup`, unless a second signal comes first.
    pub(crate) async fn unless_repeated(&self, cleanup: impl Future<Output = ()>) {
        or(cleanup, async { _ = self.second().await }).await;
    }

    /// Blocks until `stream` can take a line. False if a signal came and it still cannot, as
    /// behind a pager that has stopped reading.
    pub(crate) fn wait_until_writable(&self, stream: impl AsFd) -> bool {
        let mut watched = [
            PollFd::new(&stream, PollFlags::OUT),
            PollFd::new(&self.first, PollFlags::IN),
        ];
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        polled.is_err() || !watched[0].revents().is_empty()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        EXIT_ON_SIGNAL.store(true, Ordering::SeqCst);
    }
}

/// Makes a write past `ulimit -f` fail with an error, instead of killing the process.
pub(crate) fn catch_file_size_signal() {
    // Without the handler a run still works, up to that limit.
    let _ = flag::register(SIGXFSZ, Arc::default());
}

/// Whether SIGHUP is ignored, as under `nohup`. A handler would undo that.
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
