//! JSON values with comments, written as YAML or as JSON with comments.

use serde_json::Value;
use stepgraph_schema::json::Format;
use stepgraph_schema::text::is_unsafe;

/// A list of scalars stays on one line if it is no longer than this.
const MAX_INLINE: usize = 80;

pub(super) struct Commented {
    /// The lines above it.
    comment: String,
    content: Content,
}

enum Content {
    Inline(Value),
    List(Vec<Commented>),
    Object(Vec<(String, Commented)>),
}

impl From<Content> for Commented {
    fn from(content: Content) -> Self {
        let comment = String::new();
        Self { comment, content }
    }
}

impl From<Value> for Commented {
    fn from(value: Value) -> Self {
        let is_scalar = |value: &Value| !value.is_object() && !value.is_array();
        let is_short = value.to_string().len() <= MAX_INLINE;
        match value {
            Value::Object(members) => {
                let members = members.into_iter().map(|(key, value)| (key, value.into()));
                Content::Object(members.collect()).into()
            }
            Value::Array(items) if !(is_short && items.iter().all(is_scalar)) => {
                Self::list(items.into_iter().map(Self::from))
            }
            value => Content::Inline(value).into(),
        }
    }
}

impl Commented {
    pub(super) fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let members = members.into_iter();
        Content::Object(members.map(|(key, value)| (key.into(), value)).collect()).into()
    }

    pub(super) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Content::List(items.into_iter().collect()).into()
    }

    /// Puts `comment` above this value.
    pub(super) fn note(self, comment: &str) -> Self {
        let comment = comment.to_owned();
        Self { comment, ..self }
    }

    /// Puts `comment` above the member `key`.
    pub(super) fn comment(mut self, key: &str, comment: &str) -> Self {
        if let Content::Object(members) = &mut self.content
            && let Some((_, member)) = members.iter_mut().find(|(name, _)| name == key)
        {
            comment.clone_into(&mut member.comment);
        }
        self
    }

    pub(super) fn insert(&mut self, key: &str, value: Self) {
        self.extend(Self::object([(key, value)]));
    }

    pub(super) fn extend(&mut self, other: Self) {
        if let (Content::Object(members), Content::Object(more)) =
            (&mut self.content, other.content)
        {
            members.extend(more);
        }
    }

    pub(super) fn render(&self, format: Format) -> String {
        let lines = match format {
            Format::Yaml => [self.comment_lines("#"), self.yaml_lines()],
            _ => [self.comment_lines("//"), self.json_lines("", "")],
        };
        lines.concat().join("\n") + "\n"
    }

    fn comment_lines(&self, mark: &str) -> Vec<String> {
        let lines = self.comment.lines();
        lines.map(|line| format!("{mark} {line}")).collect()
    }

    fn children(&self) -> Vec<(Option<&str>, &Self)> {
        match &self.content {
            Content::Inline(_) => Vec::new(),
            Content::List(items) => items.iter().map(|item| (None, item)).collect(),
            Content::Object(members) => (members.iter())
                .map(|(key, value)| (Some(&**key), value))
                .collect(),
        }
    }

    /// A value without children, with its scalars written by `scalar`.
    fn inline(&self, scalar: fn(&Value) -> String) -> String {
        match &self.content {
            Content::Inline(Value::Array(items)) => {
                let items: Vec<_> = items.iter().map(scalar).collect();
                format!("[{}]", items.join(", "))
            }
            Content::Inline(value) => scalar(value),
            Content::List(_) => "[]".to_owned(),
            Content::Object(_) => "{}".to_owned(),
        }
    }

    fn yaml_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (key, child) in self.children() {
            lines.extend(child.comment_lines("#"));
            let label = key.map_or("-".to_owned(), |key| yaml_scalar(&key.into()) + ":");
            let mut inner = child.yaml_lines().into_iter().peekable();
            let on_same_line = match inner.peek() {
                None => Some(child.inline(yaml_scalar)),
                Some(_) => inner.next_if(|first| key.is_none() && !first.starts_with('#')),
            };
            lines.push(on_same_line.map_or(label.clone(), |rest| format!("{label} {rest}")));
            lines.extend(inner.map(|line| format!("  {line}")));
        }
        lines
    }

    fn json_lines(&self, label: &str, comma: &str) -> Vec<String> {
        let children = self.children();
        let (open, close) = match self.content {
            _ if children.is_empty() => {
                return vec![format!("{label}{}{comma}", self.inline(json_scalar))];
            }
            Content::List(_) => ('[', ']'),
            _ => ('{', '}'),
        };
        let mut lines = vec![format!("{label}{open}")];
        for (index, (key, child)) in children.iter().enumerate() {
            let label = key.map_or(String::new(), |key| json_scalar(&key.into()) + ": ");
            let comma = if index + 1 < children.len() { "," } else { "" };
            let inner = [child.comment_lines("//"), child.json_lines(&label, comma)];
            lines.extend(inner.concat().iter().map(|line| format!("  {line}")));
        }
        lines.push(format!("{close}{comma}"));
        lines
    }
}

/// JSON that is valid YAML too, and safe to show.
fn json_scalar(value: &Value) -> String {
    let mut json = String::new();
    for letter in value.to_string().chars() {
        match is_unsafe(letter) || matches!(letter, '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            true => json += &format!("\\u{:04x}", u32::from(letter)),
            false => json.push(letter),
        }
    }
    json
}

/// Without quotes, where every YAML reader takes it for text, also inside `[…]`.
fn yaml_scalar(value: &Value) -> String {
    const KEYWORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_plain = |text: &&str| {
        text.starts_with(|letter: char| letter.is_ascii_alphabetic() || "$/".contains(letter))
            && (text.chars()).all(|letter| letter.is_alphanumeric() || " $/._-;()".contains(letter))
            && !text.ends_with(' ')
            && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
    };
    let plain = value.as_str().filter(is_plain);
    plain.map_or_else(|| json_scalar(value), str::to_owned)
}
