//! The HTTP connections of the demo's REST API.

use std::io;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use smol::net::TcpListener;
use smol::{LocalExecutor, Timer};
use smol_hyper::rt::FuturesIo;

use super::api::{Api, problem};

const BODY_LIMIT: usize = 64 << 10;
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Never returns.
pub(super) async fn serve(listener: &TcpListener, api: &Api<'_>) {
    let executor = LocalExecutor::new();
    let accept = async {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                Timer::after(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let service = service_fn(|request| respond(api, request));
            let connection =
                http1::Builder::new().serve_connection(FuturesIo::new(stream), service);
            executor.spawn(connection).detach();
        }
    };
    executor.run(accept).await
}

/// An error closes the connection without a response.
async fn respond(api: &Api<'_>, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let response = match Limited::new(body, BODY_LIMIT).collect().await {
        Ok(body) => api.handle(&Request::from_parts(head, body.to_bytes()))?,
        Err(_) => {
            let detail = format!("the body must arrive whole and within {BODY_LIMIT} bytes");
            problem(StatusCode::PAYLOAD_TOO_LARGE, &detail)
        }
    };
    Ok(response.map(Full::from))
}
