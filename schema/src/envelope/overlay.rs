//! Skims an overlay: which words lead to which of its commands.

use std::sync::Arc;

use super::{Catalogue, CommandEntry, MenuId, Menus, Target};
use crate::Diagnostics;
use crate::command::UNNAMED_SERVER;
use crate::json::{Entry, Fields, Node, Unknown};
use crate::parse::{Defaults, has_bare_path};
use crate::servers::{Servers, Style};
use crate::text::{is_unsafe, kebab_case, quoted};

#[rustfmt::skip]
pub(super) const OVERLAY_FIELDS: &[&str] = &[
    "id", "command", "description", "aliases", "parent", "hidden", "skip", "groups", "prefixes",
    "toolOverrides", "hintCommands", "redirectTo", "mcpServers", "group", "serverDeps", "tools",
    "apis", "commands",
];
pub(super) const GROUP_FIELDS: &[&str] = &["description"];
pub(super) const HINT_FIELDS: &[&str] = &["target", "description", "group"];

pub(super) struct Overlay {
    /// The server that the overlay came with, or else its `id`.
    server: Option<Arc<str>>,
    /// What is wrong with the overlay itself. Its errors stop all of its commands.
    pub(super) problems: Diagnostics,
}

/// Where an overlay stands in its file.
pub(super) struct Setting {
    /// The server that it came with.
    pub(super) server: Option<String>,
    /// In a list or manifest, its word if it names none. Elsewhere its words start below its own.
    pub(super) default_word: Option<String>,
}

impl Overlay {
    /// Where the calls of the command at `command` go if they name no server.
    pub(super) fn defaults(&self, servers: &Servers, command: Node<'_>) -> Defaults {
        let chosen = command.get_word("serverOverride").map(Arc::<str>::from);
        let mut mcp_servers = servers.names().filter(|name| !servers.is_api(name));
        let own = self.server.clone().filter(|own| !servers.is_api(own));
        let server = match (own, mcp_servers.next(), mcp_servers.next()) {
            (Some(own), ..) if servers.has(&own) => Some(own),
            (_, Some(only), None) => Some(only.into()),
            (None, None, _) => Some(UNNAMED_SERVER.into()),
            (own, ..) => own,
        };
        let server = chosen
            .clone()
            .filter(|name| !servers.is_api(name))
            .or(server);
        let mut named = chosen.iter().chain(&self.server);
        let mut apis = servers.names().filter(|name| servers.is_api(name));
        let api = match (
            named.find(|name| servers.is_api(name)),
            apis.next(),
            apis.next(),
        ) {
            (Some(named), ..) => Some(named.clone()),
            (_, Some(only), None) => Some(only.into()),
            // With no API declared, a path needs the one that `--server` gives.
            (_, None, _) if command.get("pipeline").is_some_and(has_bare_path) => {
                server.clone().filter(|name| !servers.has(name))
            }
            _ => None,
        };
        Defaults { server, api }
    }
}

impl Catalogue {
    pub(super) fn add_overlay(&mut self, node: Node<'_>, setting: Setting) {
        if node.is_on("skip") {
            return;
        }
        let mut reader = OverlayReader {
            menus: &mut self.menus,
            overlay: self.overlays.len(),
            report: Diagnostics::default(),
        };
        let mut server = setting.server;
        if let Some(fields) = node.fields(OVERLAY_FIELDS, Unknown::Warn, &mut reader.report) {
            let id = fields.word("id", &mut reader.report);
            for entry in fields.map("mcpServers", &mut reader.report) {
                self.servers
                    .declare(&entry.name, entry.value, Style::Envelope);
            }
            for entry in fields.map("apis", &mut reader.report) {
                if self.servers.has(&entry.name) && !self.servers.is_api(&entry.name) {
                    reader
                        .report
                        .error(entry.key, "an MCP server has this name too")
                        .help("give the API a name of its own");
                }
                self.servers.declare(&entry.name, entry.value, Style::Api);
            }
            let top = reader.top_menu(&fields, id.as_deref(), setting.default_word);
            reader.contents(&fields, top);
            server = server.or(id);
        }
        self.overlays.push(Overlay {
            server: server.map(Arc::from),
            problems: reader.report,
        });
    }
}

struct OverlayReader<'a> {
    menus: &'a mut Menus,
    overlay: usize,
    report: Diagnostics,
}

