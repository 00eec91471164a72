//! A plan as Graphviz DOT and as Mermaid.

use petgraph::visit::EdgeRef;
use stepgraph_schema::model::{Action, Call, OnError, Poll, Step};
use stepgraph_schema::text::is_unsafe;

use super::display::{condition_text, key_place_text, template_text};
use super::graph::{Edge, Graph};
use super::{Kind, Plan, nested};
use crate::eval::{excerpt, text_of};
use crate::time::Millis;

/// The longest line of a label.
const WIDTH: usize = 60;
/// The most paths named on one edge.
const PATHS: usize = 6;

impl Plan {
    /// The graph in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let head = "digraph pipeline {\n  node [fontname=\"Helvetica\", fontsize=11];\n  \
                    edge [fontname=\"Helvetica\", fontsize=10];\n";
        format!("{head}{}}}\n", self.draw(Syntax::Dot))
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        format!("flowchart TD\n{}", self.draw(Syntax::Mermaid))
    }

    fn draw(&self, syntax: Syntax) -> String {
        let mut canvas = Canvas {
            syntax,
            name_servers: self.servers().len() > 1,
            text: String::new(),
        };
        canvas.graph(&self.0.graph, &self.pipeline().steps, None);
        canvas.text
    }
}

struct Canvas {
    syntax: Syntax,
    name_servers: bool,
    text: String,
}

impl Canvas {
    fn graph(&mut self, graph: &Graph, steps: &[Step], parent: Option<usize>) {
        let depth = if parent.is_some() { 2 } else { 1 };
        let name = |position: usize| match parent {
            Some(parent) => format!("s{parent}_{position}"),
            None => format!("s{position}"),
        };
        for (position, (node, step)) in graph.0.node_weights().zip(steps).enumerate() {
            let number = parent.is_none().then_some(position);
            let label = self.syntax.label(&self.lines(step, number));
            let shape = self.syntax.node(&name(position), node.kind, &label);
            let Some(body) = &node.body else {
                self.line(depth, &shape);
                continue;
            };
            let (open, close) = self.syntax.cluster(position);
            self.line(depth, &open);
            self.line(depth + 1, &shape);
            self.graph(body, nested(step), Some(position));
            for first in (0..body.len()).filter(|inner| body.before(*inner).next().is_none()) {
                let to = format!("s{position}_{first}");
                let edge = self.syntax.edge(&name(position), &to, Some("each item"));
                self.line(depth + 1, &edge);
            }
            self.line(depth, close);
        }
        for edge in graph.0.edge_references() {
            let label = match edge.weight() {
                Edge::Data(paths) => Some(self.syntax.label(&path_lines(paths))),
                Edge::Order => None,
            };
            let (from, to) = (name(edge.source().index()), name(edge.target().index()));
            let edge = self.syntax.edge(&from, &to, label.as_deref());
            self.line(depth, &edge);
        }
    }

    fn line(&mut self, depth: usize, text: &str) {
        self.text.extend(["  ".repeat(depth).as_str(), text, "\n"]);
    }

    fn lines(&self, step: &Step, number: Option<usize>) -> Vec<String> {
        let title = [
            number.map(|number| format!("{number}.")),
            step.id.as_ref().map(|id| format!("{id}:")),
            Some(Kind::of(step).name().to_owned()),
        ];
        let mut lines = vec![title.into_iter().flatten().collect::<Vec<_>>().join(" ")];
        match &step.action {
            Action::Call(call) => self.call_lines(call, &mut lines),
            Action::Download(download) => {
                lines.extend(
                    download
                        .output_flag
                        .as_ref()
                        .map(|flag| format!("to --{flag}")),
                );
                lines.extend(
                    download
                        .checksum
                        .as_ref()
                        .map(|(algorithm, _)| format!("checks {}", algorithm.name())),
                );
            }
            Action::Save(save) => {
                let format = super::display::save_format(save.format);
                lines.push(format!("{format} to --{}", save.output_flag));
            }
            Action::ForEach(for_each) => {
                lines.push(template_text(&for_each.items));
                lines.push(format!("{} at a time", for_each.concurrency));
            }
        }
        lines.extend(
            step.when
                .as_ref()
                .map(|when| format!("when {}", condition_text(when))),
        );
        lines.extend(
            step.retry
                .attempts
                .map(|attempts| format!("{attempts} attempts")),
        );
        lines.extend(
            step.timeout
                .map(|limit| format!("{} per attempt", Millis::from(limit))),
        );
        lines.extend((step.on_error == OnError::Continue).then(|| "on error: continue".into()));
        lines
    }

