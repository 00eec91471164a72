//! A command compiled to a graph.

mod display;
mod draw;
mod graph;
mod preflight;
mod preview;
mod uploads;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use stepgraph_schema::Command;
use stepgraph_schema::model::{Action, Pipeline, Root, Step, StepRef};

use crate::StepId;
pub(crate) use display::{condition_text, save_format, template_json};
pub(crate) use graph::{Graph, Kind, visit_references};

/// A command's steps as a graph of data and order edges. Cloning is cheap.
#[derive(Clone)]
pub struct Plan(Arc<Compiled>);

struct Compiled {
    command: Command,
    graph: Graph,
    /// The steps that `result` and `jobId` read.
    read_by_command: BTreeSet<usize>,
}

impl Plan {
    /// Builds the graph. It cannot fail, since parsing a command resolves every reference.
    pub fn compile(command: &Command) -> Self {
        let pipeline = command.pipeline();
        let mut read_by_command = BTreeSet::new();
        for template in pipeline.result.iter().chain(&pipeline.job_id) {
            template.visit(&mut |reference| {
                if let Root::Step(StepRef::Top(index)) = reference.root {
                    read_by_command.insert(index);
                }
            });
        }
        Self(Arc::new(Compiled {
            read_by_command,
            graph: Graph::of_pipeline(&pipeline.steps),
            command: command.clone(),
        }))
    }

    /// The command that was compiled.
    pub fn command(&self) -> &Command {
        &self.0.command
    }

    /// The names of the servers and APIs that the steps call, in order of name.
    pub fn servers(&self) -> Vec<&str> {
        let steps = self.all_steps().flat_map(Step::with_side_calls);
        let servers = steps.filter_map(|step| match &step.action {
            Action::Call(call) => call.server().map(|server| &**server),
            Action::Download(download) => download.api.as_deref(),
            _ => None,
        });
        servers.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A step's name for people, such as `step 1 (query_export_job)`.
    pub fn describe(&self, id: StepId) -> String {
        let Some(step) = self.step(id) else {
            return format!("step {id}");
        };
        let action = match &step.action {
            Action::Call(call) if self.pipeline().plain => return call.label().to_owned(),
            Action::Call(call) => call.label(),
            _ => Kind::of(step).name(),
        };
        let item = id
            .item()
            .map(|item| format!(", item {item}"))
            .unwrap_or_default();
        match &step.id {
            Some(name) => format!("step {}{item} ({name}: {action})", id.index),
            None => format!("step {}{item} ({action})", id.index),
        }
    }

    /// Whether it needs a transport that [supports HTTP](crate::Transport::supports_http).
    pub(crate) fn uses_http(&self) -> bool {
        let mut steps = self.all_steps().flat_map(Step::with_side_calls);
        steps.any(|step| match &step.action {
            Action::Call(call) => call.http().is_some(),
            Action::Download(download) => download.api.is_some() || download.checksum.is_some(),
            _ => false,
        })
    }

    pub(crate) fn pipeline(&self) -> &Pipeline {
        self.0.command.pipeline()
    }

    /// Whether the command's `result` or `jobId` reads the top-level step at `index`.
    pub(crate) fn is_read_by_command(&self, index: usize) -> bool {
        self.0.read_by_command.contains(&index)
    }

    /// Nested ones included.
    fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let steps = self.pipeline().steps.iter();
        steps.flat_map(|step| std::iter::once(step).chain(nested(step)))
    }

    pub(crate) fn step(&self, id: StepId) -> Option<&Step> {
        self.sibling_steps(id).get(id.position())
    }

    /// The list of steps that `id` is one of.
    pub(crate) fn sibling_steps(&self, id: StepId) -> &[Step] {
        let top = &self.pipeline().steps;
        match id.inner {
            None => top,
            Some(_) => top.get(id.index()).map_or(&[], nested),
        }
    }

    /// The graph that `id` is a node of.
    pub(crate) fn graph_of(&self, id: StepId) -> Option<&Graph> {
        match id.inner {
            None => Some(&self.0.graph),
            Some(_) => self.0.graph.body(id.index()),
        }
    }

    /// Whether the state of a run of `other` fits this plan too.
    pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |step: &Step| {
            let is_http = matches!(&step.action, Action::Call(call) if call.http().is_some());
            (Kind::of(step), is_http, nested(step).len())
        };
        self.all_steps().map(shape).eq(other.all_steps().map(shape))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Plan({} steps)", self.pipeline().steps.len())
    }
}

/// The steps inside a for-each. Other steps have none.
pub(crate) fn nested(step: &Step) -> &[Step] {
    match &step.action {
        Action::ForEach(for_each) => &for_each.steps,
        _ => &[],
    }
}
