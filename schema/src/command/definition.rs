//! A command as a small envelope of its own, without credentials, for journals.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Command;
use crate::flags::{Flag, RESERVED, Rule};
use crate::json::{Document, Entry, Kind, Node};
use crate::mask::MASK;
use crate::model::{Action, Operation, Root, SaveAs, Step, Template};
use crate::parse::{Piece, is_reference, pieces};
use crate::{Diagnostics, Envelope, Inputs, UsageError};

const FILE_NAME: &str = "the journal's command";

/// What a value is, which decides what is left out of it.
#[derive(Clone, Copy)]
enum Role {
    Flags,
    Flag {
        secret: bool,
    },
    /// A step, or a list of them.
    Step,
    /// A step's headers, or a template among them.
    Header,
    /// Data in a header, where even text that looks like a reference is none.
    HeaderData,
    Other,
}

#[doc(hidden)]
impl Command {
    /// A string that holds an envelope with this one command.
    ///
    /// As text it is cheap for a long pipeline, and keeps its digits and key order whichever
    /// features serde_json has. It has no server, no default of a secret flag, and `***` for the
    /// literal text of the steps' headers.
    pub fn definition(&self) -> Value {
        self.write(None).into()
    }

    pub fn from_definition(definition: &Value) -> Result<Self, Diagnostics> {
        let text = definition
            .as_str()
            .filter(|text| text.len() <= 2 * Document::MAX_BYTES);
        let text = text.ok_or_else(|| {
            Diagnostics::about_file(FILE_NAME, "this is not a command", "the journal is damaged")
        })?;
        Envelope::read(&Document::from_text(FILE_NAME, text.to_owned())?, &())?.command(&[])
    }

    /// An envelope and a command line that give this command and `inputs` again, with no
    /// variable, file or clock.
    pub fn to_standalone(&self, inputs: &Inputs) -> (Value, Vec<String>) {
        let mut argv = self.words().to_vec();
        let mut flags = Map::new();
        for flag in self.flags() {
            let value = inputs.flags.get(&flag.name);
            let is_text = flag.output || (!flag.has_parts() && value.is_none_or(Value::is_string));
            let kind = if is_text { "string" } else { "json" };
            let declared = json!({"alias": flag.name, "type": kind, "secret": flag.secret, "pipelineLocal": true});
            flags.insert(format!("--{}", flag.name), declared);
            argv.extend(value.map(|value| flag_argument(flag, value, is_text)));
        }
        if !inputs.arguments.is_empty() {
            let option = if self.flag_set().named("json").is_some() {
                "params"
            } else {
                "json"
            };
            argv.push(format!(
                "--{option}={}",
                Value::from(inputs.arguments.clone())
            ));
        }
        let text = self.write(Some(&flags.into()));
        (serde_json::from_str(&text).unwrap_or_default(), argv)
    }

    /// Whether [`Self::with_headers_of`] has anything to put back.
    pub fn has_step_headers(&self) -> bool {
        leaves(&self.pipeline.steps).any(|step| headers_of(step).is_some())
    }

    /// This command with the steps' headers of `fresh`, which was read from the envelope file.
    pub fn with_headers_of(&self, fresh: &Self) -> Result<Self, UsageError> {
        let mut command = self.clone();
        let mut sources = leaves(&fresh.pipeline.steps).filter_map(headers_of);
        let pipeline = Arc::make_mut(&mut command.pipeline);
        for (index, step) in pipeline.steps.iter_mut().enumerate() {
            restore_headers(step, &mut sources).ok_or_else(|| {
                UsageError::mistake(format!(
                    "the envelope no longer has the headers of step {index}, and a \
                     journal keeps none; restore that step in the envelope"
                ))
            })?;
        }
        Ok(command)
    }

    fn write(&self, literal_flags: Option<&Value>) -> String {
        let about = &self.about;
        // Only its name matters, which makes it the default of the steps that name none.
        let apis = about.api.as_deref().map_or(String::new(), |api| {
            format!(",\"apis\":{}", json!({api: {"url": "https://api.invalid"}}))
        });
        // A command without tool calls may still read a resource from its MCP server.
        let steps = self.pipeline().steps.iter();
        let mut steps = steps.flat_map(|step| match &step.action {
            Action::ForEach(each) => &each.steps[..],
            _ => std::slice::from_ref(step),
        });
        let link_server = steps.find_map(|step| match &step.action {
            Action::Save(save) if matches!(save.format, SaveAs::Block) => Some(&save.server),
            _ => None,
        });
        let mut out = format!(
            "{{\"id\":{}{apis},\"toolOverrides\":{{{}:{{\"cliName\":{}",
            Value::from(&**link_server.unwrap_or(&about.server)),
            Value::from(&*about.label),
            Value::from(about.words.join(" ")),
        );
        if let Some(flags) = literal_flags {
            out += &format!(",\"flags\":{flags}");
        }
        let binds = |name: &str| {
            ["flags", "bodyWrapper"].contains(&name)
                || Rule::NAMED.iter().any(|(rule, _)| *rule == name)
        };
        let names = ["cliName", "cliAliases", "group", "example"];
        for name in super::COMMAND_FIELDS
            .iter()
            .filter(|name| !names.contains(name))
        {
            let value = about.source.node().get(name);
            if let Some(value) = value.filter(|_| literal_flags.is_none() || !binds(name)) {
                out += &format!(",\"{name}\":");
                let role = match *name {
                    "flags" => Role::Flags,
                    "pipeline" => Role::Step,
                    _ => Role::Other,
                };
                write_value(&mut out, value, role);
            }
        }
        out + "}}}"
    }
}

