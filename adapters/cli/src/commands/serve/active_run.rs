//! A run that this process is executing, as the requests that wait for it see it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use smol::channel::{self, Receiver, Sender};
use smol::lock::OnceCell;
use stepgraph_engine::{AttemptId, Notice, Plan, Signal, Update};
use stepgraph_schema::model::Action;

use super::ending::Ending;
use crate::mcp_server::service::Progress;

pub(super) struct ActiveRun {
    pub(super) ending: OnceCell<Ending>,
    /// The run's observer must be `Send`.
    state: Mutex<State>,
    /// Closing it drains the run.
    drain: (Sender<()>, Receiver<()>),
    has_one_submit: bool,
}

#[derive(Default)]
struct State {
    listeners: Vec<Progress>,
    message: Option<String>,
    is_abandoned: bool,
    /// The submit in flight, if the pipeline has no other.
    submit: Option<AttemptId>,
}

impl ActiveRun {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            ending: OnceCell::new(),
            state: Mutex::default(),
            drain: channel::bounded(1),
            has_one_submit: has_one_submit(plan),
        }
    }

    pub(super) fn add_listener(&self, progress: Progress) {
        let listeners = &mut self.state().listeners;
        listeners.retain(|listener| !listener.is_closed());
        listeners.push(progress);
    }

    /// The latest progress.
    pub(super) fn message(&self) -> Option<String> {
        self.state().message.clone()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.state().is_abandoned
    }

    /// An abandoned run drains. If its only submit is in flight, it first waits for the reply,
    /// since a drain would leave a slow one in doubt.
    pub(super) fn set_abandoned(&self, is_abandoned: bool) {
        let mut state = self.state();
        state.is_abandoned = is_abandoned;
        self.drain_if_due(&state);
    }

    pub(super) fn drain(&self) {
        self.drain.0.close();
    }

    pub(super) async fn draining(&self) -> Signal {
        let _closed = self.drain.1.recv().await;
        Signal::Interrupt
    }

    pub(super) fn observe(&self, notice: &Notice, plan: &Plan) {
        let mut state = self.state();
        match notice {
            Notice::Sent {
                attempt,
                repeatable: false,
                ..
            } if self.has_one_submit => {
                state.submit = Some(*attempt);
            }
            Notice::Settled { attempt, .. } | Notice::Cancelled { attempt, .. } => {
                state.submit.take_if(|submit| submit == attempt);
                self.drain_if_due(&state);
            }
            _ => {}
        }
        if let Some(message) = progress_message(notice, plan) {
            for listener in &state.listeners {
                listener.report(&message);
            }
            state.message = Some(message);
        }
    }

    fn drain_if_due(&self, state: &State) {
        if state.is_abandoned && state.submit.is_none() {
            self.drain();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether at most one call can start a job, so that its reply cannot set off another.
fn has_one_submit(plan: &Plan) -> bool {
    let steps = plan.command().pipeline().steps.iter();
    let submits = steps.map(|step| match &step.action {
        Action::Call(call) => usize::from(call.poll.is_none() && !call.idempotent),
        Action::ForEach(_) => 2,
        Action::Download(_) | Action::Save(_) => 0,
    });
    submits.sum::<usize>() <= 1
}

fn progress_message(notice: &Notice, plan: &Plan) -> Option<String> {
    let (step, message) = match notice {
        Notice::Waiting { step, status, .. } if status.is_empty() => (*step, "waiting".to_owned()),
        Notice::Waiting { step, status, .. } => (*step, status.to_string()),
        Notice::Retrying { step, cause, .. } => (*step, format!("{cause}; trying again")),
        Notice::Done { step, .. } if step.item().is_none() => (*step, "done".to_owned()),
        Notice::Items {
            step, done, total, ..
        } => (*step, format!("{done} of {total} items")),
        Notice::Progress {
            attempt, update, ..
        } => match update {
            Update::Message(message) | Update::Warning(message) => {
                (attempt.step(), message.clone())
            }
            Update::Bytes { received, .. } => (attempt.step(), format!("{received} bytes")),
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("{}: {message}", plan.describe(step)))
}
