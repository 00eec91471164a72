//! The tools on offer, each with its servers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::tool::{Allowed, Tool};
use crate::error::Error;
use crate::input;
use crate::live_run::offer;
use crate::live_run::origin::Origin;
use crate::output::OutputOptions;
use crate::server_config::{ServerOptions, Servers};

pub(super) struct Entry {
    pub(super) tool: Tool,
    pub(super) servers: Servers,
    /// What `resume` needs to find the envelope again.
    pub(super) origin: Origin,
    pub(super) envelope: PathBuf,
    /// The real paths of the envelope and of `--mcp-config`.
    pub(super) sources: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Catalog {
    entries: BTreeMap<String, Entry>,
}

impl Catalog {
    /// Warns of each command that is left out.
    pub(super) fn load(
        envelopes: &[PathBuf],
        options: &ServerOptions,
        allowed: Allowed,
    ) -> Result<Self, Error> {
        let mut entries = Vec::new();
        offer::each_command(envelopes, options, allowed.sensitive, |offered| {
            let (path, output) = (offered.envelope, OutputOptions::default());
            let sources = options.mcp_config.as_deref().into_iter().chain([path]);
            entries.push(Entry {
                tool: Tool::new(offered.command, allowed)?,
                servers: offered.servers,
                origin: Origin::new(&input::absolute(path), options, &output),
                envelope: path.into(),
                sources: sources.map(real_path).collect(),
            });
            Ok(())
        })?;
        let mut catalog = Self::default();
        (entries.into_iter()).try_for_each(|entry| catalog.add(entry))?;
        Ok(catalog)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    fn add(&mut self, entry: Entry) -> Result<(), Error> {
        let (name, second) = (entry.tool.name.clone(), entry.envelope.clone());
        let Some(first) = self.entries.insert(name.clone(), entry) else {
            return Ok(());
        };
        let (first, second) = (first.envelope.display(), second.display());
        let message =
            format!("a command of {first} and one of {second} would both be the tool `{name}`");
        Err(Error::invalid(message).advise("give one of them another `cliName` or `group`"))
    }
}

/// A pipe has no real path.
fn real_path(path: &Path) -> PathBuf {
    (path.canonicalize()).unwrap_or_else(|_| input::absolute(path))
}
