//! Scenarios: a run, its servers' replies and its expected end, in one JSON or YAML file.

mod expect;
mod host;
mod recorded;
mod replies;
mod verdict;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use stepgraph_engine::StopPolicy;
use stepgraph_schema::json::{Document, Fields, Format, Kind, Node, Unknown};
use stepgraph_schema::{Diagnostics, Envelope, Host, closest};

use crate::request_source::RequestSource;
use crate::simulation::Trace;
use crate::{Script, Simulation};
use expect::Expectation;
use host::ScenarioHost;
pub use recorded::{Recorded, RecordedError};
use verdict::Outcome;
pub use verdict::Verdict;

/// The JSON Schema of a scenario file, for editors.
pub const SCENARIO_SCHEMA: &str = include_str!("../../scenario.schema.json");

const FIELDS: [&str; 16] = [
    "description",
    "envelope",
    "argv",
    "env",
    "now",
    "seed",
    "interruptAtSec",
    "detach",
    "cancelOn",
    "tools",
    "requests",
    "tasks",
    "resources",
    "downloads",
    "saves",
    "expect",
];

const CANCEL_CAUSES: [&str; 3] = ["timeout", "interrupt", "failure"];

/// A scenario file, as `stepgraph test` runs it.
#[derive(Clone, Debug)]
pub struct Scenario {
    description: Option<String>,
    /// A bad envelope or bad flags end the run too, and a scenario may expect that.
    simulation: Result<Simulation, Box<Outcome>>,
    script: Script,
    expectations: Vec<Expectation>,
}

impl Scenario {
    /// Reads the scenario at `path`, and the files that it names.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        let bytes = host::read(path).map_err(|cause| {
            let (name, message) = (path.to_string_lossy(), format!("cannot read it: {cause}"));
            Diagnostics::about_file(&name, message, "check the path and its permissions")
        })?;
        Self::parse(path, &bytes)
    }

    /// Reads a scenario as if `bytes` were the file at `path`.
    pub fn parse(path: impl AsRef<Path>, bytes: &[u8]) -> Result<Self, Diagnostics> {
        let document = Document::parse(&path.as_ref().to_string_lossy(), bytes)?;
        let mut report = Diagnostics::default();
        let scenario = Self::read(document.root(), path.as_ref(), &mut report);
        scenario.filter(|_| !report.has_errors()).ok_or(report)
    }

    fn read(root: Node<'_>, path: &Path, report: &mut Diagnostics) -> Option<Self> {
        if root.kind() == Kind::Object && !has_scenario_fields(root) {
            let help = "a scenario is a file with `envelope`, `argv`, `tools` and `expect`";
            report.error(root, "this is not a scenario").help(help);
            return None;
        }
        let fields = root.fields(&FIELDS, Unknown::Error, report)?;
        let script = replies::read_script(&fields, report);
        let simulation = read_simulation(&fields, path, report);
        let uses = simulation.iter().flatten();
        let uses: Vec<_> = uses.flat_map(|ready| ready.command.tool_uses()).collect();
        let mut tools: BTreeSet<&str> = uses.iter().map(|call| &*call.tool).collect();
        tools.extend(script.tools.keys().map(String::as_str));
        let pipeline = simulation
            .iter()
            .flatten()
            .map(|ready| ready.command.pipeline());
        let calls = pipeline.flat_map(RequestSource::http_calls);
        let requests: BTreeSet<String> = calls.flat_map(|call| call.names()).collect();
        if let (Some(Ok(_)), Some(node)) = (&simulation, fields.get("requests")) {
            check_request_names(node, &requests, report);
        }
        tools.extend(requests.iter().map(String::as_str));
        let expectations = expect::read(fields.require("expect", report)?, &tools, report);
        Some(Self {
            description: fields
                .get("description")
                .and_then(|node| scalar_text(node, report)),
            simulation: simulation?,
            script,
            expectations,
        })
    }

    /// The scenario's `description`.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// The run, unless the envelope or the flags are refused before one starts.
    pub fn simulation(&self) -> Option<&Simulation> {
        self.simulation.as_ref().ok()
    }

    /// The servers' replies.
    pub fn script(&self) -> &Script {
        &self.script
    }

    /// Replaces the scenario's `seed`.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.simulation = self.simulation.map(|simulation| simulation.seed(seed));
        self
    }

    /// Plays the run and compares it with what is expected.
    pub fn check(&self) -> Verdict {
        self.run_and_compare(None)
    }

    /// Like [`check`](Self::check), with the timeline of [`Simulation::trace`].
    pub fn trace(&self, mut line: impl FnMut(&str) + Send) -> Verdict {
        self.run_and_compare(Some(&mut line))
    }

    fn run_and_compare(&self, trace: Trace<'_>) -> Verdict {
        let outcome = match &self.simulation {
            Ok(simulation) => Outcome::of(simulation.run_traced(&self.script, trace)),
            Err(refusal) => Ok(Outcome::clone(refusal)),
        };
        let mut differences = Vec::new();
        if let Ok(outcome) = &outcome {
            for expectation in &self.expectations {
                expectation.compare(outcome, &mut differences);
            }
        }
        if let Ok(simulation) = &self.simulation {
            for difference in &mut differences {
                difference.mask(|text| simulation.mask(text));
            }
        }
        Verdict {
            outcome,
            differences,
        }
    }
}

