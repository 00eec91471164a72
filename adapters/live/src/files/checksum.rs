//! Checks a whole file against the digest that its step expects.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use md5::{Digest, Md5};
use ring::digest::{Context, SHA256};
use stepgraph_engine::Checksum;

const READ_BUFFER: usize = 256 << 10;

/// How the digest of the first `length` bytes of `file` differs from `expected`, if it does.
pub(super) fn find_mismatch(
    mut file: File,
    length: u64,
    expected: Checksum,
) -> io::Result<Option<String>> {
    file.rewind()?;
    let file = file.take(length);
    let (name, expected, actual) = match &expected {
        Checksum::Sha256(expected) => {
            let mut digest = Context::new(&SHA256);
            read_all(file, |bytes| digest.update(bytes))?;
            (
                "SHA-256",
                hex::encode(expected),
                hex::encode(digest.finish()),
            )
        }
        Checksum::Md5(expected) => {
            let mut digest = Md5::new();
            read_all(file, |bytes| digest.update(bytes))?;
            ("MD5", hex::encode(expected), hex::encode(digest.finalize()))
        }
        _ => {
            return Err(io::Error::other(
                "this checksum needs a newer stepgraph-live",
            ));
        }
    };
    Ok((actual != expected).then(|| format!("its {name} checksum is {actual}, not {expected}")))
}

fn read_all(file: impl Read, mut consume: impl FnMut(&[u8])) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(READ_BUFFER, file);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        consume(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
    Ok(())
}
