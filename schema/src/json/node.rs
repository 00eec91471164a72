//! Walking a document without reporting anything.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Document;

/// A key or value in a [`Document`].
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub(crate) document: &'a Arc<Document>,
    pub(super) index: u32,
}

/// A [`Node`] that keeps its document alive.
#[derive(Clone, Debug)]
pub struct Place {
    document: Arc<Document>,
    index: u32,
}

/// A member of an object.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    pub name: Cow<'a, str>,
    pub key: Node<'a>,
    pub value: Node<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    Text,
    List,
    Object,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Null => "null",
            Self::Bool => "true or false",
            Self::Number => "a number",
            Self::Text => "text",
            Self::List => "a list",
            Self::Object => "an object",
        })
    }
}

impl Place {
    pub fn node(&self) -> Node<'_> {
        Node {
            document: &self.document,
            index: self.index,
        }
    }
}

impl<'a> Node<'a> {
    pub fn place(self) -> Place {
        Place {
            document: Arc::clone(self.document),
            index: self.index,
        }
    }

    /// Where it stands in the file as written.
    pub(crate) fn span(self) -> Range<usize> {
        let Some(source) = &self.document.source else {
            return self.json_span();
        };
        let span = source.spans.get(self.index as usize);
        span.map_or(0..0, |span| span.start as usize..span.end as usize)
    }

    fn json_span(self) -> Range<usize> {
        let token = self.document.tokens.get(self.index as usize);
        token.map_or(0..0, |token| token.start as usize..token.end as usize)
    }

    /// Its JSON text. That of a list or object may hold comments.
    pub fn raw(self) -> &'a str {
        self.document.json.get(self.json_span()).unwrap_or_default()
    }

    pub fn kind(self) -> Kind {
        match self.document.json.as_bytes().get(self.json_span().start) {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::List,
            Some(b'"') => Kind::Text,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let raw = self.raw();
        let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            serde_json::from_str(raw).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    /// `true` and `false`, with or without quotes.
    pub(crate) fn as_bool(self) -> Option<bool> {
        let word = self.raw().trim_matches('"');
        [("true", true), ("false", false)]
            .into_iter()
            .find_map(|(name, value)| word.eq_ignore_ascii_case(name).then_some(value))
    }

    /// Whether this is what a program writes for a field that it did not set.
    pub(crate) fn is_blank(self) -> bool {
        match self.kind() {
            Kind::List | Kind::Object => self.children(self.kind()).next().is_none(),
            _ => matches!(self.raw(), "null" | "false" | "0" | "\"\""),
        }
    }

    /// The items of a list; nothing for any other value.
    pub fn items(self) -> impl Iterator<Item = Node<'a>> + Clone {
        self.children(Kind::List)
    }

    /// The items of a list, or else this value alone.
    pub fn one_or_many(self) -> Vec<Node<'a>> {
        match self.kind() {
            Kind::List => self.items().collect(),
            _ => vec![self],
        }
    }

    /// The members of an object; nothing for any other value.
    pub fn entries(self) -> impl Iterator<Item = Entry<'a>> + Clone {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || {
            let (key, value) = (children.next()?, children.next()?);
            let name = key.as_str().unwrap_or(Cow::Borrowed(key.raw()));
            Some(Entry { name, key, value })
        })
    }

    /// The member called `name` in any letter case, unless it is null.
    pub fn get(self, name: &str) -> Option<Node<'a>> {
        self.entries()
            .find(|entry| entry.name.eq_ignore_ascii_case(name))
            .map(|entry| entry.value)
            .filter(|value| value.kind() != Kind::Null)
    }

    /// The member `name` if it is text with something in it.
    pub(crate) fn get_word(self, name: &str) -> Option<String> {
        let text = self.get(name)?.as_str()?;
        Some(text.trim().to_owned()).filter(|word| !word.is_empty())
    }

    /// Whether the member `name` is true.
    pub(crate) fn is_on(self, name: &str) -> bool {
        self.get(name).and_then(Self::as_bool) == Some(true)
    }

    fn children(self, container: Kind) -> impl Iterator<Item = Node<'a>> + Clone {
        let tokens = &self.document.tokens;
        let after = |index: u32| {
            tokens
                .get(index as usize)
                .map_or(u32::MAX, |token| token.next)
        };
        let end = if self.kind() == container {
            after(self.index)
        } else {
            0
        };
        std::iter::successors(Some(self.index + 1), move |index| Some(after(*index)))
            .take_while(move |index| *index < end)
            .map(move |index| Node { index, ..self })
    }
}