impl OverlayReader<'_> {
    fn top_menu(
        &mut self,
        fields: &Fields<'_>,
        id: Option<&str>,
        default_word: Option<String>,
    ) -> MenuId {
        let word = fields.word("command", &mut self.report);
        let parent = fields.word("parent", &mut self.report).unwrap_or_default();
        let top = match default_word {
            Some(default) => {
                let word = word.unwrap_or(default);
                self.menus
                    .descend(MenuId::ROOT, dotted(&parent).chain(word.split_whitespace()))
            }
            None => {
                if let Some(word) = word.or(id.map(str::to_owned)) {
                    self.menus.alias(MenuId::ROOT, word);
                }
                MenuId::ROOT
            }
        };
        for alias in fields.words("aliases", &mut self.report) {
            self.menus.alias(top, alias);
        }
        fields.is_on("skip", &mut self.report);
        let hidden = fields.is_on("hidden", &mut self.report);
        let description = fields.word("description", &mut self.report);
        if let Some(menu) = self.menus.get_mut(top) {
            menu.hidden |= hidden;
            menu.description = menu.description.take().or(description);
        }
        top
    }

    fn contents(&mut self, fields: &Fields<'_>, top: MenuId) {
        if let Some(target) = fields.word("redirectTo", &mut self.report) {
            return self.set_target(top, Target::Redirect(format!("Please use: {target}")));
        }
        let prefixes = fields.words("prefixes", &mut self.report);
        let (old, new) = (fields.filled("toolOverrides"), fields.filled("commands"));
        // Envelopes that have both were written when `commands` meant nothing.
        if let Some(ignored) = old.and(new) {
            self.report
                .warning(ignored, "`commands` is ignored beside `toolOverrides`")
                .help("they are two names for one field; move all commands into one of them");
        }
        if let Some(commands) = old.or(new) {
            if commands.entries().next().is_none() {
                commands
                    .expected::<()>("an object with a member for each command", &mut self.report);
            }
            commands
                .entries()
                .for_each(|entry| self.command(&entry, top, &prefixes));
        }
        for entry in fields.map("groups", &mut self.report) {
            let group = entry
                .value
                .fields(GROUP_FIELDS, Unknown::Warn, &mut self.report);
            let description = group.and_then(|group| group.word("description", &mut self.report));
            let menu = self.menus.descend(top, dotted(&entry.name));
            if let Some(menu) = self.menus.get_mut(menu) {
                menu.description = menu.description.take().or(description);
            }
        }
        for entry in fields.map("hintCommands", &mut self.report) {
            self.hint(&entry, top);
        }
    }

    fn command(&mut self, entry: &Entry<'_>, top: MenuId, prefixes: &[String]) {
        let node = entry.value;
        if node.is_on("hidden") || entry.name == "$comment" {
            return;
        }
        let name = node
            .get_word("cliName")
            .unwrap_or_else(|| default_name(&entry.name, prefixes));
        let group = node.get_word("group").unwrap_or_default();
        let words = dotted(&group).chain(name.split_whitespace());
        if name.is_empty()
            || words
                .clone()
                .any(|word| word.starts_with('-') || word.contains(is_unsafe))
        {
            return self
                .report
                .warning(
                    entry.key,
                    format!("{} cannot be typed as a command", quoted(&name)),
                )
                .help("the command is left out; give it a `cliName` that starts with a letter");
        }
        let menu = self.menus.descend(top, words);
        for alias in node
            .get("cliAliases")
            .map(Node::one_or_many)
            .unwrap_or_default()
        {
            if let Some(word) = alias.as_str() {
                self.menus.alias(menu, word.trim().to_owned());
            }
        }
        if let Some(target) = node.get_word("redirectTo") {
            return self.set_target(
                menu,
                Target::Redirect(format!("This command has moved. Please use: {target}")),
            );
        }
        match self.menus.get_mut(menu).map(|menu| &mut menu.target) {
            Some(Some(Target::Command(first))) if first.overlay == self.overlay => {
                first.duplicate = Some(entry.key.place());
            }
            Some(Some(Target::Command(_))) => self
                .report
                .warning(
                    entry.key,
                    format!("an earlier overlay has a command {} here", quoted(&name)),
                )
                .help("this one is left out; give it another `cliName` or `group`"),
            Some(target) => {
                *target = Some(Target::Command(CommandEntry {
                    overlay: self.overlay,
                    key: entry.key.place(),
                    value: node.place(),
                    duplicate: None,
                }));
            }
            None => {}
        }
    }

    fn hint(&mut self, entry: &Entry<'_>, top: MenuId) -> Option<()> {
        let fields = entry
            .value
            .fields(HINT_FIELDS, Unknown::Warn, &mut self.report)?;
        let group = fields.word("group", &mut self.report).unwrap_or_default();
        let target = fields
            .word("target", &mut self.report)
            .unwrap_or("--help".to_owned());
        let description = fields.word("description", &mut self.report);
        let why = description
            .map(|text| format!("\n{text}"))
            .unwrap_or_default();
        let menu = self
            .menus
            .descend(top, dotted(&group).chain(entry.name.split_whitespace()));
        let message = format!(
            "{} is not a command. Please use: {target}{why}",
            quoted(&entry.name)
        );
        self.set_target(menu, Target::Hint(message));
        Some(())
    }

    /// Sets a redirect or hint, unless the words already lead somewhere.
    fn set_target(&mut self, menu: MenuId, target: Target) {
        if let Some(menu) = self.menus.get_mut(menu) {
            menu.target.get_or_insert(target);
        }
    }
}

fn dotted(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('.').flat_map(str::split_whitespace)
}

fn default_name(tool: &str, prefixes: &[String]) -> String {
    let stripped = prefixes.iter().find_map(|prefix| {
        tool.strip_prefix(prefix.as_str())?
            .strip_prefix('_')
            .filter(|rest| !rest.is_empty())
    });
    kebab_case(stripped.unwrap_or(tool))
}
