//! The ids of stored runs, and the file names that stand for them.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ring::digest::{SHA256, digest};

pub(super) const EXTENSION: &str = ".jsonl";
const NAMED_PREFIX: &str = "named-";
/// Leaves room for the prefix and the extensions within a file name's 255 bytes.
const MAX_ENCODED_LEN: usize = 200;
/// How many bytes of a longer name stand before its hash.
const SHORTENED_LEN: usize = 40;

/// Capitals are among them, since some file systems ignore case.
const ENCODED: &AsciiSet = &{
    let mut set = NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let mut capital = b'A';
    while capital <= b'Z' {
        set = set.add(capital);
        capital += 1;
    }
    set
};

/// The file name of the run that its user called `name`.
pub(super) fn file_name(name: &str) -> String {
    let encode = |text| utf8_percent_encode(text, ENCODED).to_string();
    let mut encoded = encode(name);
    if encoded.len() > MAX_ENCODED_LEN {
        let hash = hex::encode(&digest(&SHA256, name.as_bytes()).as_ref()[..16]);
        let start = encode(&name[..name.floor_char_boundary(SHORTENED_LEN)]);
        encoded = format!("{start}-{hash}");
    }
    format!("{NAMED_PREFIX}{encoded}{EXTENSION}")
}

/// The reverse of [`file_name`]. A name that was shortened stays so, and gives the same file.
pub(super) fn name_of(path: &Path) -> Option<String> {
    let file = path.file_name()?.to_str()?;
    let encoded = file.strip_prefix(NAMED_PREFIX)?.strip_suffix(EXTENSION)?;
    let name = percent_decode_str(encoded).decode_utf8().ok()?;
    (file_name(&name) == file).then(|| name.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_name_is_one_file_that_its_id_finds_again(name in "(.|[/.%A-Z\\x00]){0,300}") {
            let file = file_name(&name);
            assert!(file.len() < 240 && !file.contains(['/', '\0']), "{file}");
            assert_eq!(file_name(&name_of(Path::new(&file)).unwrap()), file);
            assert_ne!(file_name(&format!("{name}x")), file);
        }
    }
}
