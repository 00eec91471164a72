//! The flags of the command line, in which `{COLUMN}` stands for a cell.

use crate::flags::{Flag, FlagKind, Flags, Given, Typed};

/// One text of the command line.
pub(super) struct Template(pub(super) Vec<Part>);

pub(super) enum Part {
    Text(String),
    Cell {
        /// The column, as typed.
        name: String,
        /// It stands between double quotes, which matters in JSON.
        is_quoted: bool,
    },
}

/// What the command line gives every row.
pub(super) struct Defaults {
    /// What is the same for all rows.
    pub(super) given: Given,
    /// By the flag's index. Empty for a flag that has no `{COLUMN}`.
    pub(super) flags: Vec<Vec<Template>>,
    /// `--json` and `--params`, if either has a `{COLUMN}`.
    pub(super) objects: Vec<(&'static str, Template)>,
}

impl Template {
    /// `{{NAME}}` gives the text `{NAME}`. Braces around anything but a name, as in JSON, are text.
    fn parse(mut rest: &str) -> Self {
        let (mut parts, mut text) = (Vec::new(), String::new());
        let (mut is_quoted, mut is_escaped) = (false, false);
        while let Some(letter) = rest.chars().next() {
            let inner = rest.strip_prefix('{').and_then(split_name);
            if let Some((name, after)) = inner.filter(|(_, after)| after.starts_with('}')) {
                text += &format!("{{{name}}}");
                rest = &after[1..];
            } else if let Some((name, after)) = split_name(rest) {
                parts.extend((!text.is_empty()).then(|| Part::Text(std::mem::take(&mut text))));
                let name = name.to_owned();
                parts.push(Part::Cell { name, is_quoted });
                rest = after;
            } else {
                is_quoted ^= letter == '"' && !is_escaped;
                is_escaped = letter == '\\' && !is_escaped;
                text.push(letter);
                rest = &rest[letter.len_utf8()..];
            }
        }
        parts.extend((!text.is_empty()).then_some(Part::Text(text)));
        Self(parts)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Cell { name, .. } => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    /// Its column, if it is one `{COLUMN}` and nothing else.
    pub(super) fn only_column(&self) -> Option<&str> {
        self.columns().next().filter(|_| self.0.len() == 1)
    }

    fn has_columns(&self) -> bool {
        self.columns().next().is_some()
    }

    fn text(&self) -> String {
        let texts = self.0.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Cell { .. } => None,
        });
        texts.collect()
    }
}

/// The name in the braces that start `text`, and what follows them.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('{')?;
    let (name, rest) = inside.split_at(inside.find(['{', '}', '"', ':', ',', '\n'])?);
    let rest = rest.strip_prefix('}')?;
    name.contains(char::is_alphanumeric).then_some((name, rest))
}

impl Defaults {
    /// `Err` holds the mistakes that no row has a part in.
    pub(super) fn parse(typed: &Typed, flags: &Flags) -> Result<Self, Vec<String>> {
        let mut given = Given::default();
        let mut with_columns = Vec::new();
        for (index, (flag, texts)) in flags.all.iter().zip(&typed.flags).enumerate() {
            let mut templates: Vec<_> = texts.iter().map(|text| Template::parse(text)).collect();
            if !templates.iter().any(Template::has_columns) {
                let texts: Vec<_> = templates.drain(..).map(|one| one.text()).collect();
                given.typed(index, flag, &texts);
            }
            with_columns.push(templates);
        }
        let mut objects: Vec<_> = (typed.objects.iter())
            .map(|(name, text)| (*name, Template::parse(text)))
            .collect();
        if !objects.iter().any(|(_, object)| object.has_columns()) {
            for (name, object) in objects.drain(..) {
                given.object(name, &object.text());
            }
        }
        for (name, object) in objects.iter().filter(|(_, object)| object.has_columns()) {
            let text = object.text();
            let hidden = flags
                .all
                .iter()
                .filter(|flag| needs_own_option(flag, &text));
            given.mistakes.extend(hidden.map(|flag| {
                format!(
                    "--{name} has a {{COLUMN}}, so it cannot set {flag}; give that flag by itself"
                )
            }));
        }
        if !given.mistakes.is_empty() {
            return Err(given.mistakes);
        }
        Ok(Self {
            given,
            flags: with_columns,
            objects,
        })
    }

    /// Every `{COLUMN}`.
    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        let objects = self.objects.iter().map(|(_, object)| object);
        (self.flags.iter().flatten().chain(objects)).flat_map(Template::columns)
    }
}

/// Whether the JSON `object` may set `flag`, and a cell would then miss the care that a secret or a
/// path gets.
fn needs_own_option(flag: &Flag, object: &str) -> bool {
    let is_mentioned = |name: &str| {
        let last = name.rsplit('.').next().unwrap_or(name);
        [name, last]
            .iter()
            .any(|key| object.contains(&format!("\"{key}\"")))
    };
    (flag.secret || flag.output || flag.reads_file())
        && [&flag.name, &flag.parameter, flag.target()]
            .into_iter()
            .any(is_mentioned)
}

/// How a cell is written into a [`Template`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Text,
    Json,
    InputPath,
    OutputPath,
}

impl Context {
    pub(super) fn of(flag: &Flag) -> Self {
        match flag.text_kind() {
            _ if flag.output => Self::OutputPath,
            FlagKind::Json => Self::Json,
            _ if flag.reads_file() => Self::InputPath,
            _ => Self::Text,
        }
    }
}