/// Whether the file at `path` has a scenario's fields. A file that is not valid JSON counts too,
/// so that its error is reported.
///
/// Folders hold much YAML for other programs, some of which is not valid here or has one of those
/// fields. It counts only with `envelope`, or with both `argv` and `expect`.
pub fn looks_like_scenario(path: &Path) -> bool {
    let name = path.to_string_lossy();
    let Ok(bytes) = host::read(path) else {
        return Format::of(&name) == Format::Json;
    };
    let document = Document::parse(&name, &bytes);
    if Format::of(&name) == Format::Json {
        return (document.ok()).is_none_or(|document| has_scenario_fields(document.root()));
    }
    let has = |field: &str| match &document {
        Ok(document) => document.root().get(field).is_some(),
        Err(_) => String::from_utf8_lossy(&bytes).lines().any(|line| {
            let key = line.split_once(':').unwrap_or_default().0;
            key.trim_matches(['"', '\'', '\u{feff}']) == field
        }),
    };
    has("envelope") || (has("argv") && has("expect"))
}

fn has_scenario_fields(root: Node<'_>) -> bool {
    let own = ["envelope", "argv", "expect"];
    own.iter().any(|name| root.get(name).is_some())
}

/// Refuses replies that no call of the command can get.
fn check_request_names(node: Node<'_>, names: &BTreeSet<String>, report: &mut Diagnostics) {
    for entry in node.entries().filter(|entry| !names.contains(&*entry.name)) {
        let help = match closest(&entry.name, names.iter().map(String::as_str)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => {
                "name an HTTP step by its `id` or its index, and add `.lookup` or `.cancel` for \
                     those calls; tools and downloads have lists of their own"
                    .into()
            }
        };
        report
            .error(entry.key, "the command has no HTTP call of this name")
            .help(help);
    }
}

fn read_policy(fields: &Fields<'_>, report: &mut Diagnostics) -> StopPolicy {
    let choices = CANCEL_CAUSES.map(|name| (name, name));
    let causes = fields
        .get("cancelOn")
        .into_iter()
        .flat_map(Node::one_or_many);
    let causes: Vec<_> = causes
        .filter_map(|cause| cause.choice(&choices, report))
        .collect();
    let mut policy = StopPolicy::default();
    [
        policy.cancel_on_timeout,
        policy.cancel_on_interrupt,
        policy.cancel_on_failure,
    ] = CANCEL_CAUSES.map(|name| causes.contains(&name));
    policy.detach = fields.get("detach").and_then(|flag| flag.boolean(report)) == Some(true);
    policy
}