    fn call_lines(&self, call: &Call, lines: &mut Vec<String>) {
        lines.push(call.label().to_owned());
        lines.extend(
            call.server()
                .filter(|_| self.name_servers)
                .map(|server| format!("on {server}")),
        );
        lines.extend(call.poll.iter().flat_map(poll_lines));
        lines.extend(
            call.paginate
                .as_ref()
                .map(|pages| format!("pages by {}", pages.arg.as_deref().unwrap_or("URL"))),
        );
        for (verb, condition) in [("retry", &call.retry_when), ("fail", &call.fail_when)] {
            lines.extend(
                condition
                    .as_ref()
                    .map(|when| format!("{verb} when {}", condition_text(when))),
            );
        }
        let key = call.idempotency_key.as_ref();
        lines.extend(key.map(|key| format!("key in {}", key_place_text(&key.place))));
        if let Some(Action::Call(side)) = call.side_call().map(|step| &step.action) {
            let verb = match &call.lookup {
                Some(lookup) if lookup.resend => "look up, else resend",
                Some(_) => "look up",
                None => "cancel",
            };
            lines.push(format!("{verb}: {}", side.label()));
        }
        let is_get = call.http().is_some_and(|http| http.method == "GET");
        lines.extend((call.idempotent && !is_get).then(|| "idempotent".into()));
    }
}

fn poll_lines(poll: &Poll) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(field) = poll.field.as_ref().filter(|_| !poll.done_values.is_empty()) {
        let values: Vec<_> = poll.done_values.iter().map(text_of).collect();
        lines.push(format!(
            "until {} = {}",
            field.path.text,
            values.join(" or ")
        ));
    }
    lines.extend(
        poll.until
            .as_ref()
            .map(|until| format!("until {}", condition_text(until))),
    );
    let mut intervals: Vec<_> = poll
        .intervals
        .iter()
        .map(|span| Millis::from(*span).to_string())
        .collect();
    intervals.dedup();
    let growth = poll
        .backoff
        .map(|backoff| format!(" ×{}", backoff.factor))
        .unwrap_or_default();
    let limit = Millis::from(poll.timeout);
    let delay = poll
        .delay
        .map(|delay| format!("after {}, ", Millis::from(delay)));
    lines.push(format!(
        "{}every {}{growth}, up to {limit}",
        delay.unwrap_or_default(),
        intervals.join(", ")
    ));
    lines
}

fn path_lines(paths: &[String]) -> Vec<String> {
    let named = paths.iter().take(PATHS).map(|path| {
        if path.is_empty() {
            "the whole value"
        } else {
            path
        }
    });
    let more = (paths.len() > PATHS).then(|| format!("and {} more", paths.len() - PATHS));
    named.map(str::to_owned).chain(more).collect()
}

#[derive(Clone, Copy)]
enum Syntax {
    Dot,
    Mermaid,
}

impl Syntax {
    /// Escapes here and not through petgraph's `Dot`, which lets control characters and
    /// entities through and has no clusters.
    fn label(self, lines: &[String]) -> String {
        let escape = |letter: char| match (self, letter) {
            _ if is_unsafe(letter) => " ".to_owned(),
            (Self::Dot, '"' | '\\') => format!("\\{letter}"),
            (Self::Dot, '&') => "&amp;".to_owned(),
            (Self::Mermaid, '"' | '#' | '&' | '<' | '>' | '`' | '|' | '\\' | '$' | '%' | '*') => {
                format!("#{};", u32::from(letter))
            }
            _ => letter.to_string(),
        };
        let lines = lines
            .iter()
            .map(|line| excerpt(line, WIDTH).chars().map(escape).collect());
        lines.collect::<Vec<String>>().join(match self {
            Self::Dot => "\\n",
            Self::Mermaid => "<br>",
        })
    }

    fn node(self, name: &str, kind: Kind, label: &str) -> String {
        let (shape, style, colour, open, close) = match kind {
            Kind::Call => ("box", "filled", "#dbeafe", "[", "]"),
            Kind::Poll => ("box", "rounded,filled,bold", "#fef3c7", "([", "])"),
            Kind::Pages => ("box3d", "filled", "#e0e7ff", "[[", "]]"),
            Kind::Download => ("cylinder", "filled", "#dcfce7", "[(", ")]"),
            Kind::Save => ("note", "filled", "#ccfbf1", "[/", "/]"),
            Kind::ForEach => ("hexagon", "filled", "#f3e8ff", "{{", "}}"),
        };
        match self {
            Self::Dot => format!(
                "{name} [shape={shape}, style=\"{style}\", fillcolor=\"{colour}\", label=\"{label}\"];"
            ),
            Self::Mermaid => format!("{name}{open}\"{label}\"{close}"),
        }
    }

    /// An edge without a label is an order edge.
    fn edge(self, from: &str, to: &str, label: Option<&str>) -> String {
        match (self, label) {
            (Self::Dot, Some(label)) => format!("{from} -> {to} [label=\" {label}\"];"),
            (Self::Dot, None) => format!("{from} -> {to} [style=dashed];"),
            (Self::Mermaid, Some(label)) => format!("{from} -->|\"{label}\"| {to}"),
            (Self::Mermaid, None) => format!("{from} -.-> {to}"),
        }
    }

    fn cluster(self, position: usize) -> (String, &'static str) {
        match self {
            Self::Dot => (
                format!("subgraph cluster_{position} {{ style=rounded; color=gray;"),
                "}",
            ),
            Self::Mermaid => (format!("subgraph each{position} [\" \"]"), "end"),
        }
    }
}
