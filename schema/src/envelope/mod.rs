//! An envelope file: its commands by their words, and its servers.

#[cfg(test)]
mod json_schema;
mod menu;
mod overlay;
mod shapes;

use std::fmt;
use std::sync::Arc;

pub(crate) use menu::{CommandEntry, MenuId, Menus, Target};

use crate::json::{Document, Entry, Node};
use crate::servers::Servers;
use crate::text::{closest, quoted};
use crate::{Command, Diagnostics, Host, Server, ServerError, UsageError};

/// A file that declares commands. Cheap to clone.
///
/// Parsing only finds the commands. Each is read in full when it is chosen, so a large catalogue
/// is quick to use and a broken command does not affect the others.
#[derive(Clone)]
pub struct Envelope(Arc<Catalogue>);

struct Catalogue {
    document: Arc<Document>,
    menus: Menus,
    overlays: Vec<overlay::Overlay>,
    servers: Servers,
    /// What is wrong outside any overlay.
    problems: Diagnostics,
}

impl Envelope {
    /// The size of the largest file that is read.
    pub const MAX_BYTES: usize = Document::MAX_BYTES;

    /// The format's JSON Schema, for editors.
    pub const JSON_SCHEMA: &str = include_str!("envelope.schema.json");

    /// Reads an envelope of any of the four shapes. `file_name` is what diagnostics call it.
    ///
    /// It is YAML if that name ends in `.yaml` or `.yml`, and otherwise JSON.
    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Self, Diagnostics> {
        Self::parse_with(file_name, bytes, &())
    }

    /// Like [`Self::parse`], and lets a plugin manifest name overlay files beside `file_name`.
    pub fn parse_with(
        file_name: &str,
        bytes: &[u8],
        host: &impl Host,
    ) -> Result<Self, Diagnostics> {
        Self::read(&Document::parse(file_name, bytes)?, host)
    }

    pub(crate) fn read(document: &Arc<Document>, host: &dyn Host) -> Result<Self, Diagnostics> {
        shapes::read(document, host).map(|catalogue| Self(Arc::new(catalogue)))
    }

    /// The command that `words` choose. No words choose the only command, if there is just one.
    pub fn command(&self, words: &[&str]) -> Result<Command, Diagnostics> {
        let menus = self.menus();
        let refuse = |(message, help): (String, String)| {
            let mut report = Diagnostics::about_file(self.file_name(), message, help);
            report.append(self.0.problems.only_errors());
            report
        };
        let mut menu = MenuId::ROOT;
        for word in words {
            menu = menus
                .child(menu, word)
                .ok_or_else(|| refuse(menus.unknown(menu, word)))?;
        }
        if menu == MenuId::ROOT {
            menu = menus.only_command().unwrap_or(menu);
        }
        match menus.target(menu) {
            Some(Target::Command(entry)) => self.read_command(menu, entry),
            Some(Target::Redirect(message) | Target::Hint(message)) => Err(refuse((
                "these words run nothing".to_owned(),
                message.clone(),
            ))),
            None => Err(refuse(("name a command".to_owned(), menus.choices(menu)))),
        }
    }

    /// Every command that `--help` lists, in the order written.
    pub fn commands(&self) -> Vec<Result<Command, Diagnostics>> {
        let menus = self.menus();
        let listed = menus.commands().filter(|(menu, _)| menus.is_listed(*menu));
        listed
            .map(|(menu, entry)| self.read_command(menu, entry))
            .collect()
    }

    /// Reads every command and server, and gives all errors and warnings.
    pub fn check(&self) -> Diagnostics {
        let mut report = self.0.problems.clone();
        self.0.servers.check(&mut report);
        for overlay in &self.0.overlays {
            report.append(overlay.problems.clone());
        }
        for (menu, entry) in self.menus().commands() {
            if let Some(command) = self.read_into(menu, entry, &mut report) {
                self.check_server_names(&command, &mut report);
            }
        }
        report
    }

    /// The MCP server or HTTP API called `name`, with its variables taken from `host`.
    pub fn server(&self, name: &str, host: &impl Host) -> Result<Server, ServerError> {
        self.0.servers.resolve(name, self.file_name(), host)
    }

    /// The names of the servers and APIs that it declares.
    pub fn server_names(&self) -> impl Iterator<Item = &str> {
        self.0.servers.names()
    }

    pub(crate) fn file_name(&self) -> &str {
        &self.0.document.name
    }

