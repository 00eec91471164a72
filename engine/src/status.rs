//! Where a run stands, as its journal tells it.

use std::time::SystemTime;

use crate::{Doubt, Job, StepId};

/// A run at the end of its journal, whether or not it has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunStatus {
    /// When it began, if its host gave the time.
    pub started: Option<SystemTime>,
    /// Every step so far, with the nested steps of each item before their for-each.
    pub steps: Vec<StepStatus>,
    /// The jobs that were started, and neither collected, cancelled nor seen to fail.
    pub jobs: Vec<Job>,
    /// The calls in doubt. While the run goes on, those that await their reply are among them.
    pub doubts: Vec<Doubt>,
}

/// One step of a [`RunStatus`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepStatus {
    /// Which step, and for which item.
    pub step: StepId,
    /// How far it has got.
    pub state: StepState,
    /// The id of the job that it belongs to, if one is known.
    pub job_id: Option<String>,
    /// The file that it saved.
    pub file: Option<String>,
    /// Why it last failed.
    pub error: Option<String>,
}

/// How far a step has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepState {
    /// It has sent nothing yet.
    Pending,
    /// It has begun and not ended.
    Running,
    /// It has its value.
    Done,
    /// Its `when` was false.
    Skipped,
    /// It ended with an error.
    Failed,
    /// Its call may or may not have run.
    Unknown,
    /// The job that it waited for was cancelled.
    Cancelled,
}

impl StepState {
    /// Its name in the command line's output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
            Self::Cancelled => "cancelled",
        }
    }
}