fn read_simulation(
    fields: &Fields<'_>,
    path: &Path,
    report: &mut Diagnostics,
) -> Option<Result<Simulation, Box<Outcome>>> {
    let host = ScenarioHost::new(fields, path.parent().unwrap_or(path), report);
    let argv = fields.get("argv").map(|argv| argv.list(report));
    let argv = argv.into_iter().flatten();
    let argv: Vec<String> = argv.filter_map(|item| scalar_text(item, report)).collect();
    let seed = fields.get("seed").and_then(|seed| seed.count(0, report));
    let interrupt = fields.get("interruptAtSec");
    let interrupt = interrupt.and_then(|time| time.seconds(report));
    let policy = read_policy(fields, report);
    let refused = |exit, error: String| Box::new(Outcome::refused(exit, error));
    let invocation = read_envelope(fields.require("envelope", report)?, path, &host, report)?
        .map_err(|errors| refused(2, errors.to_string()))
        .and_then(|envelope| {
            let invocation = envelope.invoke(&argv, &host);
            invocation.map_err(|usage| refused(usage.exit_code(), usage.to_string()))
        });
    Some(invocation.map(|invocation| {
        let mut simulation = Simulation::new(&invocation.command, invocation.inputs);
        simulation.interrupt_at = interrupt;
        simulation.start = host.now().map(|(time, _)| time);
        simulation
            .seed(seed.unwrap_or_default())
            .stop_policy(policy)
    }))
}

fn read_envelope(
    node: Node<'_>,
    scenario: &Path,
    host: &ScenarioHost,
    report: &mut Diagnostics,
) -> Option<Result<Envelope, Diagnostics>> {
    // An envelope finds its own files from its name, which already starts with the folder.
    let mut files = host.clone();
    files.folder.clear();
    if node.kind() == Kind::Object {
        let name = format!("{} (its envelope)", scenario.display());
        return Some(node.envelope(&name, &files));
    }
    let path = host.folder.join(&*node.text(report)?);
    match host::read(&path) {
        Ok(bytes) => Some(Envelope::parse_with(
            &path.to_string_lossy(),
            &bytes,
            &files,
        )),
        Err(cause) => {
            report
                .error(node, format!("cannot read {}: {cause}", path.display()))
                .help("the path is relative to the scenario's folder");
            None
        }
    }
}

/// Text, or a number or boolean as it is written.
fn scalar_text(node: Node<'_>, report: &mut Diagnostics) -> Option<String> {
    match node.kind() {
        Kind::Number | Kind::Bool => Some(node.raw().into()),
        _ => node.text(report).map(Into::into),
    }
}

fn read_object(node: Node<'_>, report: &mut Diagnostics) -> Option<Value> {
    if node.kind() != Kind::Object {
        report.error(node, format!("expected an object, found {}", node.kind()));
        return None;
    }
    Some(node.value(report))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_schema_describes_exactly_the_fields_that_are_read() {
        let schema: Value = serde_json::from_str(SCENARIO_SCHEMA).unwrap();
        let reply = [&replies::KINDS[..], &replies::EXTRAS.map(|extra| extra.0)].concat();
        let objects = [
            ("", [&FIELDS[..], &["$schema", "$comment"]].concat()),
            ("/definitions/reply", reply),
            ("/definitions/task", replies::TASK_FIELDS.to_vec()),
            ("/definitions/expect", expect::FIELDS.to_vec()),
        ];
        for (pointer, read) in objects {
            let object = schema.pointer(pointer).unwrap();
            let described = object["properties"].as_object().unwrap();
            let names: BTreeSet<&str> = described.keys().map(String::as_str).collect();
            assert_eq!(names, read.into_iter().collect(), "{pointer}");
            for (name, field) in described {
                assert!(field["description"].is_string(), "{name} has no hover text");
            }
        }
        let causes = Value::from(replies::CAUSES.map(|cause| cause.0).to_vec());
        assert_eq!(
            schema["definitions"]["reply"]["properties"]["fault"]["enum"],
            causes
        );
    }
}
