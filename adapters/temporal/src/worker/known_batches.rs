//! The batches that this machine has worked on, in case Temporal forgets one.
//!
//! A development server without a database does so at each restart, and every row would pass for
//! a new one.

use std::fs;
use std::path::{Path, PathBuf};

use stepgraph_live::internal::state_directory;
use temporalio_client::NamespacedClient;

use crate::{Cluster, ids};

/// An empty file for each batch.
pub(super) struct KnownBatches {
    folder: Option<PathBuf>,
    /// What tells this worker's batches from those of another service or folder.
    scope: String,
}

impl KnownBatches {
    pub(super) fn new(cluster: &Cluster, output_dir: Option<&Path>) -> Self {
        let (address, namespace) = (&cluster.address, cluster.client.namespace());
        let output_dir = output_dir.map(Path::to_string_lossy).unwrap_or_default();
        Self {
            folder: state_directory().map(|state| state.join("temporal")),
            scope: ids::hash(&format!("{address}\n{namespace}\n{output_dir}")),
        }
    }

    fn path(&self, batch: &str) -> Option<PathBuf> {
        ids::check_batch_id(batch).ok()?;
        Some((self.folder.as_ref()?).join(format!("{}-{batch}", self.scope)))
    }

    pub(super) fn contains(&self, batch: &str) -> bool {
        self.path(batch).is_some_and(|path| path.exists())
    }

    /// Temporal has the record that counts, so a worker without a state folder still works.
    pub(super) fn insert(&self, batch: &str) {
        if let (Some(folder), Some(path)) = (&self.folder, self.path(batch))
            && !path.exists()
        {
            let _ = fs::create_dir_all(folder).and_then(|()| fs::write(path, ""));
        }
    }
}
