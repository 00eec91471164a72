//! The reason that a storage service gives when it refuses a download.

use std::time::Duration;

use stepgraph_engine::{Download, error_reason};
use stepgraph_schema::mask::Masker;

use crate::api::Route;
use crate::clock::within;
use crate::http::{Address, Response};

/// The status is the answer. The body only explains it, and is not waited for long.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BODY_BYTES: usize = 64 << 10;

/// One short line, without the credentials of `download`, its API or the link that it led to.
pub(super) async fn read_reason(
    route: &Route<'_>,
    response: &mut Response,
    download: &Download,
) -> Option<String> {
    response.decompress();
    let body = within(READ_TIMEOUT, response.bytes(MAX_BODY_BYTES)).await?;
    let body = String::from_utf8(body.ok()?).ok()?;

    let mut masker = Masker::default();
    let link = Address::parse(&download.url).ok();
    for address in link.iter().chain([response.address()]) {
        address.add_secrets_to(&mut masker);
    }
    for (_, value) in &download.headers {
        masker.add(value);
    }
    // Before the text is cut, which could halve a secret, and after its escapes are undone.
    let mask = |text: &str| masker.mask(&route.mask(text));
    error_reason(&mask(&body)).map(|reason| mask(&reason))
}
