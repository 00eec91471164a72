//! Opens a connection, directly or through a proxy. Whatever fails here was surely not sent.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use smol::future::{FutureExt, try_zip};
use smol::lock::Semaphore;
use smol::{Async, Timer};
use smol_hyper::rt::FuturesIo;
use stepgraph_engine::{Cause, Fault};

use super::connection::{Connection, Stream};
use super::proxy::Proxies;
use super::tls::Tls;
use super::{Address, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one of a host's addresses is tried before the next is tried as well (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Limits the DNS look-ups in flight, since each takes a thread.
static LOOKUPS: Semaphore = Semaphore::new(8);

#[derive(Default)]
pub(super) struct Connector {
    proxies: OnceLock<Proxies>,
    tls: Tls,
}

impl Connector {
    pub(super) fn proxy(&self, address: &Address) -> Result<Option<&Address>, Fault> {
        let proxies = self.proxies.get_or_init(Proxies::from_env);
        proxies.for_address(address).map_err(|fault| {
            let message = format!("cannot connect to {}: {fault}", address.origin());
            Fault::new(fault.cause, message)
        })
    }

    pub(super) async fn connect(
        &self,
        address: &Address,
        proxy: Option<&Address>,
    ) -> Result<Connection, Fault> {
        let timeout = async {
            Timer::after(CONNECT_TIMEOUT).await;
            let message = format!("no answer in {} s", CONNECT_TIMEOUT.as_secs());
            Err(Fault::new(Cause::NotSent, message))
        };
        let opened = Box::pin(self.open(address, proxy)).or(timeout);
        opened.await.map_err(|fault| {
            let route = proxy.map(|proxy| format!(" through the proxy {}", proxy.authority()));
            let (origin, route) = (address.origin(), route.unwrap_or_default());
            let message = format!("cannot connect to {origin}{route}: {fault}");
            Fault::new(fault.cause, message)
        })
    }

    async fn open(&self, address: &Address, proxy: Option<&Address>) -> Result<Connection, Fault> {
        let stream = match proxy {
            None => self.open_stream(address).await?,
            Some(proxy) if address.is_https() => {
                let stream = self.open_stream(proxy).await?;
                let stream = tunnel(stream, address, proxy).await?;
                self.tls.handshake(stream, address).await?
            }
            Some(proxy) => self.open_stream(proxy).await?,
        };
        Connection::new(stream).await.map_err(not_sent)
    }

    async fn open_stream(&self, address: &Address) -> Result<Box<dyn Stream>, Fault> {
        let candidates = resolve(address).await.map_err(not_sent)?;
        let socket = connect_to_any(candidates).await.map_err(not_sent)?;
        socket.get_ref().set_nodelay(true).map_err(not_sent)?;
        if address.is_https() {
            self.tls.handshake(Box::new(socket), address).await
        } else {
            Ok(Box::new(socket))
        }
    }
}

fn not_sent(error: impl std::error::Error + 'static) -> Fault {
    Fault::new(Cause::NotSent, root_cause(&error))
}

async fn resolve(address: &Address) -> io::Result<Vec<SocketAddr>> {
    let port = address.port();
    if let Some(ip) = address.ip() {
        return Ok(vec![(ip, port).into()]);
    }
    if address.is_loopback() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
        return Ok(vec![(v4, port).into(), (v6, port).into()]);
    }
    let host = address.host().to_owned();
    let _permit = LOOKUPS.acquire().await;
    smol::unblock(move || Ok((host, port).to_socket_addrs()?.collect())).await
}

/// Fails with the first error, which is that of the address most likely to be meant.
async fn connect_to_any(candidates: Vec<SocketAddr>) -> io::Result<Async<TcpStream>> {
    let mut waiting = candidates.into_iter();
    let mut trying = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        trying.extend(waiting.next().map(Async::<TcpStream>::connect));
        if trying.is_empty() {
            return Err(first_error.unwrap_or_else(|| io::Error::other("the host has no address")));
        }
        let delay = async {
            match waiting.len() {
                0 => Timer::never().await,
                _ => Timer::after(ATTEMPT_DELAY).await,
            };
            None
        };
        match trying.next().or(delay).await {
            Some(Ok(socket)) => return Ok(socket),
            Some(Err(error)) => first_error = first_error.or(Some(error)),
            None => {}
        }
    }
}

/// Asks a proxy to pass bytes to and from `address`.
async fn tunnel(
    stream: Box<dyn Stream>,
    address: &Address,
    proxy: &Address,
) -> Result<Box<dyn Stream>, Fault> {
    let authority = format!("{}:{}", address.host(), address.port());
    let mut request = hyper::Request::connect(&authority).header(HOST, &authority);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(not_sent)?;
    let handshake = http1::handshake(FuturesIo::new(stream)).await;
    let (mut sender, driver) = handshake.map_err(not_sent)?;
    let accepted = async {
        let status = sender
            .send_request(request)
            .await
            .map_err(not_sent)?
            .status();
        let (cause, advice) = match status.as_u16() {
            200..300 => return Ok(()),
            407 => (Cause::Auth, "; put user:password@ in HTTPS_PROXY"),
            408 | 429 | 500.. => (Cause::NotSent, ""),
            _ => (Cause::Unusable, "; name the host in NO_PROXY to go direct"),
        };
        Err(Fault::new(cause, format!("it answered {status}{advice}")))
    };
    let upgraded = async { Ok(driver.without_shutdown().await) };
    let ((), parts) = try_zip(accepted, upgraded).await?;
    Ok(parts.map_err(not_sent)?.io.into_inner())
}
