//! From a response to the text and headers that the machine judges.

use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use stepgraph_engine::{Cause, Fault, HttpCall, HttpResponse, Progress, Update};
use surf::http::Mime;

use super::Route;
use crate::clock::within;
use crate::http::{REPLY_LIMIT, Response};

/// An error status is the answer. Its body only explains it, and is not waited for long.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_BODY_BYTES: usize = 1 << 20;
const USE_A_DOWNLOAD: &str = "fetch a file with a step of the type `download`";

pub(super) async fn read(
    route: &Route<'_>,
    call: &HttpCall,
    mut response: Response,
    progress: &Progress,
) -> Result<HttpResponse, Fault> {
    let status = response.status();
    let body = if call.method == "HEAD" || status == 304 {
        String::new()
    } else if response.is_success() || call.accept_status.contains(&status) {
        route.conceal(read_text(&mut response, REPLY_LIMIT).await?)
    } else {
        let text = read_text(&mut response, MAX_ERROR_BODY_BYTES);
        let text = within(ERROR_BODY_TIMEOUT, text).await;
        route.mask(&text.and_then(Result::ok).unwrap_or_default())
    };
    let address = response.address();
    if response.is_success() && !response.took_whole_request() {
        let warning = format!("{address} answered {status} without taking the whole request");
        progress.report(Update::Warning(route.mask(&warning)));
    }
    let mut reply = HttpResponse::new(status, route.conceal(address.origin() + address.target()));
    let conceal = |(name, value): (&str, &str)| (name.into(), route.conceal(value.into()));
    reply.headers = response.all_headers().map(conceal).collect();
    // surf keeps headers in a hash map, and a journal should not depend on its order.
    reply.headers.sort_by(|left, right| left.0.cmp(&right.0));
    reply.body = body;
    Ok(reply)
}

async fn read_text(response: &mut Response, limit: usize) -> Result<String, Fault> {
    let answered = format!("{} answered {}", response.address(), response.status_line());
    let bytes = response
        .bytes(limit)
        .await
        .map_err(|fault| match fault.cause {
            Cause::Failed => Fault::new(Cause::Failed, format!("{fault}; {USE_A_DOWNLOAD}")),
            _ => fault,
        })?;
    let mime = response.header("content-type");
    let mime = mime.and_then(|text| text.parse::<Mime>().ok());
    let charset = mime.as_ref().and_then(|mime| mime.param("charset"));
    let encoding = charset.and_then(|label| Encoding::for_label(label.as_str().as_bytes()));
    let (text, _, is_malformed) = encoding.unwrap_or(UTF_8).decode(&bytes);
    // One bad byte in a submit's reply must not cost the job's id.
    let claims_text = mime.as_ref().is_some_and(|mime| {
        mime.basetype() == "text"
            || ["json", "xml"]
                .iter()
                .any(|end| mime.subtype().ends_with(end))
    });
    if text.contains('\0') || is_malformed && !claims_text {
        let kind = mime.map(|mime| format!(" ({})", mime.essence()));
        let kind = kind.unwrap_or_default();
        let message = format!("{answered} with a body that is not text{kind}; {USE_A_DOWNLOAD}");
        return Err(Fault::new(Cause::Failed, message));
    }
    Ok(text.into_owned())
}
