//! A server that is a program: its command line, environment and folder.

use std::path::{Path, PathBuf};

use super::editor::Editor;
use super::read::Reader;
use super::{Style, env_file};
use crate::StdioEndpoint;
use crate::host::read_text;
use crate::json::{Entry, Fields, Kind, Node};
use crate::text::quoted;

impl Reader<'_> {
    pub(super) fn stdio(
        &mut self,
        written: Node<'_>,
        fields: &Fields<'_>,
    ) -> Option<StdioEndpoint> {
        let mut args = fields.list("args", self.report);
        let mut env = fields.map("env", self.report);
        let program = match (self.style, written.kind()) {
            (Style::Editor(Editor::Opencode), Kind::List) => {
                args = written.items().skip(1).collect();
                env.extend(self.members(fields.node, "environment"));
                written.items().next()?
            }
            (Style::Editor(Editor::Zed), Kind::Object) => {
                args = (written.get("args")).map_or(args, |list| list.list(self.report));
                env.extend(self.members(written, "env"));
                written.get("path").unwrap_or(written)
            }
            _ => written,
        };
        let command = self.path(program);
        let env_file = fields.filled("envFile");
        let mut stdio = StdioEndpoint {
            args: args.into_iter().filter_map(|arg| self.path(arg)).collect(),
            env: (env_file.and_then(|node| self.env_file(node))).unwrap_or_default(),
            removed_env: Vec::new(),
            cwd: (fields.filled("cwd").and_then(|node| self.path(node))).map(PathBuf::from),
            command: String::new(),
        };
        for entry in &env {
            self.set_variable(&mut stdio, entry);
        }
        stdio.command = command?;
        match (self.style, self.variables) {
            (Style::Plugin, Some(variables))
                if stdio.command.contains('/') && !program.raw().starts_with("\"${") =>
            {
                let path = variables.file_dir().join(&stdio.command);
                stdio.command = path.to_string_lossy().into_owned();
            }
            (Style::Editor(_), Some(variables)) => {
                // Cursor takes a whole command line here.
                let mut words = stdio.command.split_whitespace().map(str::to_owned);
                let first = words.next();
                let first =
                    first.filter(|word| stdio.args.is_empty() && !word.contains(['/', '\\']));
                if let Some(first) = first {
                    stdio.args = words.map(|word| variables.expand_home(word)).collect();
                    stdio.command = first;
                }
                if variables.workspace.folder.is_some() {
                    let cwd = stdio.cwd.as_deref().unwrap_or(Path::new(""));
                    stdio.cwd = Some(variables.project().join(cwd));
                }
            }
            _ => {}
        }
        Some(stdio)
    }

    /// Text that may be a path, in which editors expand `~`.
    fn path(&mut self, node: Node<'_>) -> Option<String> {
        let text = self.expanded(node)?;
        Some(match (self.style, self.variables) {
            (Style::Editor(_), Some(variables)) => variables.expand_home(text),
            _ => text,
        })
    }

    fn set_variable(&mut self, stdio: &mut StdioEndpoint, entry: &Entry<'_>) {
        let is_vs_code = self.style == Style::Editor(Editor::VsCode);
        let is_null = entry.value.kind() == Kind::Null;
        if is_null && !is_vs_code {
            return;
        }
        let name = entry.name.to_string();
        let earlier = stdio.env.extract_if(.., |(other, _)| *other == name).last();
        if is_null {
            return stdio.removed_env.push(name);
        }
        let Some(mut value) = self.expanded(entry.value) else {
            return;
        };
        if is_vs_code && name == "PATH" {
            let inherited = || self.variables?.host.var("PATH");
            let path = earlier.map(|(_, path)| path).or_else(inherited);
            if let Some(path) = path.filter(|path| !path.is_empty()) {
                value = format!("{path}:{value}");
            }
        }
        stdio.env.push((name, value));
    }

    fn env_file(&mut self, node: Node<'_>) -> Option<Vec<(String, String)>> {
        let written = self.path(node)?;
        let variables = self.variables?;
        let path = variables.project().join(written);
        let path = path.to_string_lossy();
        match read_text(variables.host, &path) {
            Ok(text) => Some(env_file::parse(&text)),
            Err(cause) => self.report.fail(
                node,
                format!("cannot read {}: {cause}", quoted(&path)),
                "create it, or remove `envFile`",
            ),
        }
    }
}
