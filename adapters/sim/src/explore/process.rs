//! What happens to one simulated process, from a start or a resume to its end.

use std::task::Waker;
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Process {
    /// In real time.
    pub(super) started_at: Duration,
    /// Nothing that the process still does has any effect.
    pub(super) has_crashed: bool,
    pub(super) is_output_full: bool,
    pub(super) is_journal_full: bool,
    /// A write of the journal has failed, so the journal lacks the end of the run.
    pub(super) has_lost_records: bool,
    /// When a file or the journal first could not be written.
    pub(super) write_failed_at: Option<Duration>,
    /// The signal that lets calls in flight finish.
    pub(super) drain_at: Option<Duration>,
    /// The signal that ends the run at once.
    pub(super) stop_at: Option<Duration>,
    /// Woken when signals are scheduled.
    pub(super) waker: Option<Waker>,
}

impl Process {
    /// `None` if the process is to get a signal already.
    pub(super) fn schedule_signals(
        &mut self,
        first: Duration,
        second: Option<Duration>,
    ) -> Option<()> {
        if self.drain_at.or(self.stop_at).is_some() {
            return None;
        }
        (self.drain_at, self.stop_at) = (Some(first), second);
        self.waker.take().into_iter().for_each(Waker::wake);
        Some(())
    }
}
