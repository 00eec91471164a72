//! A row while this worker runs it: what it may send, and what its workflow is told.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use stepgraph_engine::{Failure, FailureKind, Notice, Request, RowState, Update};
use stepgraph_live::internal::{Action, RowEnd, RowHost};

use super::commands::Offered;
use super::credentials::Credentials;
use super::heartbeat::Heartbeat;
use super::journal::Journal;
use super::{Observer, WorkerNotice};
use crate::messages::{Attempt, AttemptEnd, MAX_PAYLOAD_BYTES};

const MAX_ERROR_BYTES: usize = 16 << 10;
const TOO_LARGE: &str = "is larger than Temporal's history can hold";
const SHRINK_IT: &str = "Let the envelope `download` or `save` large results and give it a small \
    `result`, and then add --reload and --retry-failed";

pub(super) struct OpenRow<'a> {
    offered: &'a Offered,
    attempt: &'a Attempt,
    heartbeat: &'a Heartbeat,
    observer: &'a Observer,
    journal: &'a Journal<'a>,
    /// The index of the step that the web page was last told of.
    step: AtomicUsize,
    /// A submit was held back, since the history had no room for its record.
    is_out_of_room: AtomicBool,
    ended: OnceLock<AttemptEnd>,
}

impl RowHost for OpenRow<'_> {
    fn append(&self, lines: &[u8], sync: bool) -> io::Result<()> {
        let lines = str::from_utf8(lines).map_err(io::Error::other)?;
        self.journal.append(lines, sync);
        Ok(())
    }

    async fn allows(&self, request: &Request) -> bool {
        tokio::select! {
            biased;
            () = self.heartbeat.stopped() => false,
            is_allowed = self.may_send(request) => is_allowed,
        }
    }

    fn is_taken(&self, output: &str) -> bool {
        self.attempt
            .taken_outputs
            .iter()
            .any(|taken| taken == output)
    }

    fn job_started(&self, id: &str) {
        let mut id = id.to_owned();
        self.tidy(&mut id);
        self.journal.announce(None, Some(id));
    }

    fn notice(&self, notice: &Notice) {
        let Offered { plan, servers, .. } = self.offered;
        match notice {
            Notice::Sent { attempt, .. } => {
                let step = attempt.step();
                if self.step.swap(step.index(), Ordering::Relaxed) != step.index() {
                    self.journal.announce(Some(plan.describe(step)), None);
                }
            }
            // With it, another worker can go on with the partial file.
            Notice::Progress {
                update: Update::Validator(Some(_)),
                ..
            } => {
                self.journal.announce(None, None);
            }
            _ => {}
        }
        let (key, runner) = (&*self.attempt.row.key, &servers.runner);
        (self.observer)(&WorkerNotice::Step {
            key,
            runner,
            plan,
            notice,
        });
    }

    async fn end(&self, end: RowEnd) -> bool {
        self.journal.append("", true);
        let is_stored = self.journal.synced().await;
        let _ = self.ended.set(self.conclude(end, is_stored));
        is_stored && self.heartbeat.confirm().await
    }
}

impl<'a> OpenRow<'a> {
    pub(super) fn new(
        offered: &'a Offered,
        attempt: &'a Attempt,
        heartbeat: &'a Heartbeat,
        observer: &'a Observer,
        journal: &'a Journal<'a>,
    ) -> Self {
        Self {
            offered,
            attempt,
            heartbeat,
            observer,
            journal,
            step: AtomicUsize::new(usize::MAX),
            is_out_of_room: AtomicBool::new(false),
            ended: OnceLock::new(),
        }
    }

    /// `None` if its run has not come to an end.
    pub(super) fn into_end(self) -> Option<AttemptEnd> {
        self.ended.into_inner()
    }

    fn credentials(&self) -> Credentials {
        Credentials::of(&self.offered.servers.runner, &self.attempt.row)
    }

    /// What is safe to repeat goes on without room in the history, so that the job is collected.
    async fn may_send(&self, request: &Request) -> bool {
        let (server, is_repeatable) = match request {
            Request::Call(call) => (Some(&call.server), call.repeatable),
            Request::Http(call) => (call.server.as_ref(), call.repeatable),
            _ => (None, true),
        };
        if !self.journal.synced().await && !is_repeatable && self.attempt.action != Action::Cancel {
            self.is_out_of_room.store(true, Ordering::Relaxed);
            self.heartbeat.stop();
            return false;
        }
        if !is_repeatable && !self.heartbeat.confirm().await {
            return false;
        }
        if let Some(share) = server.and_then(|name| self.offered.servers.rates.get(&**name)) {
            share.keep_distance().await;
        }
        true
    }

    /// Makes a server's text fit for the history.
    fn tidy(&self, text: &mut String) {
        self.credentials().hide(text);
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    }

    fn conclude(&self, mut end: RowEnd, is_stored: bool) -> AttemptEnd {
        if let Some(result) = &mut end.result {
            self.credentials().mask_json(result);
        }
        let size = serde_json::to_vec(&(&end.files, &end.result)).map_or(0, |json| json.len());
        let is_abridged = size > MAX_PAYLOAD_BYTES;
        if is_abridged {
            end.result = None;
            (end.files.iter_mut()).for_each(|files| files.truncate(100));
        }
        if self.is_out_of_room.load(Ordering::Relaxed) {
            let message =
                format!("its journal {TOO_LARGE}, so its next submit was not sent. {SHRINK_IT}");
            end.outcome.failure = Some(Failure::new(FailureKind::Failed, &message));
            (end.outcome.state, end.outcome.continues) = (RowState::Failed, false);
            // The stored part of the journal may leave a job open that has been collected since.
            (end.outcome.has_started, end.outcome.has_open_job) = (true, true);
            end.error = Some(message);
        } else if is_abridged && !is_stored {
            let message = format!("its result {TOO_LARGE}, and was not kept. {SHRINK_IT}");
            end.error.get_or_insert(message);
        }
        let failure = end
            .outcome
            .failure
            .as_mut()
            .map(|failure| &mut failure.message);
        let texts = (end.error.iter_mut().chain(&mut end.job_id)).chain(failure);
        texts.for_each(|text| self.tidy(text));
        let is_abridged = is_abridged && is_stored;
        AttemptEnd::Ran { end, is_abridged }
    }
}