fn flag_argument(flag: &Flag, value: &Value, is_text: bool) -> String {
    let prefix = if RESERVED.contains(&&*flag.name) {
        "flag-"
    } else {
        ""
    };
    match value.as_str().filter(|_| is_text) {
        Some(text) => format!("--{prefix}{}={text}", flag.name),
        None => format!("--{prefix}{}={value}", flag.name),
    }
}

/// The steps that do something themselves, with their lookups and cancel calls, in the order written.
pub(super) fn leaves(steps: &[Step]) -> impl Iterator<Item = &Step> {
    steps
        .iter()
        .flat_map(|step| match &step.action {
            Action::ForEach(each) => &each.steps,
            _ => std::slice::from_ref(step),
        })
        .flat_map(Step::with_side_calls)
}

/// Gives `step` and the steps inside it their headers from `sources`, if those fit.
fn restore_headers<'a>(
    step: &mut Step,
    sources: &mut impl Iterator<Item = Headers<'a>>,
) -> Option<()> {
    let fresh = match headers_of(step) {
        Some(own) => {
            sources
                .next()
                .filter(|source| references(*source) == references(own))?
                .1
        }
        None => &[],
    };
    let inner: Vec<&mut Step> = match &mut step.action {
        Action::ForEach(each) => each.steps.iter_mut().collect(),
        Action::Save(_) => Vec::new(),
        Action::Download(download) => {
            download.headers = fresh.to_vec();
            Vec::new()
        }
        Action::Call(call) => {
            if let Operation::Http(http) = &mut call.operation {
                http.headers = fresh.to_vec();
            }
            let lookup = call.lookup.iter_mut().map(|lookup| &mut lookup.step);
            lookup.chain(&mut call.cancel).collect()
        }
    };
    inner
        .into_iter()
        .try_for_each(|step| restore_headers(step, sources))
}

/// A step's URL and the headers that go with it.
type Headers<'a> = (&'a Template, &'a [(String, Template)]);

fn headers_of(step: &Step) -> Option<Headers<'_>> {
    let (url, headers) = match &step.action {
        Action::Download(download) => (&download.url, &download.headers),
        Action::Call(call) => call.http().map(|http| (&http.url, &http.headers))?,
        _ => return None,
    };
    (!headers.is_empty()).then_some((url, headers))
}

fn references((url, headers): Headers<'_>) -> Vec<(&Root, &str)> {
    let mut found = Vec::new();
    for template in headers.iter().map(|(_, value)| value).chain([url]) {
        template.visit(&mut |reference| found.push((&reference.root, &*reference.text)));
    }
    // A journal masks `$key` in a header like any other text.
    found.retain(|(root, _)| **root != Root::Key);
    found
}

fn write_value(out: &mut String, node: Node<'_>, role: Role) {
    let separate = |out: &mut String| {
        if !out.ends_with(['[', '{']) {
            out.push(',');
        }
    };
    match (node.kind(), role) {
        (Kind::List, _) => {
            out.push('[');
            for item in node.items() {
                separate(out);
                write_value(out, item, role);
            }
            out.push(']');
        }
        (Kind::Object, _) => {
            out.push('{');
            for entry in node.entries() {
                if let Some(inner) = role.of_member(&entry) {
                    separate(out);
                    out.extend([entry.key.raw(), ":"]);
                    write_value(out, entry.value, inner);
                }
            }
            out.push('}');
        }
        (Kind::Text, Role::Header) => {
            *out += &Value::from(masked(&node.as_str().unwrap_or_default())).to_string();
        }
        (Kind::Text | Kind::Number, Role::Header | Role::HeaderData) => {
            out.extend(["\"", MASK, "\""])
        }
        _ => out.push_str(node.raw()),
    }
}

impl Role {
    /// The role of a member of an object that has this role. `None` leaves the member out.
    fn of_member(self, entry: &Entry<'_>) -> Option<Self> {
        let is = |name: &str| entry.name.eq_ignore_ascii_case(name);
        Some(match self {
            Self::Flags => Self::Flag {
                secret: entry.value.is_on("secret"),
            },
            Self::Flag { secret: true } if is("default") || is("transformArgs") => return None,
            Self::Step if is("steps") || is("lookup") || is("cancel") => Self::Step,
            Self::Step if is("headers") && !entry.value.is_blank() => Self::Header,
            // A replay has to find the same match, or it would take another course.
            Self::Header if (is("in") || is("$parse")) && entry.value.raw().contains("${") => {
                Self::Other
            }
            Self::Header if is("$literal") => Self::HeaderData,
            Self::Header if is("$match") || (is("all") && entry.value.as_bool().is_some()) => {
                Self::Other
            }
            Self::Header | Self::HeaderData => self,
            _ => Self::Other,
        })
    }
}

/// `text` with only its references left.
fn masked(text: &str) -> String {
    if is_reference(text) {
        return text.to_owned();
    }
    let shown = pieces(text, false).into_iter().map(|piece| match piece {
        Piece::Reference(reference) => format!("${{{reference}}}"),
        Piece::Literal(_) | Piece::Unclosed => MASK.to_owned(),
    });
    shown.collect()
}
