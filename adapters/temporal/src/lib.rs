//! Batches of stepgraph pipelines on [Temporal](https://temporal.io) workers.
//!
//! A [`Worker`] holds commands and their credentials. Any machine can submit rows to it through a
//! [`Cluster`]. Both need a multi-threaded tokio runtime.
//!
//! ```no_run
//! # use stepgraph_live::BatchOptions;
//! # use stepgraph_schema::{Envelope, Sheet};
//! # use stepgraph_temporal::{Cluster, ClusterOptions};
//! # async fn export(envelope: Envelope) -> Result<(), Box<dyn std::error::Error>> {
//! let sheet = Sheet::new("rows.csv", std::fs::read("rows.csv")?).key("node");
//! let rows = envelope.invoke_rows(["export", "--output", "out/"], sheet.for_workers(), &())?;
//! let cluster = Cluster::connect(&ClusterOptions::default()).await?;
//! let prepared = cluster.prepare_batch("exports", &rows, &BatchOptions::default()).await?;
//! let mut batch = prepared.submit(|_, _| ()).await?;
//! batch.wait(|_| (), |outage| eprintln!("{outage}")).await?;
//! for row in batch.into_results()?.ledger.rows() {
//!     let row = row?;
//!     println!("{}: {}", row.key, row.state.name());
//! }
//! # Ok(()) }
//! ```
//!
//! Each row is a workflow that keeps the row's journal. An activity runs the row's machine, as a
//! local batch does, and the next activity resumes from that journal if the worker dies.

mod cluster;
mod ids;
mod messages;
mod packed;
mod submitter;
mod worker;
mod workflows;

pub use cluster::{Cluster, ClusterOptions};
pub use submitter::{CancelOptions, PreparedBatch, RemoteBatch};
pub use worker::{Worker, WorkerNotice};

use stepgraph_engine::{Failure, FailureKind};

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Invalid, message)
}
