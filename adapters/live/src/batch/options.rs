//! What a batch is asked to do.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stepgraph_engine::{BatchPolicy, StopPolicy};
use stepgraph_schema::Timing;

/// The choices for one execution of a batch. By default it continues the open rows and starts
/// the new ones.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BatchOptions {
    /// How many rows run at once, and when the batch gives up.
    pub policy: BatchPolicy,
    /// Whether rows detach, and when they cancel their jobs.
    pub stop_policy: StopPolicy,
    /// Times that replace the envelope's.
    pub timing: Timing,
    /// Start at most this many new rows.
    pub limit: Option<usize>,
    /// Run failed rows again, from the failed step or from the submit of the job that failed.
    pub retry_failed: bool,
    /// Continue open rows with the steps that the command has now.
    pub reload: bool,
    /// The keys of rows to run again from their start. If a batch stops before its end, the same
    /// keys given again start no row a second time.
    pub redo: BTreeSet<String>,
    /// The keys of rows whose calls in doubt did not run, and are sent again.
    pub resend: BTreeSet<String>,
    /// By key, the reply that a row's first call in doubt did get.
    pub adopt: BTreeMap<String, Value>,
    /// The host's own data, kept for [`Ledger::host`](super::Ledger::host). Put no secret in it.
    pub host: Value,
}

impl BatchOptions {
    pub(super) fn named_keys(&self) -> impl Iterator<Item = &String> {
        (self.redo.iter().chain(&self.resend)).chain(self.adopt.keys())
    }
}
