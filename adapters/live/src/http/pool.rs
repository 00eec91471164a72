//! Idle connections, and which request may reuse one.
//!
//! A server may close an idle connection just as a request is on its way. The client cannot tell
//! that from a lost reply, so a request that is not safe to repeat would end in doubt. No
//! keep-alive time can be assumed, so the pool measures it: a connection that is still open after
//! some idle time proves that its origin waits at least that long.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use hyper::body::Incoming;

use super::connection::Connection;

/// As many as a run has requests in flight.
const MAX_IDLE: usize = 128;
/// Node, Apache and uvicorn close after 5 s.
const MAX_IDLE_TIME: Duration = Duration::from_secs(4);
/// The same for a request that is not repeatable. A gateway may drop a connection without closing
/// it, which the pool cannot measure, and only calls in quick succession gain much from reuse.
const MAX_IDLE_TIME_UNREPEATABLE: Duration = Duration::from_millis(200);
/// Only this share of a keep-alive time is used, since servers' timers are coarse.
const SAFETY_FACTOR: u32 = 2;
const MAX_UNREAD_CHUNKS: usize = 8;

/// Connections expire when the pool is next used, so it needs no timer.
#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: VecDeque<IdleConnection>,
    /// For each origin, the longest idle time after which a connection was still open.
    proven_keep_alive: HashMap<String, Duration>,
}

struct IdleConnection {
    origin: String,
    connection: Connection,
    returned_at: Instant,
    /// What is unread of the last response, usually just its end.
    unread: Incoming,
    /// When that end was seen. The server's idle timer started no later.
    drained_at: Option<Instant>,
}

impl Pool {
    pub(super) fn take(&self, origin: &str, is_repeatable: bool) -> Option<Connection> {
        let mut state = self.lock();
        let (keep_alive, max_idle_time) = if is_repeatable {
            (Duration::MAX, MAX_IDLE_TIME)
        } else {
            (state.measure_keep_alive(origin), MAX_IDLE_TIME_UNREPEATABLE)
        };
        let fits = |idle: &IdleConnection| {
            idle.origin == origin
                && idle.returned_at.elapsed() <= max_idle_time
                && idle.is_well_within(keep_alive)
        };
        loop {
            let position = state.idle.iter().rposition(fits)?;
            let mut idle = state.idle.remove(position)?;
            if state.probe(&mut idle) {
                return Some(idle.connection);
            }
        }
    }

    pub(super) fn put(&self, origin: String, connection: Connection, unread: Incoming) {
        let mut idle = IdleConnection {
            origin,
            connection,
            returned_at: Instant::now(),
            unread,
            drained_at: None,
        };
        idle.poll_ready();
        if idle.connection.is_closed() {
            return;
        }
        let mut state = self.lock();
        if state.idle.len() == MAX_IDLE {
            // The oldest stays, since it proves the longest keep-alive time.
            state.idle.remove(1);
        }
        state.idle.push_back(idle);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_expired = |idle: &mut IdleConnection| idle.returned_at.elapsed() > MAX_IDLE_TIME;
        while state.idle.pop_front_if(is_expired).is_some() {}
        state
    }
}

impl State {
    /// Probes the origin's oldest open connection, and gives the keep-alive time proven so far.
    fn measure_keep_alive(&mut self, origin: &str) -> Duration {
        while let Some(position) = self.idle.iter().position(|idle| idle.origin == origin)
            && let Some(mut oldest) = self.idle.remove(position)
        {
            if self.probe(&mut oldest) {
                self.idle.insert(position, oldest);
                break;
            }
        }
        let proven = self.proven_keep_alive.get(origin);
        proven.copied().unwrap_or_default()
    }

    /// Whether `idle` can take a request. Notes what that shows of its origin's keep-alive time.
    fn probe(&mut self, idle: &mut IdleConnection) -> bool {
        let idle_time = idle.drained_at.map(|time| time.elapsed());
        let is_ready = idle.poll_ready();
        if let Some(idle_time) = idle_time {
            let proven = self.proven_keep_alive.entry(idle.origin.clone());
            let proven = proven.or_default();
            if is_ready {
                *proven = idle_time.max(*proven);
            } else if idle_time < *proven {
                // The server now closes sooner than it did.
                *proven = Duration::ZERO;
            }
        }
        is_ready
    }
}

impl IdleConnection {
    /// The time counts from the last request, not from its response. The server's idle timer cannot
    /// have run longer than that when the next request arrives, however far away the server is.
    fn is_well_within(&self, keep_alive: Duration) -> bool {
        let announced = self.connection.announced_timeout.unwrap_or(Duration::MAX);
        self.connection.last_request.elapsed() < keep_alive.min(announced) / SAFETY_FACTOR
    }

    /// Reads what has arrived meanwhile, without waiting.
    fn poll_ready(&mut self) -> bool {
        let context = &mut Context::from_waker(Waker::noop());
        for _ in 0..MAX_UNREAD_CHUNKS {
            match self.connection.poll_chunk(&mut self.unread, context) {
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(None) => {
                    self.drained_at.get_or_insert_with(Instant::now);
                    return self.connection.is_ready(context);
                }
                Poll::Ready(Some(Err(_))) | Poll::Pending => break,
            }
        }
        false
    }
}
