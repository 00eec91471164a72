//! A connection to Temporal, and a batch on it in the foreground.

use stepgraph_engine::{Failure, FailureKind};
use stepgraph_live::BatchNotice;
use stepgraph_temporal::{Cluster, RemoteBatch};
use tokio::runtime::{Builder, Runtime};

use super::Foreground;
use crate::error::Error;
use crate::options::ClusterOptions;
use crate::terminal::progress::BatchReporter;
use crate::terminal::{console, text};

pub(crate) struct Temporal {
    pub(crate) cluster: Cluster,
    pub(crate) runtime: Runtime,
    /// The options that name the service again.
    options: String,
}

impl Temporal {
    pub(crate) fn connect(given: &ClusterOptions) -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread().enable_all().build();
        let runtime =
            runtime.map_err(|why| Error::invalid(format!("cannot start threads: {why}")))?;
        let mut options = stepgraph_temporal::ClusterOptions::default();
        options.address = given.temporal.clone().filter(|address| !address.is_empty());
        (options.namespace, options.queue) = (given.namespace.clone(), given.queue.clone());
        let named = [
            ("temporal", &options.address),
            ("namespace", &options.namespace),
        ];
        let repeat = |(name, value): (&str, &Option<String>)| {
            Some(format!("--{name} {} ", text::shell_quote(value.as_ref()?)))
        };
        Ok(Self {
            options: named.into_iter().filter_map(repeat).collect(),
            cluster: runtime.block_on(Cluster::connect(&options))?,
            runtime,
        })
    }

    /// What `status` and `cancel` take for the batch `id`.
    pub(crate) fn arguments(&self, id: &str) -> String {
        format!("{}--batch-id={id}", self.options)
    }

    /// Does `work`, unless a signal comes first.
    pub(crate) fn wait_for<T>(
        &self,
        foreground: &Foreground,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.runtime
            .block_on(foreground.signals.interruptible(work))?
    }

    /// Shows the progress of `batch` until it ends, and passes each notice on to `observe`.
    /// Gives the interruption if a signal came first.
    pub(crate) fn follow(
        &self,
        foreground: &Foreground,
        batch: &mut RemoteBatch,
        mut observe: impl FnMut(&BatchNotice<'_>),
    ) -> Result<Option<Failure>, Failure> {
        let reporter = BatchReporter::new(&foreground.screen, &foreground.signals, batch.preview());
        let observe = |notice: &BatchNotice<'_>| {
            reporter.notice(notice);
            observe(notice);
        };
        let on_outage = |cause: &Failure| {
            reporter.print_line(format_args!("warning: {cause}; waiting for that to change"));
        };
        let waiting = foreground
            .signals
            .interruptible(batch.wait(observe, on_outage));
        match self.runtime.block_on(reporter.show_during(waiting)) {
            Ok(ended) => ended.map(|()| None),
            Err(interruption) => Ok(Some(interruption)),
        }
    }

    /// Cancels the batch `id` after a first signal, unless a second one comes.
    pub(crate) fn cancel_after_signal(
        &self,
        foreground: &Foreground,
        id: &str,
        batch: &mut RemoteBatch,
    ) -> Result<(), Failure> {
        console::message("Cancelling the open jobs. A second signal stops waiting for that.");
        let cancelling = async {
            self.cluster.cancel_batch(id, &Default::default()).await?;
            batch.wait(|_| (), |_| ()).await
        };
        let given_up = async {
            let kind = FailureKind::Interrupted(foreground.signals.second().await);
            Err(Failure::new(kind, "interrupted"))
        };
        self.runtime
            .block_on(smol::future::or(cancelling, given_up))
    }
}

pub(crate) fn warn_of_dropped_rows(batch: &RemoteBatch) {
    if let count @ 1.. = batch.dropped_rows() {
        console::warn(format_args!(
            "Temporal has dropped the history of {}, so the results lack the job id, the files \
             and the result. A row that is done stays done.",
            text::count_rows(count)
        ));
    }
}
