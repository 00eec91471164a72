//! Nodes and edges: which step waits for which, and why.

use std::collections::BTreeMap;

use petgraph::Direction;
use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};
use petgraph::visit::EdgeRef;
use stepgraph_schema::model::{Action, Reference, Root, Step, StepRef, Template};

use super::nested;

/// One list of steps. A node's index is its step's, and every edge points forwards.
#[derive(Debug)]
pub(crate) struct Graph(pub(super) DiGraph<Node, Edge>);

#[derive(Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    /// The sub-plan of a for-each.
    pub(super) body: Option<Box<Graph>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Call,
    Poll,
    Pages,
    Download,
    Save,
    ForEach,
}

#[derive(Debug)]
pub(super) enum Edge {
    /// The later step reads these paths of the earlier one.
    Data(Vec<String>),
    Order,
}

impl Kind {
    pub(crate) fn of(step: &Step) -> Self {
        match &step.action {
            Action::Call(call) if call.poll.is_some() => Self::Poll,
            Action::Call(call) if call.paginate.is_some() => Self::Pages,
            Action::Call(_) => Self::Call,
            Action::Download(_) => Self::Download,
            Action::Save(_) => Self::Save,
            Action::ForEach(_) => Self::ForEach,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Poll => "poll",
            Self::Pages => "paginate",
            Self::Download => "download",
            Self::Save => "save",
            Self::ForEach => "forEach",
        }
    }
}

/// Which of the two lists of steps a graph is made of.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    Nested,
}

impl Level {
    fn position(self, step: StepRef) -> Option<usize> {
        match (self, step) {
            (Self::Top, StepRef::Top(index)) | (Self::Nested, StepRef::Sibling(index)) => {
                Some(index)
            }
            _ => None,
        }
    }
}

impl Graph {
    pub(super) fn of_pipeline(steps: &[Step]) -> Self {
        Self::of(steps, Level::Top)
    }

    fn of(steps: &[Step], level: Level) -> Self {
        let mut graph = DiGraph::with_capacity(steps.len(), steps.len());
        for (position, step) in steps.iter().enumerate() {
            let kind = Kind::of(step);
            let body =
                (kind == Kind::ForEach).then(|| Box::new(Self::of(nested(step), Level::Nested)));
            let node = graph.add_node(Node { kind, body });
            for (source, edge) in edges_into(step, position, level) {
                if source < position {
                    graph.add_edge(NodeIndex::new(source), node, edge);
                }
            }
        }
        Self(graph)
    }

    pub(super) fn body(&self, position: usize) -> Option<&Self> {
        self.0
            .node_weight(NodeIndex::new(position))?
            .body
            .as_deref()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.node_count()
    }

    /// The steps that the one at `position` waits for.
    pub(crate) fn before(&self, position: usize) -> impl Iterator<Item = usize> {
        self.neighbours(position, Direction::Incoming)
    }

    /// The steps that wait for the one at `position`.
    pub(crate) fn after(&self, position: usize) -> impl Iterator<Item = usize> {
        self.neighbours(position, Direction::Outgoing)
    }

    /// The steps whose values the one at `position` reads.
    pub(crate) fn sources(&self, position: usize) -> impl Iterator<Item = usize> {
        let edges = self.data_edges(position, Direction::Incoming);
        edges.map(|edge| edge.source().index())
    }

    /// The steps that read the value of the one at `position`.
    pub(crate) fn readers(&self, position: usize) -> impl Iterator<Item = usize> {
        let edges = self.data_edges(position, Direction::Outgoing);
        edges.map(|edge| edge.target().index())
    }

    /// Whether any step reads `path` in the value of the one at `position`.
    pub(crate) fn is_path_read(&self, position: usize, path: &str) -> bool {
        let mut edges = self.0.edges(NodeIndex::new(position));
        edges.any(|edge| matches!(edge.weight(), Edge::Data(paths) if paths.iter().any(|read| read == path)))
    }

    fn data_edges(
        &self,
        position: usize,
        direction: Direction,
    ) -> impl Iterator<Item = EdgeReference<'_, Edge>> {
        let edges = self.0.edges_directed(NodeIndex::new(position), direction);
        edges.filter(|edge| matches!(edge.weight(), Edge::Data(_)))
    }

    fn neighbours(&self, position: usize, direction: Direction) -> impl Iterator<Item = usize> {
        self.0
            .neighbors_directed(NodeIndex::new(position), direction)
            .map(NodeIndex::index)
    }
}

/// A for-each also waits for the top-level steps that its nested steps name.
fn edges_into(step: &Step, position: usize, level: Level) -> BTreeMap<usize, Edge> {
    let mut edges = BTreeMap::new();
    if step.after.is_none() {
        edges.extend(
            position
                .checked_sub(1)
                .map(|previous| (previous, Edge::Order)),
        );
    }
    for step in std::iter::once(step).chain(nested(step)) {
        for source in step
            .after
            .iter()
            .flatten()
            .filter_map(|after| level.position(*after))
        {
            edges.entry(source).or_insert(Edge::Order);
        }
        visit_references(step, &mut |reference| {
            let Root::Step(source) = reference.root else {
                return;
            };
            let Some(source) = level.position(source) else {
                return;
            };
            let path = reference.path.text.clone();
            match edges.entry(source).or_insert(Edge::Order) {
                Edge::Data(paths) => paths.push(path),
                order => *order = Edge::Data(vec![path]),
            }
        });
    }
    for edge in edges.values_mut() {
        if let Edge::Data(paths) = edge {
            paths.sort_unstable();
            paths.dedup();
        }
    }
    edges
}

/// Every reference in the step's own fields, without those of its nested steps.
pub(crate) fn visit_references<'a>(step: &'a Step, visit: &mut impl FnMut(&'a Reference)) {
    let mut conditions = vec![step.when.as_ref()];
    let mut templates: Vec<Option<&Template>> = Vec::new();
    match &step.action {
        Action::Call(call) => {
            let until = call.poll.as_ref().and_then(|poll| poll.until.as_ref());
            conditions.extend([call.fail_when.as_ref(), call.retry_when.as_ref(), until]);
            templates.extend(call.templates().into_iter().map(Some));
            templates.push(call.fail_message.as_ref());
            if let Some(lookup) = &call.lookup {
                templates.extend([Some(&lookup.found), lookup.found_headers.as_ref()]);
            }
            if let Some(side) = call.side_call() {
                visit_references(side, visit);
            }
            if let Some(pages) = &call.paginate {
                templates.extend([Some(&pages.items), pages.next.as_ref()]);
            }
        }
        Action::Download(download) => {
            templates.extend([Some(&download.url), download.filename.as_ref()]);
            templates.push(download.checksum.as_ref().map(|(_, digest)| digest));
            templates.extend(download.headers.iter().map(|(_, value)| Some(value)));
        }
        Action::Save(save) => templates.extend([Some(&save.value), save.filename.as_ref()]),
        Action::ForEach(for_each) => templates.push(Some(&for_each.items)),
    }
    conditions
        .into_iter()
        .flatten()
        .for_each(|condition| condition.visit(visit));
    templates
        .into_iter()
        .flatten()
        .for_each(|template| template.visit(visit));
}