    pub(crate) fn menus(&self) -> &Menus {
        &self.0.menus
    }

    /// Adds the errors that may be why a command was not found.
    pub(crate) fn explain(&self, error: UsageError) -> UsageError {
        let mut problems = self.0.problems.only_errors();
        for overlay in &self.0.overlays {
            problems.append(overlay.problems.only_errors());
        }
        if problems.is_empty() {
            return error;
        }
        let error = error.to_string();
        UsageError::mistake(format!(
            "{}\n\n{problems}",
            error.trim_start_matches("error: ")
        ))
    }

    pub(crate) fn read_command(
        &self,
        menu: MenuId,
        entry: &CommandEntry,
    ) -> Result<Command, Diagnostics> {
        let overlay = self.0.overlays.get(entry.overlay);
        let mut report = overlay
            .map(|overlay| overlay.problems.only_errors())
            .unwrap_or_default();
        let mut command = self.read_into(menu, entry, &mut report);
        if let Some(command) = &mut command {
            command.warnings = Arc::new(report.only_run_warnings());
        }
        report.or_value(command)
    }

    fn read_into(
        &self,
        menu: MenuId,
        entry: &CommandEntry,
        report: &mut Diagnostics,
    ) -> Option<Command> {
        let overlay = self.0.overlays.get(entry.overlay)?;
        let words = self.menus().words(menu);
        if let Some(duplicate) = &entry.duplicate {
            report
                .error(
                    duplicate.node(),
                    format!("two commands are called {}", quoted(&words.join(" "))),
                )
                .help("give one of them another key, `cliName` or `group`");
        }
        let key = entry.key.node();
        let name = key.text(report)?;
        let member = Entry {
            name,
            key,
            value: entry.value.node(),
        };
        let defaults = overlay.defaults(&self.0.servers, member.value);
        let command = Command::read(&member, words, defaults, report)?;
        self.check_protocols(&command, report);
        Some(command)
    }

    /// A tool call needs an MCP server, and an HTTP call an API.
    fn check_protocols(&self, command: &Command, report: &mut Diagnostics) {
        let servers = &self.0.servers;
        for step in command.steps_with_servers() {
            let (Some(node), Some(name)) = (step.get("server"), step.get_word("server")) else {
                continue;
            };
            let (message, help) = match (step.get_word("tool"), servers.is_api(&name)) {
                (Some(_), true) => ("is an HTTP API, and has no tools", "give the step a `url`"),
                (None, false) if servers.has(&name) => ("is an MCP server", "name one of `apis`"),
                _ => continue,
            };
            report
                .error(node, format!("{} {message}", quoted(&name)))
                .help(help);
        }
    }

    /// An undeclared server may come from the command line, so only a near miss is an error.
    fn check_server_names(&self, command: &Command, report: &mut Diagnostics) {
        let servers = &self.0.servers;
        if servers.names().next().is_none() {
            return;
        }
        let mut seen = std::collections::BTreeSet::new();
        for node in command.named_servers() {
            let name = node.as_str().unwrap_or_default();
            if name.trim().is_empty() || servers.has(name.trim()) || !seen.insert(name.clone()) {
                continue;
            }
            let message = format!("no server called {} is declared", quoted(&name));
            match closest(&name, servers.names()) {
                Some(near) => report
                    .error(node, message)
                    .help(format!("did you mean {}?", quoted(near))),
                None => report
                    .warning(node, message)
                    .help("add it to `mcpServers` or `apis`, or run with --server or --mcp-config"),
            }
        }
    }
}

// For the other stepgraph crates.
#[doc(hidden)]
impl Envelope {
    /// The `rateLimit` of the server `name`, also if its credentials are missing from `host`.
    pub fn rate_limit(&self, name: &str, host: &impl Host) -> Option<crate::Rate> {
        self.0.servers.rate_limit(name, self.file_name(), host)
    }

    /// Whether `name` is one of its HTTP APIs.
    pub fn is_api(&self, name: &str) -> bool {
        self.0.servers.is_api(name)
    }
}

impl Node<'_> {
    /// Reads an envelope that stands inside another file, as a scenario's may.
    pub fn envelope(self, name: &str, host: &impl Host) -> Result<Envelope, Diagnostics> {
        Envelope::read(&self.to_document(name)?, host)
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Envelope")
            .field(&self.file_name())
            .finish()
    }
}
