//! The tools on offer, each with its servers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::tool::{Allowed, Tool};
use crate::error::Error;
use crate::input;
use crate::live_run::origin::Origin;
use crate::output::{OutputOptions, errors};
use crate::server_config::{ServerOptions, Servers};
use crate::terminal::console;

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
        let mut catalog = Self::default();
        for path in envelopes {
            let loaded = input::load_envelope(path)?;
            let sources = options.sources(Some(&loaded))?;
            for command in loaded.envelope.commands() {
                let command = match command {
                    Ok(command) => command,
                    Err(problems) => {
                        console::message(format_args!(
                            "warning: a broken command is not offered\n{problems}"
                        ));
                        continue;
                    }
                };
                let words = command.words().join(" ");
                let offer = Tool::new(command, allowed).and_then(|tool| {
                    let servers = sources.for_plan(&tool.plan).map_err(|error| {
                        format!("its server is not usable\n{}", errors::to_text(&error))
                    })?;
                    Ok(Entry {
                        tool,
                        servers,
                        origin: Origin::new(&loaded.path, options, &OutputOptions::default()),
                        envelope: path.clone(),
                        sources: (options.mcp_config.iter().chain([path]))
                            .map(|file| real_path(file))
                            .collect(),
                    })
                });
                match offer {
                    Ok(entry) => catalog.add(entry)?,
                    Err(reason) => console::message(format_args!(
                        "warning: `{words}` is not offered: {reason}"
                    )),
                }
            }
        }
        if catalog.entries.is_empty() {
            return Err(Error::invalid("there is no command to offer")
                .advise("see the warnings above, or `stepgraph check`"));
        }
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
