//! Keys and digests. Ledgers store them, so nothing here may ever give another result: a row with
//! a new key is paid for again. `docs/rows.md` defines them, and a test pins them.

use std::borrow::Cow;

use serde_json::{Map, Number, Value};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

use super::read::with_line_feeds;
use crate::Inputs;

pub(super) const HASH_DIGITS: usize = 16;

/// The first 64 bits of the SHA-256 of a sequence of texts and values.
pub(super) struct Hasher {
    state: Sha256,
    /// How a text is spelt before it is hashed.
    spell: fn(&str) -> Cow<'_, str>,
}

impl Hasher {
    /// For a key, which is more lenient than a digest: a cell that a spreadsheet has respelt makes
    /// a changed row, and not a new one.
    pub(super) fn for_key() -> Self {
        let state = Sha256::new();
        Self {
            state,
            spell: canonical_decimal,
        }
    }

    fn for_digest() -> Self {
        let state = Sha256::new();
        Self {
            state,
            spell: canonical,
        }
    }

    pub(super) fn name(&mut self, name: &str) {
        self.state.update((name.len() as u64).to_be_bytes());
        self.state.update(name);
    }

    pub(super) fn text(&mut self, text: &str) {
        self.state.update("s");
        self.name(&(self.spell)(text));
    }

    /// A scalar counts as its text, so that giving a flag a `type` changes no key.
    pub(super) fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.state.update("n"),
            Value::Bool(on) => self.text(if *on { "true" } else { "false" }),
            Value::Number(number) => self.text(&number_text(number)),
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                self.state.update("[");
                items.iter().for_each(|item| self.value(item));
                self.state.update("]");
            }
            Value::Object(fields) => self.object(fields.iter()),
        }
    }

    fn object<'a>(&mut self, fields: impl Iterator<Item = (&'a String, &'a Value)>) {
        let mut fields: Vec<_> = fields.collect();
        fields.sort_unstable_by_key(|(name, _)| *name);
        self.state.update("{");
        for (name, value) in fields {
            self.name(name);
            self.value(value);
        }
        self.state.update("}");
    }

    pub(super) fn finish(self) -> u64 {
        first_bits(&self.state.finalize())
    }
}

fn first_bits(hash: &[u8]) -> u64 {
    hash.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub(super) fn hash_text(text: &str) -> u64 {
    first_bits(&Sha256::digest(text))
}

/// Stands for the content of a file in a digest.
pub(super) fn hash_content(content: &Value) -> Value {
    match content {
        Value::String(text) => format!("sha256:{:016x}", hash_text(text)).into(),
        other => other.clone(),
    }
}

/// `extra` holds the arguments that `--json` adds to a plain command.
pub(super) fn digest(inputs: &Inputs, extra: &Map<String, Value>) -> u64 {
    let is_left_out = |name| inputs.secrets.contains(name) || inputs.from_clock.contains(name);
    let mut hasher = Hasher::for_digest();
    hasher.object(inputs.flags.iter().filter(|(name, _)| !is_left_out(*name)));
    hasher.object(extra.iter());
    hasher.finish()
}

/// `text` without what differs between the forms of one sheet: padding, line ends, composed accents,
/// no-break spaces, the case of `true`, the `.0` of a whole number, and the spelling of an ISO time.
pub(super) fn canonical(text: &str) -> Cow<'_, str> {
    if text.contains('\u{a0}') {
        return canonical(&text.replace('\u{a0}', " ")).into_owned().into();
    }
    let text = without_zero_fraction(text.trim());
    if let Some(word) = ["true", "false"]
        .into_iter()
        .find(|word| text.eq_ignore_ascii_case(word))
    {
        return word.into();
    }
    if let Some(time) = canonical_time(text) {
        return time.into();
    }
    match with_line_feeds(text) {
        text if text.is_ascii() => text,
        text => text.nfc().collect::<String>().into(),
    }
}

/// Like [`canonical`], and also the same for `0.5`, `0.50`, `0,5` and `5E-01`.
fn canonical_decimal(text: &str) -> Cow<'_, str> {
    let text = canonical(text);
    let unsigned = text.strip_prefix('-').unwrap_or(&text);
    let exponent = ["E+", "E-", "e+", "e-"].into_iter();
    let (mantissa, exponent) = match unsigned.starts_with(|letter: char| letter.is_ascii_digit()) {
        true => exponent
            .filter_map(|mark| unsigned.split_once(mark))
            .next()
            .unzip(),
        false => return text,
    };
    let mantissa = mantissa.unwrap_or(unsigned);
    let is_decimal = match mantissa.split_once(['.', ',']) {
        Some((whole, fraction)) => is_plain_integer(whole) && is_digits(fraction),
        None => exponent.is_some() && is_plain_integer(mantissa),
    };
    let number = is_decimal.then(|| text.replace(',', ".").parse::<f64>().ok());
    let number = number.flatten().filter(|number| number.abs() < 1e15);
    number.map_or(text, |number| float_text(number).into())
}

/// `2024-01-31T09:30:00` for that time with a space or without seconds, and the date for midnight.
fn canonical_time(text: &str) -> Option<String> {
    let fits = |text: &str, pattern: &str| {
        let mut pairs = text.bytes().zip(pattern.bytes());
        text.len() == pattern.len()
            && pairs
                .all(|(byte, wanted)| byte == wanted || (wanted == b'0' && byte.is_ascii_digit()))
    };
    let (date, rest) = text.split_at_checked(10)?;
    let time = rest
        .strip_prefix(['T', ' '])
        .filter(|_| fits(date, "0000-00-00"))?;
    match time {
        "00:00" | "00:00:00" => Some(date.to_owned()),
        _ if fits(time, "00:00") => Some(format!("{date}T{time}:00")),
        _ => fits(time, "00:00:00").then(|| format!("{date}T{time}")),
    }
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Digits without a leading zero, which would make them an id.
fn is_plain_integer(text: &str) -> bool {
    is_digits(text) && (text == "0" || !text.starts_with('0'))
}

/// `5` for `5.0`.
pub(super) fn without_zero_fraction(text: &str) -> &str {
    let zeros = text.trim_end_matches('0');
    let whole = zeros.strip_suffix('.').filter(|_| zeros.len() < text.len());
    let is_whole = |whole: &&str| is_plain_integer(whole.strip_prefix('-').unwrap_or(whole));
    whole.filter(is_whole).unwrap_or(text)
}

/// `number` without an exponent, rounded to the 15 digits that a spreadsheet keeps.
pub(super) fn float_text(number: f64) -> String {
    let rounded = format!("{number:.14e}").parse().unwrap_or(number);
    // Adding zero turns -0 into 0.
    (rounded + 0.0).to_string()
}

/// The same with and without serde_json's `arbitrary_precision`.
fn number_text(number: &Number) -> String {
    let text = number.to_string();
    match number.as_f64() {
        Some(float) if text.contains(['.', 'e', 'E']) => float_text(float),
        _ => text,
    }
}
