//! A virtual clock, which advances only when every future is waiting.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use stepgraph_engine::Clock;

use crate::{SimError, lock};

/// 2030-01-01T00:00:00Z, as the time since 1970.
pub(crate) const DEFAULT_START: Duration = Duration::from_secs(1_893_456_000);

/// A [`Clock`] that starts at zero and jumps to the next deadline. Clones share one time.
///
/// Its system time starts at the beginning of 2030 in UTC.
#[derive(Clone, Debug, Default)]
pub struct VirtualClock {
    timers: Arc<Mutex<Timers>>,
}

#[derive(Debug, Default)]
struct Timers {
    now: Duration,
    /// The system time at zero, if it has been set.
    start: Option<SystemTime>,
    /// By deadline, then by the order in which the sleeps began.
    sleepers: BTreeMap<(Duration, u64), Waker>,
    started: u64,
}

impl VirtualClock {
    /// A clock at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the date and time, which may go back. The clock's own time is not affected.
    pub(crate) fn set_system_time(&self, time: SystemTime) {
        let mut timers = lock(&self.timers);
        timers.start = time.checked_sub(timers.now);
    }

    /// Runs `future` on this thread, moving time on whenever it waits.
    ///
    /// # Errors
    ///
    /// [`SimError::Stuck`] if it waits for anything but this clock, since nothing else can wake it.
    pub fn block_on<F: Future>(&self, future: F) -> Result<F::Output, SimError> {
        let woken = Arc::new(Woken::default());
        let waker = Waker::from(Arc::clone(&woken));
        let mut context = Context::from_waker(&waker);
        let mut future = pin!(future);
        let mut due = Vec::new();
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
                return Ok(output);
            }
            while !woken.0.swap(false, Ordering::AcqRel) {
                self.advance(&mut due)?;
                due.drain(..).for_each(Waker::wake);
            }
        }
    }

    /// Advances to the next deadline. All its sleepers wake together, so a reply can tie with a
    /// timeout.
    fn advance(&self, due: &mut Vec<Waker>) -> Result<(), SimError> {
        let mut timers = lock(&self.timers);
        let Some((&(next, _), _)) = timers.sleepers.first_key_value() else {
            return Err(SimError::Stuck { at: timers.now });
        };
        timers.now = next;
        while let Some(first) = timers.sleepers.first_entry()
            && first.key().0 == next
        {
            due.push(first.remove());
        }
        Ok(())
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        lock(&self.timers).now
    }

    fn system_time(&self) -> Option<SystemTime> {
        let timers = lock(&self.timers);
        let start = timers
            .start
            .unwrap_or(SystemTime::UNIX_EPOCH + DEFAULT_START);
        start.checked_add(timers.now)
    }

    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> + Send {
        Sleep {
            timers: &self.timers,
            deadline,
            id: None,
        }
    }
}

struct Sleep<'a> {
    timers: &'a Mutex<Timers>,
    deadline: Duration,
    /// Set while it is registered in `Timers::sleepers`.
    id: Option<u64>,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut timers = lock(self.timers);
        if timers.now >= self.deadline {
            self.id = None;
            return Poll::Ready(());
        }
        timers.started += 1;
        let id = *self.id.get_or_insert(timers.started);
        let waker = context.waker().clone();
        timers.sleepers.insert((self.deadline, id), waker);
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            lock(self.timers).sleepers.remove(&(self.deadline, id));
        }
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}
