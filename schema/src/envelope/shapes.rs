//! The four shapes of an envelope file, and the overlays and servers in each.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::overlay::Setting;
use super::{Catalogue, Menus};
use crate::command::UNNAMED_SERVER;
use crate::json::{Document, Kind, Node, Unknown};
use crate::servers::{Servers, Style};
use crate::text::quoted;
use crate::{Diagnostics, Host};

const OVERLAY_KEY: &str = "com.dingtalk.mcp.registry/cli";
const METADATA_KEY: &str = "com.dingtalk.mcp.registry/metadata";

pub(super) fn read(document: &Arc<Document>, host: &dyn Host) -> Result<Catalogue, Diagnostics> {
    let mut catalogue = Catalogue {
        document: Arc::clone(document),
        menus: Menus::new(),
        overlays: Vec::new(),
        servers: Servers::default(),
        problems: Diagnostics::default(),
    };
    let root = document.root();
    let list = root
        .get("servers")
        .or(Some(root))
        .filter(|list| list.kind() == Kind::List);
    let mut servers = root.get("mcpServers").into_iter().flat_map(Node::entries);
    // `commands` does not decide the shape, since plugin manifests have a field of that name too.
    let is_overlay = root.get("toolOverrides").is_some();
    match list {
        Some(list) if !is_overlay => catalogue.add_list(root, list),
        _ if !is_overlay && root.get("_meta").is_some() => catalogue.add_listed(root, false),
        _ if !is_overlay && servers.any(|server| server.value.get("cli").is_some()) => {
            catalogue.add_manifest(root, host);
        }
        _ => catalogue.add_overlay(
            root,
            Setting {
                server: None,
                default_word: None,
            },
        ),
    }
    if !catalogue.menus.is_empty() {
        return Ok(catalogue);
    }
    let mut report = catalogue.problems;
    catalogue
        .overlays
        .into_iter()
        .for_each(|overlay| report.append(overlay.problems));
    if !report.has_errors() {
        report
            .error(root, "this file declares no command")
            .help("an envelope has a command for each member of `commands`; a file with only servers goes after --mcp-config");
    }
    Err(report)
}

