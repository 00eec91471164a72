//! Signals for a child process and everything it started.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};
use smol::process::Child;

pub(crate) struct ProcessGroup(Mutex<Option<Pid>>);

impl ProcessGroup {
    pub(crate) fn of_leader(child: &Child) -> Self {
        let leader = i32::try_from(child.id()).ok().and_then(Pid::from_raw);
        Self(Mutex::new(leader))
    }

    pub(crate) fn terminate(&self) {
        if let Some(leader) = *self.leader() {
            kill_process_group(leader, Signal::TERM).ok();
        }
    }

    /// Acts only once, since the id may later be another group's.
    pub(crate) fn kill(&self) {
        if let Some(leader) = self.leader().take() {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }

    fn leader(&self) -> MutexGuard<'_, Option<Pid>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
