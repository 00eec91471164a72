//! A worker: its commands, and its life on a task queue.

mod activities;
mod commands;
mod credentials;
mod heartbeat;
mod journal;
mod known_batches;
mod open_row;
mod rates;

use std::fmt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use stepgraph_engine::{Failure, FailureKind, Notice, Plan, RowState};
use stepgraph_live::{LiveTransport, Runner};
use stepgraph_schema::{Command, Host};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions, WorkflowRegistrationError};

pub(crate) use self::activities::Activities;
use self::commands::{Commands, OutputDir};
pub(crate) use self::journal::read_journal;
use self::known_batches::KnownBatches;
use crate::workflows::{BatchWorkflow, CheckWorkflow, RateWorkflow, RowWorkflow};
use crate::{Cluster, invalid};

/// How many rows one worker runs at once. Each batch's own limit comes on top.
const MAX_ROWS: usize = 1000;
const MAX_WORKFLOW_TASKS: usize = 100;
/// How long the workflows of a dead worker wait before another takes them over.
const STICKY_TIMEOUT: Duration = Duration::from_secs(2);

type Observer = Box<dyn Fn(&WorkerNotice<'_>) + Send + Sync>;

/// Something that happened on a worker. Text from sheets and servers is as it came, so escape it
/// before it reaches a terminal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum WorkerNotice<'a> {
    /// Something happened in a row's run.
    #[non_exhaustive]
    Step {
        /// The row.
        key: &'a str,
        /// What [masks](Runner::mask) the notice.
        runner: &'a Runner,
        /// What [describes](Plan::describe) its step.
        plan: &'a Plan,
        /// What happened.
        notice: &'a Notice,
    },
    /// The worker has stopped working on a row.
    #[non_exhaustive]
    Ended {
        /// The batch's id.
        batch: &'a str,
        /// The row.
        key: &'a str,
        /// Where it stands.
        state: RowState,
        /// The id of its latest job, if one is known.
        job_id: Option<&'a str>,
        /// Why it is not done.
        error: Option<&'a str>,
    },
}

/// Runs the rows that are submitted to a task queue, with its own commands and credentials.
///
/// ```no_run
/// # use stepgraph_live::LiveTransport;
/// # use stepgraph_temporal::{Cluster, ClusterOptions, Worker};
/// # async fn work(envelope: stepgraph_schema::Envelope) -> Result<(), Box<dyn std::error::Error>> {
/// let variables = |name: &str| std::env::var(name).ok();
/// let transport = LiveTransport::new().server("sheet", envelope.server("sheet", &variables)?);
/// let mut worker = Worker::new(variables, Some("exports".as_ref()))?;
/// worker.add([envelope.command(&["export"])?], transport)?;
/// let cluster = Cluster::connect(&ClusterOptions::default()).await?;
/// worker.run(&cluster, std::future::pending()).await?;
/// # Ok(()) }
/// ```
pub struct Worker {
    commands: Commands,
    output_dir: OutputDir,
    observer: Observer,
}

impl Worker {
    /// A worker without commands. `host` gives flags their `envDefault`. Rows write only inside
    /// `output_dir`, and nowhere without one.
    ///
    /// # Errors
    /// If `output_dir` cannot be created.
    pub fn new(
        host: impl Host + Send + Sync + 'static,
        output_dir: Option<&Path>,
    ) -> Result<Self, Failure> {
        let create = |path: &Path| {
            let created = std::fs::create_dir_all(path).and_then(|()| path.canonicalize());
            created
                .map_err(|why| invalid(format!("cannot use {} for output: {why}", path.display())))
        };
        Ok(Self {
            commands: Commands::new(host),
            output_dir: OutputDir {
                root: output_dir.map(create).transpose()?,
                protected: Vec::new(),
            },
            observer: Box::new(|_| ()),
        })
    }

    /// Keeps the commands that are added after this from replacing `file`, such as an envelope
    /// that lies in the output directory.
    pub fn protect(&mut self, file: &Path) {
        self.output_dir.protected.extend(file.canonicalize());
    }

    /// Offers `commands`, whose servers are those of `transport`.
    ///
    /// # Errors
    /// If a command with the same words and steps is on offer already.
    pub fn add(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
        transport: LiveTransport,
    ) -> Result<(), Failure> {
        (self.commands).add(commands, transport, self.output_dir.clone())
    }

    /// Calls `observer` with each notice.
    #[must_use]
    pub fn observe(mut self, observer: impl Fn(&WorkerNotice<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Works until `shutdown` is ready. It then gives submits in flight 5 s to be answered, and
    /// leaves its rows to the other workers.
    ///
    /// # Errors
    /// If Temporal refuses the worker. An outage is waited out.
    pub async fn run(
        self,
        cluster: &Cluster,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let failed = |cause: &dyn fmt::Display| {
            let message = format!("cannot work on {cluster}: {cause:#}");
            Failure::new(FailureKind::Server, message)
        };
        let commands = Arc::new(self.commands);
        let activities = Activities {
            commands: Arc::clone(&commands),
            known_batches: KnownBatches::new(cluster, self.output_dir.root.as_deref()),
            cluster: cluster.clone(),
            observer: self.observer,
        };
        let options = options(&cluster.queue, activities).map_err(|cause| failed(&cause))?;
        let runtime = Runtime::from_current_tokio(Default::default());
        let runtime = runtime.map_err(|cause| failed(&cause))?;
        let worker = temporalio_sdk::Worker::new(&runtime, cluster.client.clone(), options);
        let mut worker = worker.map_err(|cause| failed(&cause))?;
        let stop = worker.shutdown_handle();
        let _renewals = commands.share_rates(cluster);
        let mut working = pin!(worker.run());
        let ended = tokio::select! {
            ended = &mut working => ended,
            () = shutdown => {
                stop();
                working.await
            }
        };
        join_all(commands.runners().map(Runner::close)).await;
        if ended.is_err() {
            // The SDK does not pass on why Temporal refused it, and this request does.
            cluster.read_retention().await?;
        }
        ended.map_err(|cause| failed(&cause))
    }
}

fn options(
    queue: &str,
    activities: Activities,
) -> Result<WorkerOptions, WorkflowRegistrationError> {
    let slots = FixedSizeSlotSupplier::new;
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(slots(MAX_ROWS))
        .workflow_task_slot_supplier(slots(MAX_WORKFLOW_TASKS))
        .local_activity_task_slot_supplier(slots(MAX_WORKFLOW_TASKS))
        .nexus_task_slot_supplier(slots(1));
    let options = WorkerOptions::new(queue)
        .register_activities(activities)
        .register_workflow::<BatchWorkflow>()?
        .register_workflow::<RowWorkflow>()?
        .register_workflow::<RateWorkflow>()?
        .register_workflow::<CheckWorkflow>()?
        .tuner(tuner.build())
        .sticky_queue_schedule_to_start_timeout(STICKY_TIMEOUT)
        // Rows are told at once, and take their time to drain.
        .graceful_shutdown_period(Duration::ZERO);
    Ok(options.build())
}

impl fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Worker")
            .field("output_dir", &self.output_dir.root)
            .finish_non_exhaustive()
    }
}
