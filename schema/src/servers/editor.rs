//! How the configurations of editors and agents differ from each other.

use super::read::{Reader, SERVER_FIELDS};
use crate::Diagnostics;
use crate::json::{Entry, Node};
use crate::text::{closest, quoted};

/// The program that a configuration was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Editor {
    /// Also Cursor, and the many others that keep their servers in `mcpServers`.
    Claude,
    VsCode,
    Codex,
    Zed,
    Opencode,
}

/// Fields that are not applied although they would make a difference, and what happens instead.
const NOT_APPLIED: [(&[&str], &str); 4] = [
    (&["disabled"], STILL_USED),
    (
        &[
            "disabledTools",
            "disabled_tools",
            "enabled_tools",
            "excludeTools",
            "includeTools",
        ],
        "any of the server's tools can be called",
    ),
    (
        &["sandbox", "sandboxEnabled"],
        "the server runs without a sandbox",
    ),
    (
        &[
            "authProviderType",
            "targetAudience",
            "targetServiceAccount",
            "oauth_resource",
        ],
        "give the server `headers` or a `headersHelper`, or use `stepgraph login`",
    ),
];
const STILL_USED: &str = "the server is used although it is turned off in this file";

/// Warns of the fields of `server` that are ignored, and that its author would expect to count.
pub(super) fn warn_of_ignored_fields(server: Node<'_>, editor: Editor, report: &mut Diagnostics) {
    let also_read: &[&str] = match editor {
        Editor::Codex => &[
            "http_headers",
            "env_http_headers",
            "bearer_token_env_var",
            "bearer_token",
        ],
        Editor::Opencode => &["environment"],
        _ => &[],
    };
    for Entry { name, key, value } in server.entries() {
        let is = |field: &&str| field.eq_ignore_ascii_case(&name);
        let mut read = SERVER_FIELDS.iter().chain(also_read).chain(&["auth"]);
        let help = match NOT_APPLIED.iter().find(|(fields, _)| fields.iter().any(is)) {
            _ if is(&"enabled") && value.as_bool() == Some(false) => STILL_USED.to_owned(),
            _ if value.is_blank() || read.any(is) => continue,
            Some((_, help)) => (*help).to_owned(),
            None => match misspelt_field(&name, editor) {
                Some(field) => format!("did you mean `{field}`?"),
                None => continue,
            },
        };
        let message = format!("the field {} is ignored", quoted(&name));
        report.warning(key, message).help(help);
    }
}

/// The field that `name` misspells, or is another program's word for.
fn misspelt_field(name: &str, editor: Editor) -> Option<&'static str> {
    match name {
        "environment" | "envs" => Some("env"),
        "http_headers" | "requestInit" if editor != Editor::Codex => Some("headers"),
        "arguments" => Some("args"),
        "workingDirectory" | "working_directory" => Some("cwd"),
        _ => closest(name, SERVER_FIELDS.iter().copied()),
    }
}

impl Reader<'_> {
    /// The members of the object `name` in `parent`.
    pub(super) fn members<'a>(&mut self, parent: Node<'a>, name: &str) -> Vec<Entry<'a>> {
        let object = parent.get(name);
        object.map_or_else(Vec::new, |object| object.map(self.report))
    }

    pub(super) fn codex_headers(&mut self, server: Node<'_>) -> Vec<(String, String)> {
        let mut headers = Vec::new();
        for entry in self.members(server, "http_headers") {
            headers.extend(self.header(entry.key, entry.value));
        }
        // Codex leaves out a header whose variable is not set.
        for Entry { name, key, value } in self.members(server, "env_http_headers") {
            let variable = value.text(self.report);
            let text = variable.and_then(|variable| self.variables?.host.var(&variable));
            let text = text.filter(|text| !text.trim().is_empty());
            headers.extend(self.checked_header((key, &name), (value, text)));
        }
        if let Some((node, token)) = self.codex_token(server) {
            let value = Some(format!("Bearer {}", token.trim()));
            headers.extend(self.checked_header((node, "Authorization"), (node, value)));
        }
        // Of two headers with one name, the later one counts.
        let mut seen = std::collections::BTreeSet::new();
        headers.reverse();
        headers.retain(|(name, _)| seen.insert(name.to_ascii_lowercase()));
        headers.reverse();
        headers
    }

    fn codex_token<'a>(&mut self, server: Node<'a>) -> Option<(Node<'a>, String)> {
        let Some(node) = server.get("bearer_token_env_var") else {
            let node = server.get("bearer_token")?;
            return Some((node, node.text(self.report)?.into_owned()));
        };
        let variable = node.text(self.report)?;
        match self.variables?.host.var(&variable) {
            Some(token) => Some((node, token)),
            None => {
                let message = format!("the variable {} is not set", quoted(&variable));
                self.report
                    .fail(node, message, "set it to the server's token")
            }
        }
    }
}
