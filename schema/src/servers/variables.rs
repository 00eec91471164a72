//! `${…}` in a server's declaration.

use std::collections::BTreeMap;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use crate::Host;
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
    pub(super) fn expand(&self, text: &str) -> Result<String, Unset> {
        self.expand_nested(text, 0)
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
        let is_envelope = self.workspace.working_dir.as_os_str().is_empty();
        let given = self.host.var("ENVELOPE_DIR").filter(|_| is_envelope);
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
            _ if self.workspace.working_dir.as_os_str().is_empty() => self.file_dir(),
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

/// The `NAME=value` lines of an `envFile`. Values are taken as written, without substitution.
pub(super) fn env_file(text: &str) -> Vec<(String, String)> {
    let assignment = |line: &str| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        let value = value.trim();
        let in_quotes = |quote| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
        let value = match (in_quotes('"'), in_quotes('\'')) {
            (Some(text), _) => text.replace("\\n", "\n"),
            (_, Some(text)) => text.to_owned(),
            _ => value.split(" #").next()?.trim_end().to_owned(),
        };
        is_variable_name(name.trim()).then(|| (name.trim().to_owned(), value))
    };
    text.lines().filter_map(assignment).collect()
}
