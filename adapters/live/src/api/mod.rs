//! Plain HTTP APIs.
//!
//! A [`Route`] sends a call or a download and follows its redirects. At each hop an [`Api`] adds
//! its credentials if the address is its own, and hides them again in whatever comes back. The
//! machine judges the status.

mod credentials;
mod echo;
mod redirect;
mod reply;
mod route;
mod upload;

use std::path::Path;
use std::sync::Arc;

use stepgraph_engine::{Cause, Fault, HttpCall, Progress, Reply};

use crate::http::Request;
pub(crate) use credentials::Api;
pub(crate) use echo::has_placeholder;
use redirect::Redirects;
pub(crate) use route::Route;
use upload::Upload;
pub(crate) use upload::check_upload;

/// Makes one attempt at `call`. Its relative files are under `base`.
pub(crate) async fn send(
    route: Route<'_>,
    call: &HttpCall,
    base: &Path,
    progress: &Progress,
) -> Result<Reply, Fault> {
    let address = route.address(|api_url| call.full_url(api_url))?;
    let mut request = Request::with_method(&call.method, &address)?
        .repeatable(call.repeatable)
        .progress(progress);
    for (name, value) in join_repeated(&call.headers) {
        request = match call.is_default_header(name) {
            true => request.default_header(name, value),
            false => request.credential(name, value),
        };
    }
    let upload = Upload::prepare(call, base, progress)?.map(Arc::new);
    if let Some(upload) = &upload {
        request = request.body(upload.clone());
    }

    let mut redirects = Redirects::new(&call.accept_status);
    let attempt = async {
        let (response, _) = route.follow(request, &mut redirects).await?;
        reply::read(&route, call, response, progress).await
    };
    let outcome = attempt.await;
    // A body that broke off here explains a failure, and spoils an early success.
    match upload
        .and_then(|upload| upload.fault())
        .map_or(outcome, Err)
    {
        Ok(mut response) => {
            response.redirected = redirects.has_run();
            Ok(response.into())
        }
        Err(fault) => {
            let message = route.mask(&fault.message);
            // A call with an idempotency key is repeatable, and has still started a job.
            let only_reads = call.repeatable && matches!(&*call.method, "GET" | "HEAD");
            Err(match redirects.has_run() && !only_reads {
                true => Fault::new(Cause::Lost, format!("the call was redirected: {message}")),
                false => Fault::new(fault.cause, message),
            })
        }
    }
}

/// One header for each name, with its values separated by commas.
fn join_repeated(headers: &[(String, String)]) -> Vec<(&str, String)> {
    let mut joined: Vec<(&str, String)> = Vec::new();
    for (name, value) in headers {
        match (joined.iter_mut()).find(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            Some((_, values)) => values.extend([", ", value]),
            None => joined.push((name, value.clone())),
        }
    }
    joined
}
