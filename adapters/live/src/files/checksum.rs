//! Checks a whole file against the digest that its step expects.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};

use md5::{Digest, Md5};
use ring::digest::{Context, SHA256};
use stepgraph_engine::Checksum;

const READ_BUFFER: usize = 256 << 10;

/// How the digest of `file` differs from `expected`, if it does.
pub(super) fn find_mismatch(file: File, expected: Checksum) -> io::Result<Option<String>> {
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

fn read_all(mut file: File, mut consume: impl FnMut(&[u8])) -> io::Result<()> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(READ_BUFFER, file);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        consume(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
    Ok(())
}
