//! Splitting a reply's JSON text into parts that can be parsed one at a time.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::lazy_json::{LARGE, LazyJson, MAX_TEXT_DEPTH, ReplyPart, Span};
use super::value::deeper_than;

/// Each level reads its text once more, so an object below this many stays in one piece.
const MAX_SPLIT_DEPTH: usize = 8;
/// Verdicts and job ids read these without a reference, so they are parsed however large.
const ALWAYS_PARSED: [&str; 3] = ["jobId", "id", "errorCode"];

/// The content of a reply whose text is `text`: its JSON, or else the text itself.
///
/// `None` if the text is small, or has to be parsed as a whole since it may need repairs.
pub(crate) fn split_content(text: &Arc<ReplyPart>) -> Option<LazyJson> {
    let json = text.text().trim();
    if json.len() < LARGE || json.starts_with('"') {
        return None;
    }
    if !json.starts_with(['{', '[']) {
        let is_prose = serde_json::from_str::<IgnoredAny>(json).is_err();
        return is_prose.then(|| LazyJson::Shared(text.clone()));
    }
    // JSON allows fewer kinds of white space than `trim` takes off.
    let json = text.text().trim_matches([' ', '\t', '\r', '\n']);
    Splitter { text, depth: 0 }.split(json)
}

/// The members of an object, unparsed and in their order.
pub fn members_of(json: &str) -> Option<Vec<(String, &RawValue)>> {
    let mut reader = Deserializer::from_str(json);
    let members = reader.deserialize_map(Members).ok()?;
    reader.end().ok().map(|()| members)
}

#[derive(Clone, Copy)]
struct Splitter<'a> {
    text: &'a Arc<ReplyPart>,
    depth: usize,
}

impl Splitter<'_> {
    /// `json` is a slice of the text.
    fn split(self, json: &str) -> Option<LazyJson> {
        if json.len() < LARGE {
            return parse(json);
        }
        let start = json.as_ptr().addr() - self.text.text().as_ptr().addr();
        let span = |range: Range<usize>| Span {
            text: self.text.clone(),
            range: start + range.start..start + range.end,
        };
        if json.starts_with('[') {
            let mut reader = Deserializer::from_str(json);
            let ranges = reader.deserialize_seq(ChunkRanges(json)).ok()?;
            reader.end().ok()?;
            let chunk = |span: Span| check(span.parse_items()).map(|_| LazyJson::Items(span));
            let chunks = ranges.into_iter().map(span).map(chunk);
            chunks.collect::<Option<_>>().map(LazyJson::Chunks)
        } else if json.starts_with('{') && self.depth < MAX_SPLIT_DEPTH {
            self.split_members(members_of(json)?)
        } else {
            let span = span(0..json.len());
            check(span.parse()).map(|_| LazyJson::Span(span))
        }
    }

    fn split_members(self, members: Vec<(String, &RawValue)>) -> Option<LazyJson> {
        let depth = self.depth + 1;
        let split = |(key, json): (String, &RawValue)| {
            let member = match ALWAYS_PARSED.contains(&key.as_str()) {
                true => parse(json.get()),
                false => Self { depth, ..self }.split(json.get()),
            };
            Some((key, member?))
        };
        let members: Option<Vec<_>> = members.into_iter().map(split).collect();
        members.map(LazyJson::object)
    }
}

fn parse(json: &str) -> Option<LazyJson> {
    check(serde_json::from_str(json)).map(LazyJson::from)
}

/// A part is sound if it parses, and leaves the whole under the parser's limit on depth.
fn check(part: serde_json::Result<Value>) -> Option<Value> {
    let levels = MAX_TEXT_DEPTH - MAX_SPLIT_DEPTH;
    part.ok().filter(|part| !deeper_than(part, levels))
}

/// Finds runs of items, of about `LARGE` bytes each, in the text of a list.
struct ChunkRanges<'a>(&'a str);

impl<'de> Visitor<'de> for ChunkRanges<'de> {
    type Value = Vec<Range<usize>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut ranges = Self::Value::new();
        while let Some(item) = items.next_element::<&RawValue>()? {
            let start = item.get().as_ptr().addr() - self.0.as_ptr().addr();
            let end = start + item.get().len();
            match ranges.last_mut() {
                Some(last) if last.len() < LARGE => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        Ok(ranges)
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
