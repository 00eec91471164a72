//! One runner for each set of servers, so that tools share connections and child processes.

use std::path::Path;

use futures_util::future::join_all;
use stepgraph_live::{Runner, internal};

use super::catalog::{Catalog, Entry};
use crate::options::ConnectionOptions;
use crate::server_config::{self, Servers};

pub(super) struct Runners(Vec<(Servers, Runner)>);

impl Runners {
    /// The runners write only inside `output_root`, and nowhere without one.
    pub(super) fn new(
        catalog: &Catalog,
        output_root: Option<&Path>,
        connections: ConnectionOptions,
    ) -> Self {
        let mut runners = Self(Vec::new());
        for entry in catalog.entries() {
            if runners.get(entry).is_none() {
                let root = output_root.map(Path::to_owned);
                let transport = server_config::transport(entry.servers.clone());
                let runner =
                    Runner::new(connections.apply(transport)).restrict_outputs(move |target| {
                        internal::check_target(root.as_deref(), target)
                    });
                for (_, other) in &runners.0 {
                    internal::share_rate_limits(&runner, other);
                }
                runners.0.push((entry.servers.clone(), runner));
            }
        }
        runners
    }

    pub(super) fn get(&self, entry: &Entry) -> Option<&Runner> {
        let found = self.0.iter().find(|(servers, _)| *servers == entry.servers);
        found.map(|(_, runner)| runner)
    }

    /// Ends every session and child process.
    pub(super) async fn close(&self) {
        join_all(self.0.iter().map(|(_, runner)| runner.close())).await;
    }
}
