//! When a reply continues the bytes that are already here (RFC 9110, section 14).

use http_content_range::ContentRange;

use crate::http::Response;

/// The start of a file, from an earlier attempt.
pub(super) struct Prefix<'a> {
    pub(super) length: u64,
    pub(super) validator: &'a str,
}

/// The part of the file that a reply's body is.
pub(super) struct Span {
    pub(super) start: u64,
    /// The length of the whole file.
    pub(super) total: Option<u64>,
}

impl Span {
    pub(super) fn whole(response: &Response) -> Self {
        Self {
            start: 0,
            total: response.content_length(),
        }
    }

    /// `None` if the body would leave a gap after `prefix`, or is from another version of the file.
    pub(super) fn of(response: &Response, prefix: Option<&Prefix>) -> Option<Self> {
        if response.status() != 206 {
            return Some(Self::whole(response));
        }
        let (start, total) = match ContentRange::parse(response.header("content-range")?)? {
            ContentRange::Bytes(range) => (range.first_byte, Some(range.complete_length)),
            // Without the total there is no telling whether the range reaches the end.
            ContentRange::UnboundBytes(_) | ContentRange::Unsatisfied(_) => return None,
        };
        // Some servers honour Range and ignore If-Range.
        let continues = |prefix: &Prefix| {
            let current = response.header("etag").or(response.header("last-modified"));
            start <= prefix.length && current.is_none_or(|current| current == prefix.validator)
        };
        (start == 0 || prefix.is_some_and(continues)).then_some(Self { start, total })
    }
}

/// What to send as `If-Range`. A weak tag does not promise the same bytes, and rules out the date.
pub(super) fn validator(response: &Response) -> Option<&str> {
    match response.header("etag") {
        Some(tag) if tag.starts_with("W/") => None,
        Some(tag) => Some(tag),
        None => response.header("last-modified"),
    }
}
