//! `${…}` in a server's declaration.

use std::collections::BTreeMap;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use super::Style;
use super::editor::Editor;
use crate::Host;
use crate::host::read_text;
use crate::text::quoted;

/// How deep defaults may nest, as in `${A:-${B:-c}}`.
const MAX_NESTING: usize = 8;

/// What an editor would know.
#[derive(Clone, Default)]
pub(super) struct Workspace {
    /// The project that the configuration belongs to.
    pub(super) folder: Option<PathBuf>,
    pub(super) working_dir: PathBuf,
    /// The defaults of `inputs`, by id.
    pub(super) inputs: BTreeMap<String, String>,
}

/// Leaves out the inputs, which may be secret.
impl std::fmt::Debug for Workspace {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_tuple("Workspace")
            .field(&self.folder)
            .finish()
    }
}

pub(super) struct Variables<'a> {
    pub(super) host: &'a dyn Host,
    pub(super) file_name: &'a str,
    pub(super) workspace: &'a Workspace,
}

/// A variable without a value.
pub(super) struct Unset {
    pub(super) message: String,
    pub(super) help: String,
}

impl Variables<'_> {
    /// Replaces each variable in `text`. What was put in is not looked at again.
    pub(super) fn expand_as(&self, style: Style, text: &str) -> Result<String, Unset> {
        match style {
            // They have no variables, so a `${…}` there is meant for a shell.
            Style::Editor(Editor::Codex | Editor::Zed) => Ok(text.to_owned()),
            Style::Editor(Editor::Opencode) => self.expand_opencode(text),
            _ => self.expand_nested(text, 0),
        }
    }

    /// Replaces `{env:NAME}` and `{file:PATH}`.
    fn expand_opencode(&self, text: &str) -> Result<String, Unset> {
        let mut parts = text.split('{');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (inner, rest) = part.split_once('}').unwrap_or_default();
            expanded += &match inner.split_once(':') {
                Some(("env", name)) => {
                    let help = "set it in the environment".to_owned();
                    self.var(name).map_err(|unset| Unset { help, ..unset })? + rest
                }
                Some(("file", path)) => self.file(path)? + rest,
                _ => format!("{{{part}"),
            };
        }
        Ok(expanded)
    }

    fn file(&self, path: &str) -> Result<String, Unset> {
        let path = self.file_dir().join(self.expand_home(path.to_owned()));
        let path = path.to_string_lossy();
        let text = read_text(self.host, &path).map_err(|cause| Unset {
            message: format!("cannot read {}: {cause}", quoted(&path)),
            help: "a relative path starts at the configuration's folder".to_owned(),
        })?;
        Ok(text.trim().to_owned())
    }

    /// `path` with the home folder in place of a leading `~`.
    pub(super) fn expand_home(&self, path: String) -> String {
        let rest = path.strip_prefix('~');
        match rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) if let Some(home) = self.host.var("HOME") => home + rest,
            _ => path,
        }
    }

    fn is_envelope(&self) -> bool {
        self.workspace.working_dir.as_os_str().is_empty()
    }

    /// The variables of `devcontainer.json`, which have their default after a second colon.
    fn dev_container_value(&self, name: &str) -> Option<Result<String, Unset>> {
        let Some((kind, rest)) = name.split_once(':') else {
            let rest = name.strip_prefix("localWorkspace");
            let rest = rest.or(name.strip_prefix("containerWorkspace"));
            let rest = rest.filter(|rest| matches!(*rest, "Folder" | "FolderBasename"))?;
            return self.value(&format!("workspace{rest}"));
        };
        matches!(kind, "localEnv" | "containerEnv").then(|| match rest.split_once(':') {
            Some((name, default)) => Ok(self.host.var(name).unwrap_or(default.to_owned())),
            None => self.var(rest),
        })
    }

    fn expand_nested(&self, mut text: &str, nesting: usize) -> Result<String, Unset> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${").filter(|_| nesting < MAX_NESTING) {
            let Some((inner, after)) = until_closing_brace(rest) else {
                break;
            };
            expanded += before;
            let (name, default) = inner
                .split_once(":-")
                .map_or((inner, None), |(a, b)| (a, Some(b)));
            expanded += &match (self.value(name), default) {
                (None, _) => format!("${{{inner}}}"),
                (Some(Ok(value)), Some(_)) if !value.is_empty() => value,
                (Some(_), Some(default)) => self.expand_nested(default, nesting + 1)?,
                (Some(value), None) => value?,
            };
            text = after;
        }
        Ok(expanded + text)
    }

    /// `None` if `name` is no variable's name, as in a shell script's `${1}` or `${x%.*}`.
    fn value(&self, name: &str) -> Option<Result<String, Unset>> {
        if let Some(value) = self
            .dev_container_value(name)
            .filter(|_| !self.is_envelope())
        {
            return Some(value);
        }
        let shown = |path: &Path| Ok(path.to_string_lossy().into_owned());
        Some(match name {
            "ENVELOPE_DIR" | "DWS_PLUGIN_ROOT" | "CLAUDE_PLUGIN_ROOT" => shown(&self.file_dir()),
            "workspaceFolder" | "workspaceRoot" => shown(&self.project()),
            "workspaceFolderBasename" => {
                shown(Path::new(self.project().file_name().unwrap_or_default()))
            }
            "userHome" => self.var("USERPROFILE").or_else(|_| self.var("HOME")),
            "pathSeparator" | "/" => Ok(MAIN_SEPARATOR.into()),
            _ => match name.split_once(':') {
                Some(("env", name)) => self.var(name),
                Some(("input", id)) => self.input(id),
                Some(("config" | "command" | "workspaceFolder", _)) => Err(Unset {
                    message: format!("only the editor knows {}", quoted(name)),
                    help: "write the value itself, or use `${env:NAME}`".to_owned(),
                }),
                _ if is_variable_name(name) => self.var(name),
                _ => return None,
            },
        })
    }

    fn var(&self, name: &str) -> Result<String, Unset> {
        self.host.var(name).ok_or_else(|| Unset {
            message: format!("the variable {} is not set", quoted(name)),
            help: "set it in the environment, or give a default as in `${NAME:-value}`".to_owned(),
        })
    }

    /// An editor would ask for the input. Here it comes from a variable, or from its default.
    fn input(&self, id: &str) -> Result<String, Unset> {
        let plain = id
            .to_uppercase()
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let name = format!("STEPGRAPH_INPUT_{plain}");
        let value = self
            .host
            .var(&name)
            .or_else(|| self.workspace.inputs.get(id).cloned());
        value.ok_or_else(|| Unset {
            message: format!("the input {} has no value", quoted(id)),
            help: format!("the editor asks for it; here, set the variable {name}"),
        })
    }

    /// The folder of the file that declares the server.
    pub(super) fn file_dir(&self) -> PathBuf {
        let given = self.host.var("ENVELOPE_DIR").filter(|_| self.is_envelope());
        given.map(PathBuf::from).unwrap_or_else(|| {
            let file = self.workspace.working_dir.join(self.file_name);
            let folder = file.parent().filter(|folder| *folder != Path::new(""));
            folder.unwrap_or(Path::new(".")).to_owned()
        })
    }

    /// The folder that an editor would have open. A file in the home folder serves every project.
    pub(super) fn project(&self) -> PathBuf {
        let home = self.host.var("HOME").map(PathBuf::from);
        match &self.workspace.folder {
            Some(folder) if Some(folder) != home.as_ref() => folder.clone(),
            _ if self.is_envelope() => self.file_dir(),
            _ => self.workspace.working_dir.clone(),
        }
    }
}

fn until_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1_isize;
    let end = text.find(|letter| {
        depth += isize::from(letter == '{') - isize::from(letter == '}');
        depth == 0
    })?;
    Some((text.get(..end)?, text.get(end + 1..)?))
}

pub(super) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|letter: char| !letter.is_ascii_digit())
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
