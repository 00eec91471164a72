//! One run of a row, wherever its journal is kept.

use std::future::pending;
use std::io;

use stepgraph_engine::{
    Fault, FileName, JournalSink, Machine, Notice, Progress, Reply, Request, RowOutcome, Signal,
    Target, Transport, Update,
};

use super::end::RowEnd;
use super::machines::Action;
use crate::Runner;
use crate::runner::RunTransport;

/// What keeps a row's state: a ledger, or a workflow.
pub trait RowHost: Sync {
    /// Queues lines of the journal. With `sync`, later requests have to wait for them.
    fn append(&self, lines: &[u8], sync: bool) -> io::Result<()>;

    /// Waits until `request` may leave. If it may not, the host also drains the run.
    fn allows(&self, request: &Request) -> impl Future<Output = bool> + Send;

    /// Whether `output` is the file of another row, which must not be replaced.
    fn is_taken(&self, output: &str) -> bool;

    /// The row has a new job.
    fn job_started(&self, id: &str);

    /// Something happened in the run.
    fn notice(&self, notice: &Notice);

    /// Takes the end of the run, and tells whether the whole journal has been stored.
    fn end(&self, end: RowEnd) -> impl Future<Output = bool> + Send;
}

/// A row that is ready to run.
#[derive(Debug)]
pub struct RowRun<'a> {
    /// Reaches its servers and files.
    pub runner: &'a Runner,
    /// It must be journaled or resumed.
    pub machine: Machine,
    /// Why it is run.
    pub action: &'a Action,
    /// How the run that it continues was left.
    pub earlier: Option<RowEnd>,
}

impl RowRun<'_> {
    /// Runs it to its end, or until one of the signals is ready.
    pub async fn execute(
        self,
        host: &impl RowHost,
        drain: impl Future<Output = Signal> + Send,
        stop: impl Future<Output = Signal> + Send,
    ) -> RowOutcome {
        let is_resumed = *self.action != Action::Start;
        let transport = RowTransport {
            inner: RunTransport::new(self.runner, self.machine.outputs(), true, is_resumed),
            host,
        };
        let mut job_id = self.earlier.as_ref().and_then(|end| end.job_id.clone());
        let observe = |_, notice: &Notice| {
            if let Some(id) = started_job(notice).filter(|id| job_id.as_deref() != Some(id)) {
                job_id = Some(id.to_owned());
                host.job_started(id);
            }
            host.notice(notice);
        };
        let report = (self.runner.driver(&transport))
            .journal(&mut Sink(host))
            .observe(observe)
            .drain_on(drain)
            .stop_on(stop)
            .run(self.machine)
            .await;
        let end = RowEnd::of_report(&report, self.action, self.earlier, job_id);
        let outcome = end.outcome.clone();
        let is_resumable = report.is_resumable() && outcome.has_started;
        drop(report);
        let is_stored = host.end(end).await;
        (transport.inner).clean_up(|| is_stored, is_resumable || !is_stored);
        outcome
    }
}

fn started_job(notice: &Notice) -> Option<&str> {
    match notice {
        Notice::JobStarted { id, .. } => Some(id),
        Notice::Settled {
            outcome: Ok(Reply::Task(task)),
            ..
        } => Some(&task.id),
        _ => None,
    }
}

struct Sink<'a, H>(&'a H);

impl<H: RowHost> JournalSink for Sink<'_, H> {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        self.0.append(lines, sync)
    }
}

/// Holds each request back until the records before it are stored.
struct RowTransport<'a, H> {
    inner: RunTransport<'a>,
    host: &'a H,
}

impl<H: RowHost> RowTransport<'_, H> {
    /// A file that another row was given in an earlier sheet is not replaced.
    fn avoid_taken_output(&self, target: &mut Target) {
        let output = &target.output;
        if self.host.is_taken(output) && !self.inner.is_folder(output) {
            let (folder, name) = output.rsplit_once('/').unwrap_or((".", output));
            let name = FileName::Supplied(name.into());
            *target = Target::new(format!("{folder}/"), name, None, target.key.clone());
        }
    }
}

impl<H: RowHost> Transport for RowTransport<'_, H> {
    async fn send(&self, mut request: Request, progress: Progress) -> Result<Reply, Fault> {
        if !self.host.allows(&request).await {
            // The drain ends this attempt without a doubt.
            progress.report(Update::Connecting);
            return pending().await;
        }
        match &mut request {
            Request::Download(download) => self.avoid_taken_output(&mut download.target),
            Request::Save(save) => self.avoid_taken_output(&mut save.target),
            _ => {}
        }
        self.inner.send(request, progress).await
    }

    fn supports_http(&self) -> bool {
        self.inner.supports_http()
    }
}
