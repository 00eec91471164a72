//! The digest that a download must have.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use stepgraph_schema::model::Algorithm;

/// The digest of a file's bytes as they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checksum {
    /// SHA-256.
    Sha256([u8; 32]),
    /// MD5.
    Md5([u8; 16]),
}

impl Checksum {
    /// Reads hex or base64, also in the quotes of an `ETag` or after `sha256:` or `md5=`.
    pub(crate) fn parse(algorithm: Algorithm, text: &str) -> Option<Self> {
        let text = text.trim().trim_matches('"');
        let digits = match text.split_once([':', '=']) {
            Some((name, digits))
                if name.replace('-', "").eq_ignore_ascii_case(algorithm.name()) =>
            {
                digits.trim_matches(':')
            }
            _ => text,
        };
        Some(match algorithm {
            Algorithm::Sha256 => Self::Sha256(decode(digits)?),
            Algorithm::Md5 => Self::Md5(decode(digits)?),
        })
    }
}

fn decode<const N: usize>(digits: &str) -> Option<[u8; N]> {
    let bytes = if digits.len() == 2 * N {
        hex::decode(digits).ok()?
    } else {
        let standard = digits
            .trim_end_matches('=')
            .replace('-', "+")
            .replace('_', "/");
        STANDARD_NO_PAD.decode(standard).ok()?
    };
    bytes.try_into().ok()
}
