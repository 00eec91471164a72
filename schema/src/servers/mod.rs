//! Servers as envelopes and editors declare them. Each is read only when it is needed.

mod config;
mod editor;
mod env_file;
mod oauth;
mod read;
mod stdio;
mod variables;

use std::collections::BTreeMap;

pub use config::McpConfig;
pub use oauth::OAuthClient;
pub(crate) use read::is_header_name;
#[cfg(test)]
pub(crate) use read::{API_FIELDS, SERVER_FIELDS};

use crate::json::{Node, Place};
use crate::text::{printable, quoted, suggestion};
use crate::{Diagnostics, Host, Rate, Server};
use editor::Editor;
use read::Reader;
use variables::{Variables, Workspace};

/// Why a file gave no [`Server`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    /// The file declares no server of that name.
    #[error("{message}")]
    #[non_exhaustive]
    Unknown {
        /// Names the file, and what it does declare.
        message: String,
    },
    /// The declaration is wrong, or a variable in it is not set.
    #[error(transparent)]
    Invalid(Diagnostics),
}

impl ServerError {
    /// Whether the server may still be found in another file.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown { .. })
    }
}

/// Where a server is declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Envelope,
    /// A relative `command` starts at the manifest.
    Plugin,
    /// Has many fields that are not for us.
    Editor(Editor),
    /// A member of an envelope's `apis`.
    Api,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Servers {
    declared: BTreeMap<String, (Place, Style)>,
    workspace: Workspace,
}

impl Servers {
    /// Of two servers with one name, the first stays.
    pub(crate) fn declare(&mut self, name: &str, node: Node<'_>, style: Style) {
        self.declared
            .entry(name.to_owned())
            .or_insert_with(|| (node.place(), style));
    }

    /// Declares a server of a list, under a numbered name if its own is taken, and gives the name.
    pub(crate) fn declare_with_unique_name(&mut self, name: &str, node: Node<'_>) -> String {
        let name = if self.has(name) {
            format!("{name}-{}", self.declared.len())
        } else {
            name.to_owned()
        };
        self.declare(&name, node, Style::Envelope);
        name
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.declared.contains_key(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.declared.keys().map(String::as_str)
    }

    pub(crate) fn is_api(&self, name: &str) -> bool {
        (self.declared.get(name)).is_some_and(|(_, style)| *style == Style::Api)
    }

    /// Reports what is wrong with any server, whatever its variables will be.
    pub(crate) fn check(&self, report: &mut Diagnostics) {
        for (place, style) in self.declared.values() {
            Reader {
                variables: None,
                style: *style,
                report,
            }
            .server(place.node());
        }
    }

    pub(crate) fn rate_limit(&self, name: &str, file_name: &str, host: &dyn Host) -> Option<Rate> {
        let (place, style) = self.declared.get(name)?;
        let variables = Variables {
            host,
            file_name,
            workspace: &self.workspace,
        };
        let mut reader = Reader {
            variables: Some(&variables),
            style: *style,
            report: &mut Diagnostics::default(),
        };
        reader.rate(place.node().get("rateLimit")?)
    }

    pub(crate) fn resolve(
        &self,
        name: &str,
        file_name: &str,
        host: &dyn Host,
    ) -> Result<Server, ServerError> {
        self.read(name, file_name, host, |reader, node| reader.server(node))
    }

    /// What `read` makes of the declaration of `name`, with its variables taken from `host`.
    fn read<T>(
        &self,
        name: &str,
        file_name: &str,
        host: &dyn Host,
        read: impl FnOnce(&mut Reader<'_>, Node<'_>) -> Option<T>,
    ) -> Result<T, ServerError> {
        let Some((place, style)) = self.declared.get(name) else {
            let help = suggestion(name, self.names()).unwrap_or_else(|| {
                "add it to `mcpServers` or `apis`, or use --server or --mcp-config".to_owned()
            });
            let message = format!(
                "{} has no server called {}; {help}",
                printable(file_name),
                quoted(name)
            );
            return Err(ServerError::Unknown { message });
        };
        let variables = Variables {
            host,
            file_name,
            workspace: &self.workspace,
        };
        let mut report = Diagnostics::default();
        let mut reader = Reader {
            variables: Some(&variables),
            style: *style,
            report: &mut report,
        };
        let value = read(&mut reader, place.node());
        report.or_value(value).map_err(ServerError::Invalid)
    }
}
