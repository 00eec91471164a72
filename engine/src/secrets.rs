//! Keeps the values of secret flags out of the scheduler, and so out of all it emits.
//!
//! A secret is swapped for a placeholder on the way in, in flags and in whatever a server
//! echoes, and swapped back in requests only. Each encoding of a secret has a placeholder of its
//! own, so an echoed link still works. Placeholders carry a mark made from the run's seed, which
//! no server sees: a reply cannot name a secret to have it sent somewhere else.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use stepgraph_schema::Inputs;

use crate::eval::{parse_server_json, text_of};
use crate::{Failure, FailureKind, Fault, Reply, Request, Update, random};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// A shorter secret is masked only where it is a whole value, or it would garble every reply.
const SHORTEST_IN_TEXT: usize = 4;
/// A shorter secret is not looked for in keys, which paths have to find.
const SHORTEST_IN_KEYS: usize = 8;
/// Base64 of this length is a file, which a chance match would corrupt.
const SHORTEST_BLOB: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    Number,
    Url,
    Query,
    Escaped,
    Base64,
}

impl Form {
    /// The end of this form's placeholders. Like the rest, percent-encoding leaves it alone.
    fn suffix(self, seed: u64) -> String {
        format!(".{}{:08x}~", self as u8, random::draw(seed, &[]) >> 32)
    }
}

struct Spelling {
    form: Form,
    value: Value,
    text: String,
    placeholder: String,
}

pub(crate) struct Secrets {
    spellings: Vec<Spelling>,
    texts: AhoCorasick,
    placeholders: AhoCorasick,
}

/// Percent-encodes text, and with it the secrets that its placeholders stand for.
pub(crate) fn percent_encode(text: &str, seed: u64) -> String {
    let encoded = utf8_percent_encode(text, RESERVED).to_string();
    encoded.replace(&Form::Plain.suffix(seed), &Form::Url.suffix(seed))
}

impl Secrets {
    /// Takes the secrets out of `inputs`, if there are any.
    pub(crate) fn extract(inputs: &mut Inputs, seed: u64) -> Result<Option<Self>, Failure> {
        let mut spellings = Vec::new();
        for (position, name) in inputs.secrets.iter().enumerate() {
            let Some(value) = inputs.flags.get_mut(name) else {
                continue;
            };
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            let mut part = 0;
            for_each_scalar(value, &mut |scalar| {
                let stem = format!("~secret.{name}.{position}-{part}");
                part += 1;
                spellings.extend(hide(scalar, &stem, seed));
            });
        }
        if spellings.is_empty() {
            return Ok(None);
        }
        let finder = |pattern: fn(&Spelling) -> &String| {
            let mut builder = AhoCorasick::builder();
            let built = builder
                .match_kind(MatchKind::LeftmostLongest)
                .build(spellings.iter().map(pattern));
            built.map_err(|_| {
                Failure::new(
                    FailureKind::Invalid,
                    "a secret flag is too long to be masked",
                )
            })
        };
        let secrets = Self {
            texts: finder(|spelling| &spelling.text)?,
            placeholders: finder(|spelling| &spelling.placeholder)?,
            spellings,
        };
        inputs
            .arguments
            .values_mut()
            .for_each(|argument| secrets.mask(argument));
        Ok(Some(secrets))
    }

    pub(crate) fn mask_outcome(&self, outcome: &mut Result<Reply, Fault>) {
        match outcome {
            Ok(Reply::Result(result)) => self.mask(Arc::make_mut(result)),
            Ok(Reply::Task(task)) => {
                self.mask_text(&mut task.id, SHORTEST_IN_TEXT);
                self.mask_text(&mut task.status, SHORTEST_IN_TEXT);
            }
            Ok(Reply::File { path: text, .. }) | Err(Fault { message: text, .. }) => {
                self.mask_text(text, SHORTEST_IN_TEXT);
            }
        }
    }

    pub(crate) fn mask_update(&self, update: &mut Update) {
        if let Update::Message(text) | Update::Warning(text) | Update::Validator(Some(text)) =
            update
        {
            self.mask_text(text, SHORTEST_IN_TEXT);
        }
    }

    /// File names and saved content count as output, and stay masked.
    pub(crate) fn reveal_request(&self, request: &mut Request) {
        match request {
            Request::Call(call) => self.reveal(Arc::make_mut(&mut call.arguments)),
            Request::Task { id: text, .. } | Request::Resource { uri: text, .. } => {
                self.reveal_text(text)
            }
            Request::Download(download) => {
                let headers = download.headers.iter_mut().map(|(_, value)| value);
                let texts = [&mut download.url, &mut download.target.output].into_iter();
                texts
                    .chain(headers)
                    .chain(&mut download.validator)
                    .for_each(|text| self.reveal_text(text));
            }
            Request::Save(save) => self.reveal_text(&mut save.target.output),
        }
    }

