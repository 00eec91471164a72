//! Pacing the requests of any number of runs, with one limiter for each server.
//!
//! A step asks for a permit before it sends, so a request that waits is in no journal and has no
//! timeout running. The permit is an event, so a replay needs no limiter.

mod client;
mod pace;
mod queue;
mod throttle;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stepgraph_schema::Rate;

pub(crate) use self::client::Client;
use self::queue::Limiter;

type SharedLimiter = Arc<Mutex<Limiter>>;

/// The rate limiters of servers, by name. Clones share them.
///
/// Give it to the [`Driver`](crate::Driver::limiters) of every run that calls those servers. The
/// drivers' clocks must agree, and each run must be [`paced`](crate::StopPolicy::paced). A
/// server's limit is learnt from its 429s, unless it is declared.
#[derive(Clone, Default)]
pub struct Limiters(Arc<Mutex<BTreeMap<Arc<str>, SharedLimiter>>>);

impl Limiters {
    /// Limiters that know of no limit yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends `server` no more than `rate`, evenly spaced, also in the runs that are under way.
    pub fn declare(&self, server: &str, rate: Rate) {
        lock(&self.get(&server.into())).declare(rate.per_second());
    }

    fn get(&self, server: &Arc<str>) -> SharedLimiter {
        Arc::clone(lock(&self.0).entry(server.clone()).or_default())
    }
}

/// Counts the requests to `server` together with those that `other` has for `other_name`.
pub fn share_limiter(limiters: &Limiters, server: &str, other: &Limiters, other_name: &str) {
    let limiter = other.get(&other_name.into());
    lock(&limiters.0).insert(server.into(), limiter);
}

impl fmt::Debug for Limiters {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Limiters").finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
