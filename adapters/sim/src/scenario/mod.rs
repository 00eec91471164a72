//! Scenarios: a run, its servers' replies and its expected end, in one JSON or YAML file.

mod batch;
mod expect;
mod host;
mod recorded;
mod replies;
mod subject;
mod verdict;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use stepgraph_schema::json::{Document, Format, Kind, Node, Unknown};
use stepgraph_schema::{Diagnostics, closest};

use crate::batch::Batch;
use crate::explore::{BatchExplorer, Explorer};
use crate::request_source::RequestSource;
use crate::simulation::{Trace, masker};
use crate::{Exploration, Script, SimError, Simulation};
use expect::Expectation;
pub use recorded::{Recorded, RecordedError};
use subject::Subject;
use verdict::Outcome;
pub use verdict::Verdict;

/// The JSON Schema of a scenario file, for editors.
pub const SCENARIO_SCHEMA: &str = include_str!("../../scenario.schema.json");

const FIELDS: [&str; 22] = [
    "description",
    "envelope",
    "argv",
    "env",
    "now",
    "seed",
    "interruptAtSec",
    "detach",
    "cancelOn",
    "rate",
    "rows",
    "key",
    "jobs",
    "maxFailures",
    "throttle",
    "tools",
    "requests",
    "tasks",
    "resources",
    "downloads",
    "saves",
    "expect",
];

/// A scenario file, as `stepgraph test` runs it.
#[derive(Clone, Debug)]
pub struct Scenario {
    description: Option<String>,
    /// A bad envelope or bad flags end the run too, and a scenario may expect that.
    subject: Result<Subject, Box<Outcome>>,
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
        let subject = subject::read(&fields, path, report);
        let simulation = subject.iter().flatten().map(Subject::simulation).next();
        let uses = simulation.iter();
        let uses: Vec<_> = uses.flat_map(|ready| ready.command.tool_uses()).collect();
        let mut tools: BTreeSet<&str> = uses.iter().map(|call| &*call.tool).collect();
        tools.extend(script.tools.keys().map(String::as_str));
        let pipeline = simulation.iter().map(|ready| ready.command.pipeline());
        let calls = pipeline.flat_map(RequestSource::http_calls);
        let requests: BTreeSet<String> = calls.flat_map(|call| call.names()).collect();
        if let (Some(_), Some(node)) = (simulation, fields.get("requests")) {
            check_request_names(node, &requests, report);
        }
        tools.extend(requests.iter().map(String::as_str));
        let expectations = expect::read(fields.require("expect", report)?, &fields, &tools, report);
        Some(Self {
            description: fields
                .get("description")
                .and_then(|node| scalar_text(node, report)),
            subject: subject?,
            script,
            expectations,
        })
    }

    /// The scenario's `description`.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// The run, unless the envelope or the flags are refused before one starts, or it is a batch.
    pub fn simulation(&self) -> Option<&Simulation> {
        match &self.subject {
            Ok(Subject::Run(simulation)) => Some(simulation),
            _ => None,
        }
    }

    pub(crate) fn batch(&self) -> Option<&Batch> {
        match &self.subject {
            Ok(Subject::Batch(batch)) => Some(batch),
            _ => None,
        }
    }

    /// The servers' replies.
    pub fn script(&self) -> &Script {
        &self.script
    }

    /// Replaces the scenario's `seed`.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        if let Ok(Subject::Run(simulation) | Subject::Batch(Batch { simulation, .. })) =
            &mut self.subject
        {
            simulation.seed = seed;
        }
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

    /// Repeats the run or the batch under faults, once for each of `seeds`. There is nothing to
    /// explore if the envelope or the flags are refused.
    pub fn explore(
        &self,
        seeds: impl IntoIterator<Item = u64>,
    ) -> Option<Result<Exploration, SimError>> {
        Some(match self.batch() {
            Some(batch) => {
                BatchExplorer::new(batch, &self.script).map(|explorer| explorer.explore(seeds))
            }
            None => self.simulation()?.explore(&self.script, seeds),
        })
    }

    /// Hands over the timeline of the run that [`explore`](Self::explore) makes for `seed`.
    pub fn trace_faults(
        &self,
        seed: u64,
        mut line: impl FnMut(&str) + Send,
    ) -> Result<(), SimError> {
        if let Some(batch) = self.batch() {
            BatchExplorer::new(batch, &self.script)?.trace_seed(seed, Some(&mut line));
        } else if let Some(simulation) = self.simulation() {
            Explorer::new(simulation, &self.script)?.run_seed(seed, Some(&mut line));
        }
        Ok(())
    }

    fn run_and_compare(&self, trace: Trace<'_>) -> Verdict {
        let outcome = match &self.subject {
            Ok(Subject::Run(simulation)) => Outcome::of(simulation.run_traced(&self.script, trace)),
            Ok(Subject::Batch(batch)) => {
                (batch.run(&self.script, trace)).map(|run| Outcome::of_batch(batch, run))
            }
            Err(refusal) => Ok(Outcome::clone(refusal)),
        };
        let mut differences = Vec::new();
        if let Ok(outcome) = &outcome {
            for expectation in &self.expectations {
                expectation.compare(outcome, &mut differences);
            }
        }
        let rows = self.batch().into_iter().flat_map(|batch| batch.rows.iter());
        let inputs = self.simulation().map(|simulation| &simulation.inputs);
        let mask = LazyCell::new(|| masker(rows.map(|row| &row.inputs).chain(inputs)));
        for difference in &mut differences {
            difference.mask(&*mask);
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
            ("/definitions/throttle", batch::THROTTLE_FIELDS.to_vec()),
            ("/definitions/change", batch::CHANGE_FIELDS.to_vec()),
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
