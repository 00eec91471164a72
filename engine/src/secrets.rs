//! Keeps the values of secret flags out of the scheduler, and so out of all it emits.
//!
//! A secret is swapped for a placeholder on the way in, in flags and in whatever a server
//! echoes, and swapped back in requests only. Each encoding of a secret has a placeholder of its
//! own, so an echoed link still works. Placeholders carry a mark made from the run's seed, which
//! no server sees: a reply cannot name a secret to have it sent somewhere else.

use std::sync::Arc;

use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use stepgraph_schema::Inputs;
use stepgraph_schema::mask::{
    DISTINCTIVE_LENGTH, Encoding, MIN_LENGTH, Matcher, URL_RESERVED, encodings,
};

use crate::eval::{parse_server_json, starts_like_json, text_of};
use crate::protocol::http::Body;
use crate::{Failure, FailureKind, Fault, Reply, Request, Update, random};

/// Base64 of this length is a file, which a chance match would corrupt.
const MIN_BLOB_LENGTH: usize = 512;

/// The end of an encoding's placeholders. Like the rest, percent-encoding leaves it alone.
fn suffix(encoding: Encoding, seed: u64) -> String {
    format!(".{}{:08x}~", encoding as u8, random::draw(seed, &[]) >> 32)
}

/// One secret in one encoding.
struct EncodedSecret {
    encoding: Encoding,
    value: Value,
    text: String,
    placeholder: String,
}

pub(crate) struct Secrets {
    encoded: Vec<EncodedSecret>,
    texts: Matcher,
    placeholders: Matcher,
}

/// Percent-encodes text, and with it the secrets that its placeholders stand for.
pub(crate) fn percent_encode(text: &str, seed: u64) -> String {
    let encoded = utf8_percent_encode(text, URL_RESERVED).to_string();
    encoded.replace(
        &suffix(Encoding::Plain, seed),
        &suffix(Encoding::Percent, seed),
    )
}

impl Secrets {
    /// Takes the secrets out of `inputs`, if there are any.
    pub(crate) fn extract(inputs: &mut Inputs, seed: u64) -> Result<Option<Self>, Failure> {
        let mut encoded = Vec::new();
        for (position, name) in inputs.secrets.iter().enumerate() {
            let Some(value) = inputs.flags.get_mut(name) else {
                continue;
            };
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            let mut part = 0;
            for_each_scalar(value, &mut |scalar| {
                let stem = format!("~secret.{name}.{position}-{part}");
                part += 1;
                encoded.extend(replace_with_placeholder(scalar, &stem, seed));
            });
        }
        if encoded.is_empty() {
            return Ok(None);
        }
        let finder = |pattern: fn(&EncodedSecret) -> &String| {
            Matcher::new(encoded.iter().map(pattern)).ok_or_else(|| {
                Failure::new(
                    FailureKind::Invalid,
                    "a secret flag is too long to be masked",
                )
            })
        };
        let secrets = Self {
            texts: finder(|secret| &secret.text)?,
            placeholders: finder(|secret| &secret.placeholder)?,
            encoded,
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
            Ok(Reply::LargeResult(large)) => {
                let mut result = large.to_value();
                self.mask(&mut result);
                *outcome = Ok(Reply::result(result));
            }
            Ok(Reply::Task(task)) => {
                self.mask_text(&mut task.id, MIN_LENGTH);
                self.mask_text(&mut task.status, MIN_LENGTH);
            }
            Ok(Reply::File { path: text, .. }) | Err(Fault { message: text, .. }) => {
                self.mask_text(text, MIN_LENGTH);
            }
        }
    }

    pub(crate) fn mask_update(&self, update: &mut Update) {
        if let Update::Message(text) | Update::Warning(text) | Update::Validator(Some(text)) =
            update
        {
            self.mask_text(text, MIN_LENGTH);
        }
    }

    /// File names and saved content count as output, and stay masked.
    pub(crate) fn reveal_request(&self, request: &mut Request) {
        match request {
            Request::Call(call) => self.reveal(Arc::make_mut(&mut call.arguments)),
            Request::Http(call) => {
                let call = Arc::make_mut(call);
                if let Body::Json(value) = &mut call.body {
                    self.reveal(value);
                }
                let headers = call.headers.iter_mut().map(|(_, value)| value);
                let texts = headers.chain(call.body.texts_mut()).chain([&mut call.url]);
                texts.for_each(|text| self.reveal_text(text));
            }
            Request::Task { id: text, .. }
            | Request::CancelTask { id: text, .. }
            | Request::Resource { uri: text, .. } => self.reveal_text(text),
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
        self.placeholders.replace(text, |found| {
            Some(self.encoded.get(found.index)?.text.as_str())
        });
    }

    fn reveal(&self, value: &mut Value) {
        for_each_scalar(value, &mut |scalar| {
            let Value::String(text) = scalar else { return };
            match self
                .encoded
                .iter()
                .find(|secret| secret.placeholder == *text)
            {
                Some(secret) => *scalar = secret.value.clone(),
                None => self.reveal_text(text),
            }
        });
    }

    pub(crate) fn mask(&self, value: &mut Value) {
        if let Some(secret) = self.encoded.iter().find(|secret| secret.value == *value) {
            *value = Value::String(secret.placeholder.clone());
            return;
        }
        match value {
            Value::String(text) => self.mask_json_or_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item)),
            Value::Object(fields) => {
                let masked = std::mem::take(fields)
                    .into_iter()
                    .map(|(mut key, mut field)| {
                        self.mask_text(&mut key, DISTINCTIVE_LENGTH);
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
        if starts_like_json(text)
            && let Ok(original) = parse_server_json(text)
        {
            let mut masked = original.clone();
            self.mask(&mut masked);
            if masked != original {
                *text = masked.to_string();
            }
        } else if text.len() < MIN_BLOB_LENGTH || !text.bytes().all(is_base64) {
            self.mask_text(text, MIN_LENGTH);
        }
    }

    fn mask_text(&self, text: &mut String, min_length: usize) {
        self.texts.replace(text, |found| {
            let secret = self.encoded.get(found.index)?;
            let inside_base64 = secret.encoding == Encoding::Base64 && found.touches_word;
            (found.text.len() >= min_length && !inside_base64).then_some(&*secret.placeholder)
        });
    }
}

/// Replaces `scalar` with its placeholder, and lists the ways in which it may come back.
fn replace_with_placeholder(scalar: &mut Value, stem: &str, seed: u64) -> Vec<EncodedSecret> {
    let text = text_of(scalar).into_owned();
    let mut forms = Vec::from(encodings(&text).map(|(encoding, text)| (encoding, text.into())));
    let own_encoding = match scalar {
        Value::String(_) if !text.is_empty() => Encoding::Plain,
        Value::Number(_) => {
            forms.push((Encoding::Number, scalar.clone()));
            Encoding::Number
        }
        _ => return Vec::new(),
    };
    let placeholder = |encoding| format!("{stem}{}", suffix(encoding, seed));
    *scalar = Value::String(placeholder(own_encoding));
    let encode = |(encoding, value): (Encoding, Value)| EncodedSecret {
        encoding,
        text: text_of(&value).into_owned(),
        value,
        placeholder: placeholder(encoding),
    };
    forms.into_iter().map(encode).collect()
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
