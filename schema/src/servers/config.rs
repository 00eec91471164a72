//! The MCP configuration files of editors and agents.

use std::path::{Path, PathBuf};

use super::editor::{Editor, warn_of_ignored_fields};
use super::{OAuthClient, Servers, Style};
use crate::json::{Document, Kind, Node};
use crate::text::quoted;
use crate::{Diagnostics, Host, Server, ServerError};

/// Where the files of Claude, Cursor and VS Code keep their `mcpServers` or `servers`.
const SECTIONS: [&[&str]; 4] = [
    &[],
    &["mcp"],
    &["settings", "mcp"],
    &["customizations", "vscode", "mcp"],
];

/// The objects that hold servers in any of those sections, and whose they are.
const SERVER_LISTS: [(&str, Editor); 5] = [
    ("mcpServers", Editor::Claude),
    ("servers", Editor::VsCode),
    ("mcp.servers", Editor::VsCode),
    ("mcp_servers", Editor::Codex),
    ("context_servers", Editor::Zed),
];

const API_ADVICE: &str =
    "an HTTP API has no tools and no login; run one of its envelope's commands instead";

/// The servers in a configuration file of Claude, Cursor, VS Code, Codex, Zed or opencode.
#[derive(Clone, Debug)]
pub struct McpConfig {
    file_name: String,
    servers: Servers,
    /// The names in `apis`, if the file is an envelope.
    apis: Vec<String>,
}

impl McpConfig {
    /// Reads the file. A server is checked only when it is asked for.
    ///
    /// `working_dir` is absolute. It chooses the project in `~/.claude.json`, and stands for
    /// `${workspaceFolder}` unless the file lies in a project.
    pub fn parse(file_name: &str, bytes: &[u8], working_dir: &Path) -> Result<Self, Diagnostics> {
        let document = Document::parse(file_name, bytes)?;
        let root = document.root();
        let mut servers = Servers::default();
        servers.workspace.folder = project_of(&working_dir.join(file_name));
        servers.workspace.working_dir = Path::new(".").join(working_dir);

        let projects = root.get("projects").into_iter().flat_map(Node::entries);
        let mut projects: Vec<_> = projects
            .filter(|project| working_dir.starts_with(&*project.name))
            .collect();
        projects.sort_by_key(|project| std::cmp::Reverse(project.name.len()));
        let sections = SECTIONS
            .iter()
            .filter_map(|keys| keys.iter().try_fold(root, |node, key| node.get(key)));

        let mut report = Diagnostics::default();
        for section in projects.iter().map(|project| project.value).chain(sections) {
            for (key, editor) in SERVER_LISTS {
                let list = section.get(key).filter(|list| list.kind() == Kind::Object);
                for entry in list.into_iter().flat_map(|list| list.map(&mut report)) {
                    servers.declare(&entry.name, entry.value, Style::Editor(editor));
                }
            }
            let inputs = section.get("inputs").into_iter().flat_map(Node::items);
            let defaults =
                inputs.filter_map(|input| input.get_word("id").zip(input.get_word("default")));
            servers.workspace.inputs.extend(defaults);
        }
        // These share their object with other settings, so only their shape shows them.
        for (list, editor) in [
            (root.get("mcp"), Editor::Opencode),
            (Some(root), Editor::Claude),
        ] {
            if servers.names().next().is_none() {
                let entries = list.into_iter().flat_map(Node::entries);
                for entry in entries.filter(|entry| looks_like_server(entry.value)) {
                    servers.declare(&entry.name, entry.value, Style::Editor(editor));
                }
            }
        }
        let apis = root.get("apis").into_iter().flat_map(Node::entries);
        let apis: Vec<_> = apis.map(|entry| entry.name.into_owned()).collect();
        if servers.names().next().is_none() {
            let help = match root.get("projects") {
                Some(_) => "a project's servers count only when run from inside that project",
                None if !apis.is_empty() => API_ADVICE,
                None => {
                    "put the servers in an object called `mcpServers`, `servers`, `mcp_servers`, `context_servers` or `mcp`"
                }
            };
            report
                .error(root, "this file declares no MCP server")
                .help(help);
        }
        let file_name = file_name.to_owned();
        report.or_value(Some(Self {
            file_name,
            servers,
            apis,
        }))
    }

    /// The server called `name`, with its variables and `envFile` taken from `host`.
    pub fn server(&self, name: &str, host: &impl Host) -> Result<Server, ServerError> {
        if !self.servers.has(name) && self.apis.iter().any(|api| api == name) {
            let message = format!("{} is not an MCP server; {API_ADVICE}", quoted(name));
            return Err(ServerError::Unknown { message });
        }
        self.servers.resolve(name, &self.file_name, host)
    }

    /// The names of its servers.
    pub fn server_names(&self) -> impl Iterator<Item = &str> {
        self.servers.names()
    }
}

// For the command line.
#[doc(hidden)]
impl McpConfig {
    /// How to log in to the server called `name`, with its variables taken from `host`.
    pub fn oauth_client(&self, name: &str, host: &impl Host) -> Result<OAuthClient, ServerError> {
        (self.servers).read(name, &self.file_name, host, |reader, node| {
            Some(reader.oauth_client(node))
        })
    }

    /// A warning for each field of the server called `name` that is ignored although it matters.
    pub fn warnings(&self, name: &str) -> Diagnostics {
        let mut report = Diagnostics::default();
        if let Some((place, Style::Editor(editor))) = self.servers.declared.get(name) {
            warn_of_ignored_fields(place.node(), *editor, &mut report);
        }
        report
    }
}

fn looks_like_server(node: Node<'_>) -> bool {
    let mut fields = ["command", "url"]
        .into_iter()
        .filter_map(|name| node.get(name));
    fields.any(|field| matches!(field.kind(), Kind::Text | Kind::List))
}

/// The project that the configuration at `file` belongs to, if its place says so.
fn project_of(file: &Path) -> Option<PathBuf> {
    let folder = file.parent()?;
    if [".vscode", ".cursor", ".devcontainer", ".zed", ".codex"]
        .into_iter()
        .any(|name| folder.ends_with(name))
    {
        return folder.parent().map(Path::to_owned);
    }
    let is_workspace = file
        .extension()
        .is_some_and(|extension| extension == "code-workspace");
    (file.ends_with(".mcp.json") || is_workspace).then(|| folder.to_owned())
}
