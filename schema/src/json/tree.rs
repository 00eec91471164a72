//! YAML and TOML on their way to JSON: values that know where they were written.

use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

/// A value, which aliases may share.
pub(super) struct Tree {
    pub(super) span: Range<usize>,
    pub(super) content: Content,
    /// About the length of its JSON.
    pub(super) size: usize,
    /// How many lists and objects deep it is.
    pub(super) depth: usize,
}

pub(super) enum Content {
    /// As JSON.
    Scalar(String),
    List(Vec<Rc<Tree>>),
    /// Keys and values in turn.
    Object(Vec<Rc<Tree>>),
}

impl Tree {
    pub(super) fn new(span: Range<usize>, content: Content) -> Rc<Self> {
        let (size, depth) = match &content {
            Content::Scalar(json) => (json.len(), 0),
            Content::List(children) | Content::Object(children) => {
                let size: usize = children.iter().map(|child| child.size + 1).sum();
                let depth = children.iter().map(|child| child.depth).max();
                (size + 2, depth.unwrap_or(0) + 1)
            }
        };
        Rc::new(Self {
            span,
            content,
            size,
            depth,
        })
    }

    pub(super) fn text(span: Range<usize>, text: &str) -> Rc<Self> {
        Self::new(span, Content::Scalar(Value::from(text).to_string()))
    }

    /// Appends this value to `json`, and the span of each of its keys and values to `spans`.
    pub(super) fn write(&self, json: &mut String, spans: &mut Vec<Range<u32>>) {
        spans.push(self.span.start as u32..self.span.end as u32);
        let (children, open, after_key, close) = match &self.content {
            Content::Scalar(scalar) => return json.push_str(scalar),
            Content::List(children) => (children, '[', ',', ']'),
            Content::Object(children) => (children, '{', ':', '}'),
        };
        json.push(open);
        for (index, child) in children.iter().enumerate() {
            if index > 0 {
                json.push(if index % 2 == 1 { after_key } else { ',' });
            }
            child.write(json, spans);
        }
        json.push(close);
    }
}
