//! A run's notices as the events of `--progress json`. docs/runs.md promises their keys.

use serde_json::Value;
use stepgraph_engine::{Notice, StepId, Update};

use crate::terminal::console;

/// In a batch, each event names its `row`.
pub(super) fn print(notice: &Notice, row: Option<&str>) {
    let print_event = |name, step: StepId, fields: Vec<(&'static str, Value)>| {
        let row = row.map(|key| ("row", key.into())).into_iter();
        console::event(
            name,
            row.chain([("step", step.to_string().into())]).chain(fields),
        );
    };
    let message = |text: &str| vec![("message", text.into())];
    let count = |done: Value, total: Value| vec![("done", done), ("total", total)];
    match notice {
        Notice::Sent { attempt, .. } => print_event("sent", attempt.step(), Vec::new()),
        Notice::Progress {
            attempt, update, ..
        } => match update {
            Update::Bytes { received, total } => {
                let fields = count((*received).into(), (*total).into());
                print_event("bytes", attempt.step(), fields);
            }
            Update::Message(text) => print_event("waiting", attempt.step(), message(text)),
            Update::Warning(text) => console::warn(text),
            _ => {}
        },
        Notice::Waiting { step, status, .. } => print_event("waiting", *step, message(status)),
        Notice::Retrying { step, cause, .. } => print_event("retrying", *step, message(cause)),
        Notice::Items {
            step, done, total, ..
        } => print_event("items", *step, count((*done).into(), (*total).into())),
        Notice::JobStarted { step, id, .. } => {
            print_event("job", *step, vec![("jobId", id.as_str().into())])
        }
        Notice::Done { step, .. } => print_event("done", *step, Vec::new()),
        Notice::Skipped { step, .. } => print_event("skipped", *step, Vec::new()),
        Notice::JobCancelled { step, .. } => print_event("cancelled", *step, Vec::new()),
        Notice::Failed { failure, .. } if let Some(step) = failure.step => {
            print_event("failed", step, message(&failure.message));
        }
        _ => {}
    }
}
