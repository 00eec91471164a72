//! Requests to an authorization server, limited in time and size.

use std::time::Duration;

use serde::de::DeserializeOwned;
use stepgraph_engine::{Cause, Fault};

use super::lenient;
use crate::clock::within;
use crate::http::{Address, Client, Request, Response};

const TIMEOUT: Duration = Duration::from_secs(30);
const SIZE_LIMIT: usize = 1 << 20;

/// Gives up on `work` after the time limit.
pub(super) async fn with_timeout<T>(
    address: &Address,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    within(TIMEOUT, work).await.unwrap_or_else(|| {
        let message = format!("{address} did not answer in {} s", TIMEOUT.as_secs());
        Err(Fault::new(Cause::NotSent, message))
    })
}

/// A metadata document, or `None` if there is none at this address.
pub(super) async fn document<T: DeserializeOwned>(
    client: &Client,
    address: &Address,
) -> Result<Option<T>, Fault> {
    let request = Request::get(address).header("accept", "application/json");
    log::debug!("> GET {address}");
    with_timeout(address, async {
        let mut response = check_outage(client.send(request).await?)?;
        let is_downgraded = address.is_https() && !response.address().is_https();
        if !response.is_success() || is_downgraded {
            return Ok(None);
        }
        match response.bytes(SIZE_LIMIT).await {
            Ok(body) => Ok(lenient::parse(&body)),
            // Sites answer unknown paths with anything, their front page included.
            Err(_) if response.media_type().as_deref() == Some("text/html") => Ok(None),
            Err(fault) => Err(fault),
        }
    })
    .await
}

/// Follows no redirect, since the body holds secrets that are for this address alone.
pub(super) async fn post(client: &Client, request: Request) -> Result<(u16, Vec<u8>), Fault> {
    let request = request.header("accept", "application/json");
    log::debug!("> POST {}", request.address());
    with_timeout(request.address(), async {
        let mut response = check_outage(client.send_once(&request).await?)?;
        if (300..400).contains(&response.status()) {
            let location = response.header("location");
            let next = location.and_then(|location| request.address().join(location).ok());
            let message = format!(
                "{} answered {}{}, and credentials do not follow redirects",
                request.address(),
                response.status_line(),
                next.map(|next| format!(" to {next}")).unwrap_or_default()
            );
            return Err(Fault::new(Cause::Unusable, message));
        }
        Ok((response.status(), response.bytes(SIZE_LIMIT).await?))
    })
    .await
}

/// An outage says nothing about the credentials, and must not be taken for a refusal.
fn check_outage(response: Response) -> Result<Response, Fault> {
    log::debug!("< {} from {}", response.status_line(), response.address());
    if !matches!(response.status(), 408 | 429 | 500..) {
        return Ok(response);
    }
    let message = format!("{} answered {}", response.address(), response.status_line());
    Err(Fault::new(Cause::NotSent, message).retry_after(response.retry_after()))
}
