//! A command as an MCP tool: what a caller is shown, and what it may set.

use serde_json::{Map, Value, json};
use stepgraph_engine::Plan;
use stepgraph_schema::model::{Action, Step};
use stepgraph_schema::{Command, Flag, FlagKind, Host, Inputs, Rule};

use super::output_dir::OutputDir;
use crate::error::Error;
use crate::input::SystemHost;
use crate::mcp_server::service::tool_name;

/// What whoever started the server allows.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    pub(super) sensitive: bool,
    pub(super) files: bool,
}

impl Allowed {
    fn offers(self, flag: &Flag) -> bool {
        !flag.is_withheld() && (self.files || !flag.output)
    }
}

pub(super) struct Tool {
    pub(super) name: String,
    pub(super) command: Command,
    pub(super) plan: Plan,
    allowed: Allowed,
}

impl Tool {
    /// Fails with the reason why the command cannot be offered.
    pub(super) fn new(command: Command, allowed: Allowed) -> Result<Self, String> {
        if !allowed.files && has_save_step(&command.pipeline().steps) {
            return Err("it saves files; add --output-dir to offer it".into());
        }
        let is_missing = |flag: &&Flag| is_needed(flag) && !allowed.offers(flag);
        if let Some(flag) = command.flags().iter().find(is_missing) {
            let name = &flag.name;
            return Err(format!(
                "callers may not set --{name}, which it requires; supply it through its envDefault"
            ));
        }
        Ok(Self {
            name: tool_name(&command.words().join("_")),
            plan: Plan::compile(&command),
            command,
            allowed,
        })
    }

    /// The entry of `tools/list`.
    pub(super) fn describe(&self) -> Value {
        let properties: Map<_, _> = self
            .offered()
            .map(|flag| (flag.name.clone(), property(flag)))
            .collect();
        let required: Vec<_> = self
            .offered()
            .filter(|flag| is_needed(flag))
            .map(|flag| &flag.name)
            .collect();
        json!({
            "name": self.name,
            "description": self.description(),
            "inputSchema": {
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": self.passes_arguments_through(),
            },
        })
    }

    /// Constraints are described in text, because many clients refuse a schema with `oneOf` at its top.
    fn description(&self) -> String {
        let summary = match self.command.description() {
            "" => format!("Runs `{}`", self.command.words().join(" ")),
            written => written.to_owned(),
        };
        self.command
            .constraints()
            .iter()
            .fold(summary, |text, constraint| {
                let quantity = match constraint.rule {
                    Rule::AtMostOne => "at most one",
                    Rule::AtLeastOne => "at least one",
                    Rule::AllOrNone => "all or none",
                };
                format!(
                    "{text}\nGive {quantity} of: {}",
                    constraint.flags.join(", ")
                )
            })
    }

    /// Binds a call's arguments, with every output inside `folder`.
    pub(super) fn bind(
        &self,
        mut arguments: Map<String, Value>,
        folder: Option<&OutputDir>,
        host: &impl Host,
    ) -> Result<Inputs, Error> {
        if !self.passes_arguments_through() {
            self.reject_unknown_arguments(&arguments)?;
            arguments.retain(|_, value| !value.is_null());
        }
        let outputs = || self.command.flags().iter().filter(|flag| flag.output);
        for flag in outputs() {
            arguments
                .entry(&flag.name)
                .or_insert_with(|| default_output(flag, folder).into());
        }
        let mut inputs = self
            .command
            .bind_values(&arguments, host)
            .map_err(Error::rendered)?;
        self.reject_restricted_values(&arguments, &inputs, host)?;
        for flag in outputs() {
            if let (Some(folder), Some(Value::String(output))) =
                (folder, inputs.flags.get_mut(&flag.name))
                && !output.is_empty()
            {
                *output = folder.resolve(output).map_err(|reason| {
                    Error::invalid(reason)
                        .advise("give a relative path, such as `report.csv` or `exports/`")
                })?;
            }
        }
        Ok(inputs)
    }

    fn reject_unknown_arguments(&self, arguments: &Map<String, Value>) -> Result<(), Error> {
        let known: Vec<_> = self.offered().map(|flag| flag.name.as_str()).collect();
        let Some(unknown) = arguments
            .keys()
            .find(|name| !known.contains(&name.as_str()))
        else {
            return Ok(());
        };
        let advice = match known.as_slice() {
            [] => "it takes none".to_owned(),
            known => format!("it takes {}", known.join(", ")),
        };
        Err(Error::invalid(format!("{} has no argument `{unknown}`", self.name)).advise(advice))
    }

    fn reject_restricted_values(
        &self,
        given: &Map<String, Value>,
        inputs: &Inputs,
        host: &impl Host,
    ) -> Result<(), Error> {
        let is_withheld = |flag: &Flag| !self.allowed.offers(flag);
        let Some(flag) = self
            .command
            .flag_overriding_withheld(given, inputs, is_withheld, host)
        else {
            return Ok(());
        };
        let message = format!("`{}` sets a value that callers may not set", flag.name);
        Err(Error::invalid(message).advise("leave that value out; nothing was sent"))
    }

    fn offered(&self) -> impl Iterator<Item = &Flag> {
        self.command
            .flags()
            .iter()
            .filter(|flag| self.allowed.offers(flag))
    }

    pub(super) fn passes_arguments_through(&self) -> bool {
        self.command.pipeline().plain && self.command.flags().is_empty()
    }
}

/// Whether a call fails without it. Outputs get a default from us.
fn is_needed(flag: &Flag) -> bool {
    let in_environment = |name: &String| {
        SystemHost::default()
            .var(name)
            .is_some_and(|value| !value.is_empty())
    };
    flag.required && !flag.output && !flag.env_default.as_ref().is_some_and(in_environment)
}

fn has_save_step(steps: &[Step]) -> bool {
    steps.iter().any(|step| match &step.action {
        Action::Save(_) => true,
        Action::ForEach(each) => has_save_step(&each.steps),
        Action::Call(_) | Action::Download(_) => false,
    })
}

/// An empty output fetches nothing.
fn default_output<'a>(flag: &'a Flag, folder: Option<&OutputDir>) -> &'a str {
    let Some(folder) = folder else { return "" };
    let written = flag.default.as_ref().and_then(Value::as_str);
    written
        .filter(|output| folder.resolve(output).is_ok())
        .unwrap_or("./")
}

fn property(flag: &Flag) -> Value {
    if flag.output {
        let description = "Where to save: a file, or a folder ending in /, relative to the server's output directory. Optional.";
        return json!({"type": "string", "description": description});
    }
    let mut property = flag
        .kind
        .json_type()
        .map_or(json!({}), |name| json!({"type": name}));
    if flag.kind == FlagKind::List {
        property["items"] = json!({"type": "string"});
    }
    if !flag.description.is_empty() {
        property["description"] = flag.description.as_str().into();
    }
    if let Some(default) = &flag.default {
        property["default"] = default.clone();
    }
    // Not an `enum`: `enum_map` lets other values through.
    let choices = flag.choices();
    if !choices.is_empty() {
        property["examples"] = choices.into();
    }
    property
}
