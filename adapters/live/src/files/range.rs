//! When a reply continues the bytes that are already here (RFC 9110, section 14).

use std::time::{Duration, SystemTime};

use http_content_range::ContentRange;
use stepgraph_engine::PartResponse;

use super::partial::PartialFile;
use crate::http::Response;

/// How old a file must be by our own clock, which may differ from the server's.
const MIN_AGE_WITHOUT_DATE: Duration = Duration::from_secs(60);

/// The part of the file that a reply's body is.
pub(super) struct BodyRange {
    pub(super) start: u64,
    /// The length of the whole file.
    pub(super) total: Option<u64>,
}

impl BodyRange {
    pub(super) fn whole(response: &Response) -> Self {
        Self {
            start: 0,
            total: response.content_length(),
        }
    }

    /// `None` if the body would leave a gap after `partial`, or is from another version of the file.
    pub(super) fn of(response: &Response, partial: Option<&PartialFile>) -> Option<Self> {
        if response.status() != 206 {
            return Some(Self::whole(response));
        }
        let (start, total) = match ContentRange::parse(response.header("content-range")?)? {
            ContentRange::Bytes(range) => (range.first_byte, Some(range.complete_length)),
            // Without the total there is no telling whether the range reaches the end.
            ContentRange::UnboundBytes(_) | ContentRange::Unsatisfied(_) => return None,
        };
        // Some servers honour Range and ignore If-Range.
        let continues = |partial: &PartialFile| {
            let fits = match &partial.map {
                Some(map) => start == partial.length && total == Some(map.total()),
                None => start <= partial.length,
            };
            fits && any_validator(response).is_none_or(|current| current == partial.validator)
        };
        (start == 0 || partial.is_some_and(continues)).then_some(Self { start, total })
    }
}

/// What `response` says of itself, if it is a part of a file with a validator.
pub(super) fn part_of(response: &Response) -> Option<PartResponse<'_>> {
    match ContentRange::parse(response.header("content-range")?)? {
        ContentRange::Bytes(range) if response.status() == 206 => Some(PartResponse {
            range: range.first_byte..range.last_byte.checked_add(1)?,
            total: range.complete_length,
            validator: any_validator(response)?,
        }),
        _ => None,
    }
}

pub(super) fn accepts_ranges(response: &Response) -> bool {
    let units = response.header("accept-ranges").unwrap_or_default();
    response.status() == 206 || units.eq_ignore_ascii_case("bytes")
}

fn any_validator(response: &Response) -> Option<&str> {
    response.header("etag").or(response.header("last-modified"))
}

/// What to send as `If-Range`. A weak tag does not promise the same bytes, and rules out the date.
pub(super) fn strong_validator(response: &Response) -> Option<&str> {
    match response.header("etag") {
        Some("" | "\"\"") => None,
        Some(tag) if tag.starts_with("W/") || tag.starts_with("w/") => None,
        Some(tag) => Some(tag),
        None => (response.header("last-modified")).filter(|_| has_strong_date(response)),
    }
}

/// A file can change again within the second of its `Last-Modified`, and keep that date. So the
/// date counts only if that second was over when the response was made (RFC 9110, 8.8.2.2).
fn has_strong_date(response: &Response) -> bool {
    let settled_by = match response.date("date") {
        Some(date) => date - Duration::from_secs(1),
        None => SystemTime::now() - MIN_AGE_WITHOUT_DATE,
    };
    (response.date("last-modified")).is_some_and(|modified| modified <= settled_by)
}

/// Tells a `Last-Modified` in any format from an `ETag`, which some servers leave unquoted.
pub(super) fn is_date(validator: &str) -> bool {
    !validator.starts_with('"') && validator.contains([' ', ':'])
}
