//! The ids of workflows. Another id would run a row again, so these must never change.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use stepgraph_engine::Failure;

use crate::invalid;

/// With these, an id fits the 255 characters of Temporal's SQL stores.
const MAX_BATCH_ID: usize = 100;
const MAX_NAME: usize = 120;

/// `#` marks a name that was shortened.
const ENCODED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'/');

pub(crate) fn check_batch_id(id: &str) -> Result<(), Failure> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    if (1..=MAX_BATCH_ID).contains(&id.len()) && id.bytes().all(is_plain) {
        return Ok(());
    }
    Err(invalid(format!(
        "a batch id is 1 to {MAX_BATCH_ID} letters, digits, `-`, `_`, `.` and `:`"
    )))
}

pub(crate) fn batch(id: &str) -> String {
    format!("stepgraph/{id}")
}

pub(crate) fn row(batch: &str, key: &str) -> String {
    format!("stepgraph/{batch}/{}", name(key))
}

pub(crate) fn rate(queue: &str, server: &str) -> String {
    format!("stepgraph-rate/{}", name(&format!("{queue}:{server}")))
}

pub(crate) fn check() -> String {
    format!("stepgraph-check/{:016x}", fastrand::u64(..))
}

/// The first 128 bits of the SHA-256 of `text`.
pub(crate) fn hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

fn name(text: &str) -> String {
    let encoded = utf8_percent_encode(text, ENCODED).to_string();
    match encoded.len() {
        ..=MAX_NAME => encoded,
        _ => format!("{}#{}", &encoded[..MAX_NAME - 40], hash(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_stay_as_released() {
        assert_eq!(row("b", "q 1/é"), "stepgraph/b/q 1%2F%C3%A9");
        assert_eq!(hash("abc"), "ba7816bf8f01cfea414140de5dae2223");
        let (long, start) = ("k".repeat(121), "k".repeat(80));
        let expected = format!("stepgraph/b/{start}#{}", hash(&long));
        assert_eq!(row("b", &long), expected);
    }

    proptest::proptest! {
        #[test]
        fn each_key_has_a_short_id_of_its_own(key in "(.|[/%#\\x00]){0,300}") {
            let id = row(&"b".repeat(MAX_BATCH_ID), &key);
            assert!(id.len() <= 255 && !id.contains(char::is_control), "{id}");
            assert_ne!(row("b", &format!("{key}x")), row("b", &key));
        }
    }
}