    pub(crate) fn reveal_text(&self, text: &mut String) {
        if self.placeholders.is_match(text.as_str()) {
            let originals: Vec<_> = self
                .spellings
                .iter()
                .map(|spelling| &spelling.text)
                .collect();
            *text = self.placeholders.replace_all(text, &originals);
        }
    }

    fn reveal(&self, value: &mut Value) {
        for_each_scalar(value, &mut |scalar| {
            let Value::String(text) = scalar else { return };
            match self
                .spellings
                .iter()
                .find(|spelling| spelling.placeholder == *text)
            {
                Some(spelling) => *scalar = spelling.value.clone(),
                None => self.reveal_text(text),
            }
        });
    }

    fn mask(&self, value: &mut Value) {
        if let Some(spelling) = self
            .spellings
            .iter()
            .find(|spelling| spelling.value == *value)
        {
            *value = Value::String(spelling.placeholder.clone());
            return;
        }
        match value {
            Value::String(text) => self.mask_json_or_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item)),
            Value::Object(fields) => {
                let masked = std::mem::take(fields)
                    .into_iter()
                    .map(|(mut key, mut field)| {
                        self.mask_text(&mut key, SHORTEST_IN_KEYS);
                        self.mask(&mut field);
                        (key, field)
                    });
                *fields = masked.collect();
            }
            _ => {}
        }
    }

    /// JSON inside text may escape any character, so it is masked as JSON.
    fn mask_json_or_text(&self, text: &mut String) {
        if text.trim_start().starts_with(['{', '['])
            && let Ok(original) = parse_server_json(text)
        {
            let mut masked = original.clone();
            self.mask(&mut masked);
            if masked != original {
                *text = masked.to_string();
            }
        } else if text.len() < SHORTEST_BLOB || !text.bytes().all(is_base64) {
            self.mask_text(text, SHORTEST_IN_TEXT);
        }
    }

    fn mask_text(&self, text: &mut String, shortest: usize) {
        if !self.texts.is_match(text.as_str()) {
            return;
        }
        let mut masked = String::with_capacity(text.len());
        self.texts
            .replace_all_with(text, &mut masked, |found, original, masked| {
                let neighbours = [found.start().checked_sub(1), Some(found.end())];
                let mut neighbours = neighbours
                    .into_iter()
                    .filter_map(|at| text.as_bytes().get(at?));
                let inside_base64 = neighbours.any(u8::is_ascii_alphanumeric);
                let spelling = self
                    .spellings
                    .get(found.pattern().as_usize())
                    .filter(|spelling| {
                        original.len() >= shortest
                            && !(spelling.form == Form::Base64 && inside_base64)
                    });
                masked.push_str(spelling.map_or(original, |spelling| &spelling.placeholder));
                true
            });
        *text = masked;
    }
}

/// Replaces `scalar` with its placeholder, and lists the ways in which it may come back.
fn hide(scalar: &mut Value, stem: &str, seed: u64) -> Vec<Spelling> {
    let text = text_of(scalar).into_owned();
    let url = utf8_percent_encode(&text, RESERVED).to_string();
    let quoted = Value::from(text.as_str()).to_string();
    let escaped = quoted
        .get(1..quoted.len() - 1)
        .unwrap_or_default()
        .to_owned();
    let mut forms = vec![
        (Form::Plain, text.as_str().into()),
        (Form::Url, url.as_str().into()),
        (Form::Query, url.replace("%20", "+").into()),
        (Form::Escaped, escaped.into()),
        (Form::Base64, STANDARD.encode(&text).into()),
    ];
    let own_form = match scalar {
        Value::String(_) if !text.is_empty() => Form::Plain,
        Value::Number(_) => {
            forms.push((Form::Number, scalar.clone()));
            Form::Number
        }
        _ => return Vec::new(),
    };
    let placeholder = |form: Form| format!("{stem}{}", form.suffix(seed));
    *scalar = Value::String(placeholder(own_form));
    let spell = |(form, value): (Form, Value)| Spelling {
        form,
        text: text_of(&value).into_owned(),
        value,
        placeholder: placeholder(form),
    };
    forms.into_iter().map(spell).collect()
}

fn for_each_scalar(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| for_each_scalar(item, visit)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| for_each_scalar(field, visit)),
        scalar => visit(scalar),
    }
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(&byte)
}
