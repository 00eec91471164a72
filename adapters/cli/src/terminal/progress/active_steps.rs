//! The state of the steps that are under way, one row for each.

use std::collections::BTreeMap;

use stepgraph_engine::{Notice, Plan, StepId, Update};

#[derive(Default)]
pub(super) struct ActiveSteps {
    rows: BTreeMap<usize, Row>,
}

/// A top-level step. All the items of a for-each share one row.
pub(super) struct Row {
    pub(super) name: String,
    /// The server's latest status or progress message.
    pub(super) status: String,
    pub(super) gauge: Gauge,
}

pub(super) enum Gauge {
    None,
    Bytes { received: u64, total: Option<u64> },
    Items { done: u64, total: u64 },
}

impl ActiveSteps {
    pub(super) fn rows(&self) -> impl Iterator<Item = (usize, &Row)> {
        self.rows.iter().map(|(step, row)| (*step, row))
    }

    /// Shows `row` in place of the first step's.
    pub(super) fn set_only(&mut self, row: Row) {
        self.rows.insert(0, row);
    }

    pub(super) fn update(&mut self, notice: &Notice, plan: &Plan) {
        match notice {
            Notice::Sent { attempt, .. } => {
                self.row(attempt.step(), plan);
            }
            Notice::Waiting { step, status, .. } => self.set_status(*step, status, plan),
            Notice::Progress {
                attempt, update, ..
            } => match *update {
                Update::Message(ref message) => self.set_status(attempt.step(), message, plan),
                Update::Bytes { received, total } if attempt.step().item().is_none() => {
                    self.row(attempt.step(), plan).gauge = Gauge::Bytes { received, total };
                }
                _ => {}
            },
            Notice::Items {
                step, done, total, ..
            } => {
                let (done, total) = (*done as u64, *total as u64);
                self.row(*step, plan).gauge = Gauge::Items { done, total };
            }
            Notice::Done { step, .. } | Notice::Skipped { step, .. } => self.remove(*step),
            Notice::Failed { failure, .. } => {
                failure.step.into_iter().for_each(|step| self.remove(step))
            }
            _ => {}
        }
    }

    fn row(&mut self, step: StepId, plan: &Plan) -> &mut Row {
        self.rows.entry(step.index()).or_insert_with(|| Row {
            name: plan.describe(step),
            status: String::new(),
            gauge: Gauge::None,
        })
    }

    fn set_status(&mut self, step: StepId, status: &str, plan: &Plan) {
        self.row(step, plan).status = match step.item() {
            Some(item) => format!("item {item}: {status}"),
            None => status.to_owned(),
        };
    }

    fn remove(&mut self, step: StepId) {
        if step.item().is_none() {
            self.rows.remove(&step.index());
        }
    }
}