impl Catalogue {
    fn add_list(&mut self, root: Node<'_>, list: Node<'_>) {
        if root.kind() == Kind::Object {
            root.fields(&["servers", "metadata"], Unknown::Warn, &mut self.problems);
        }
        let updated = |entry: Node<'_>| {
            let time = metadata(entry)?.get_word("updatedAt")?;
            time.parse::<jiff::Timestamp>().ok()
        };
        // Of the versions of one overlay, the newest takes the place of the first.
        let mut kept: Vec<Node<'_>> = Vec::new();
        let mut first_of = BTreeMap::new();
        for entry in list.items().filter(|entry| is_active(*entry)) {
            let identity = ["id", "command", "parent"].map(|name| overlay(entry)?.get_word(name));
            let named = identity.iter().any(Option::is_some);
            let first = *first_of.entry(identity).or_insert(kept.len());
            match kept.get_mut(first).filter(|_| named) {
                Some(old) if updated(entry) > updated(*old) => *old = entry,
                Some(old) if updated(entry) < updated(*old) => {}
                _ => kept.push(entry),
            }
        }
        for entry in kept {
            self.add_listed(entry, true);
        }
    }

    /// Adds one server envelope, which stands alone or `in_list`.
    fn add_listed(&mut self, entry: Node<'_>, in_list: bool) {
        let report = &mut self.problems;
        let Some(fields) = entry.fields(&["server", "_meta"], Unknown::Warn, report) else {
            return;
        };
        if !is_active(entry) {
            return report
                .warning(entry, "this server's `status` is not \"active\"")
                .help("it is left out");
        }
        let Some(overlay) = overlay(entry) else {
            let help = format!("its commands go in `_meta`, under \"{OVERLAY_KEY}\"");
            return report
                .warning(entry, "this server has no overlay")
                .help(help);
        };
        let server = fields.get("server");
        let remotes = server
            .and_then(|server| server.get("remotes"))
            .into_iter()
            .flat_map(Node::items);
        let remote = ["streamable-http", "http", "sse"]
            .into_iter()
            .find_map(|kind| {
                let is_of_kind = |remote: &Node<'_>| {
                    remote
                        .get_word("type")
                        .is_some_and(|word| word.eq_ignore_ascii_case(kind))
                };
                remotes.clone().find(is_of_kind)
            });
        if remote.is_none() && in_list && overlay.get("mcpServers").is_none() {
            return report
                .warning(
                    server.unwrap_or(entry),
                    "this server has no HTTP remote, so it is left out",
                )
                .help("add \"remotes\": [{\"type\": \"streamable-http\", \"url\": …}]");
        }
        let name = ["id", "command"]
            .into_iter()
            .find_map(|field| overlay.get_word(field));
        let name = name
            .or_else(|| server?.get_word("name"))
            .unwrap_or(UNNAMED_SERVER.to_owned());
        let setting = Setting {
            server: remote.map(|remote| self.servers.declare_with_unique_name(&name, remote)),
            default_word: in_list.then_some(name),
        };
        self.add_overlay(overlay, setting);
    }

    fn add_manifest(&mut self, root: Node<'_>, host: &dyn Host) {
        let fields = root.fields(&["mcpServers"], Unknown::Ignore, &mut self.problems);
        let entries = fields.map(|fields| fields.map("mcpServers", &mut self.problems));
        for entry in entries.unwrap_or_default() {
            let cli = entry.value.get("cli");
            let file = cli.and_then(|cli| self.overlay_file(cli, host));
            let overlay = file
                .as_ref()
                .map(Document::root)
                .or(cli.filter(|cli| cli.kind() != Kind::Text));
            let name = overlay.and_then(|overlay| overlay.get_word("id"));
            let name = name
                .filter(|id| !self.servers.has(id))
                .unwrap_or(entry.name.to_string());
            self.servers.declare(&name, entry.value, Style::Plugin);
            let Some(overlay) = overlay else {
                continue;
            };
            let is_absent = |name| overlay.get(name).is_none_or(Node::is_blank);
            if is_absent("commands") && is_absent("toolOverrides") {
                self.problems
                    .warning(
                        entry.key,
                        "this server has no `commands` or `toolOverrides`",
                    )
                    .help("declare them, or use `stepgraph call`");
            }
            let word = entry.name.into_owned();
            self.add_overlay(
                overlay,
                Setting {
                    server: Some(name),
                    default_word: Some(word),
                },
            );
        }
    }

    /// The file that a manifest's `cli` names, if it is text.
    fn overlay_file(&mut self, cli: Node<'_>, host: &dyn Host) -> Option<Arc<Document>> {
        let relative = cli.as_str()?;
        let folder = Path::new(&self.document.name)
            .parent()
            .filter(|folder| *folder != Path::new(""));
        let path = folder
            .unwrap_or(Path::new("."))
            .join(&*relative)
            .to_string_lossy()
            .into_owned();
        let bytes = host.read(&path).inspect_err(|error| {
            self.problems
                .error(cli, format!("cannot read {}: {error}", quoted(&path)))
                .help("`cli` holds an overlay, or names its file relative to the manifest");
        });
        Document::parse(&path, &bytes.ok()?)
            .map_err(|report| self.problems.append(report))
            .ok()
    }
}

fn overlay(entry: Node<'_>) -> Option<Node<'_>> {
    entry.get("_meta")?.get(OVERLAY_KEY)
}

fn metadata(entry: Node<'_>) -> Option<Node<'_>> {
    entry.get("_meta")?.get(METADATA_KEY)
}

fn is_active(entry: Node<'_>) -> bool {
    let status = metadata(entry).and_then(|metadata| metadata.get_word("status"));
    status.is_none_or(|status| status.eq_ignore_ascii_case("active"))
}
