//! What this process has seen of each job.

use std::collections::HashMap;

use serde::Serialize;

use super::job::{Job, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

pub(super) struct Record {
    pub(super) job: Job,
    pub(super) tag: Option<String>,
    polls_seen: u32,
    is_cancelled: bool,
}

impl Record {
    pub(super) fn status(&self) -> Status {
        match self.job.outcome {
            _ if self.is_cancelled => Status::Cancelled,
            Outcome::Success if self.polls_seen >= self.job.polls => Status::Succeeded,
            Outcome::Fail if self.polls_seen >= self.job.polls => Status::Failed,
            _ => Status::Running,
        }
    }

    pub(super) fn count_poll(&mut self) {
        self.polls_seen = self.polls_seen.saturating_add(1);
    }

    /// A job that has ended stays as it is.
    pub(super) fn cancel(&mut self) {
        self.is_cancelled |= self.status() == Status::Running;
    }
}

#[derive(Default)]
pub(super) struct Store {
    /// Oldest first.
    records: Vec<Record>,
    index_by_id: HashMap<String, usize>,
}

impl Store {
    /// Adds the job if it is new to this process.
    pub(super) fn record(&mut self, job: Job) -> &mut Record {
        let index = *self.index_by_id.entry(job.to_string()).or_insert_with(|| {
            self.records.push(Record {
                job,
                tag: None,
                polls_seen: 0,
                is_cancelled: false,
            });
            self.records.len() - 1
        });
        &mut self.records[index]
    }

    pub(super) fn records(&self) -> &[Record] {
        &self.records
    }
}
