//! Opens a connection, finding out which transport and revision the server speaks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::StdioEndpoint;

use super::connection::Connection;
use super::context::ServerContext;
use super::error::{Error, classify_before_call};
use super::handshake::{Negotiated, discover, initialize};
use super::protocol::{NEWEST_HANDSHAKE, Protocol};
use super::transport::{HttpServer, McpTransport};
use crate::clock::within;
use crate::jsonrpc::{METHOD_NOT_FOUND, UNSUPPORTED_VERSION};

/// After this much silence a process is sent `initialize` too. A late answer still counts.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// A launcher may have to download the server first.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const HTTP_CONNECT_TIMEOUT: Duration = Duration::from_secs(120);

/// What is known before connecting.
#[derive(Clone, Copy)]
pub(super) struct KnownServer {
    /// The pinned protocol, or that of the last connection.
    pub(super) protocol: Option<Protocol>,
    /// Whether the server has worked before.
    pub(super) has_worked: bool,
}

pub(super) async fn start(
    context: &Arc<ServerContext>,
    endpoint: &StdioEndpoint,
    expected: KnownServer,
) -> Result<Connection, Fault> {
    let mut protocol = expected.protocol;
    loop {
        let transport = McpTransport::stdio(context, endpoint)?;
        let Some(outcome) = within(START_TIMEOUT, negotiate_stdio(&transport, protocol)).await
        else {
            let mut fault =
                no_answer_fault(START_TIMEOUT, "its `command` starts an MCP server on stdio");
            fault.message += &transport.stderr();
            return Err(fault);
        };
        let error = match outcome {
            Ok(negotiated) => return Ok(Connection::new(transport, negotiated)),
            Err(error) => error,
        };
        let died = matches!(error.cause(), Cause::Lost | Cause::NotSent);
        // Some servers crash on an unknown method.
        if died && protocol.is_none() {
            protocol = Some(Protocol::Handshake(NEWEST_HANDSHAKE));
            continue;
        }
        let mut fault = connect_fault(error);
        if died && !expected.has_worked {
            fault.cause = Cause::Unusable;
        }
        return Err(fault);
    }
}

async fn negotiate_stdio(
    transport: &McpTransport,
    expected: Option<Protocol>,
) -> Result<Negotiated, Error> {
    match expected {
        None => probe_stdio(transport).await,
        // The answer shows that the process is up, so a failed start leaves no call in doubt.
        Some(Protocol::Stateless) => discover(transport)
            .await
            .map(|_| Negotiated::without_tasks(Protocol::Stateless)),
        Some(protocol) => negotiate(transport, protocol).await,
    }
}

/// No answer to `server/discover` may mean a slow start, or a server that ignores unknown methods.
/// Sending `initialize` as well works for both.
async fn probe_stdio(transport: &McpTransport) -> Result<Negotiated, Error> {
    let mut discovery = pin!(discover(transport));
    if let Some(protocol) = within(PROBE_TIMEOUT, discovery.as_mut()).await {
        return negotiate(transport, protocol?).await;
    }
    let handshake = pin!(initialize(transport, NEWEST_HANDSHAKE));
    match select(discovery, handshake).await {
        Either::Left((protocol, handshake)) => match protocol? {
            Protocol::Stateless => Ok(Negotiated::without_tasks(Protocol::Stateless)),
            _ => handshake.await,
        },
        Either::Right((Err(error), _)) if error.code() == Some(UNSUPPORTED_VERSION) => {
            negotiate(transport, discover(transport).await?).await
        }
        Either::Right((negotiated, _)) => negotiated,
    }
}

async fn negotiate(transport: &McpTransport, protocol: Protocol) -> Result<Negotiated, Error> {
    match protocol {
        Protocol::Handshake(revision) => initialize(transport, revision).await,
        Protocol::Stateless | Protocol::CallsOnly => Ok(Negotiated::without_tasks(protocol)),
    }
}

/// `legacy_sse` says that the configuration names that transport.
pub(super) async fn connect(
    context: &Arc<ServerContext>,
    server: &Arc<HttpServer>,
    legacy_sse: bool,
    expected: Option<Protocol>,
) -> Result<Connection, Fault> {
    let connecting = async {
        if legacy_sse {
            match connect_legacy_sse(context, server, expected).await {
                // Configurations often say `sse` for a server that now uses Streamable HTTP.
                Err(error) if is_wrong_transport(&error) => {}
                outcome => return outcome,
            }
        }
        connect_streamable(context, server, expected).await
    };
    match within(HTTP_CONNECT_TIMEOUT, connecting).await {
        Some(outcome) => outcome.map_err(connect_fault),
        None => Err(no_answer_fault(HTTP_CONNECT_TIMEOUT, "it is running")),
    }
}

async fn connect_streamable(
    context: &Arc<ServerContext>,
    server: &Arc<HttpServer>,
    expected: Option<Protocol>,
) -> Result<Connection, Error> {
    let transport = McpTransport::streamable(context, server);
    let protocol = match expected {
        Some(protocol) => protocol,
        None => probe_http(&transport).await?,
    };
    let refusal = match negotiate(&transport, protocol).await {
        Ok(negotiated) => return Ok(Connection::new(transport, negotiated)),
        Err(error) if error.code() == Some(UNSUPPORTED_VERSION) => return Err(error),
        Err(error) if is_wrong_transport(&error) => error,
        Err(error) => return Err(error),
    };
    if refusal.code() != Some(METHOD_NOT_FOUND) {
        // A server that answers POSTs in JSON-RPC may fail a GET in any way.
        let is_unsupported =
            |error: &Error| refusal.code().is_some() && error.cause() != Cause::Unusable;
        match connect_legacy_sse(context, server, expected).await {
            Err(error) if is_wrong_transport(&error) || is_unsupported(&error) => {}
            outcome => return outcome,
        }
    }
    // A server that refuses every handshake may be a gateway that takes only `tools/call`, unless
    // its answer was not JSON-RPC at all.
    if expected.is_some() || refusal.cause() == Cause::Protocol {
        return Err(refusal);
    }
    let transport = McpTransport::streamable(context, server);
    Ok(Connection {
        handshake_error: Some(Fault::from(refusal).message),
        ..Connection::new(transport, Negotiated::without_tasks(Protocol::CallsOnly))
    })
}

async fn probe_http(transport: &McpTransport) -> Result<Protocol, Error> {
    discover(transport).await.or_else(|error| {
        // Some servers crash on a method that they do not know; `initialize` will tell.
        let crashed = matches!(error.cause(), Cause::Lost | Cause::Http(500));
        if crashed || is_wrong_transport(&error) {
            Ok(Protocol::Handshake(NEWEST_HANDSHAKE))
        } else {
            Err(error)
        }
    })
}

async fn connect_legacy_sse(
    context: &Arc<ServerContext>,
    server: &Arc<HttpServer>,
    expected: Option<Protocol>,
) -> Result<Connection, Error> {
    let transport = McpTransport::legacy_sse(context, server).await?;
    let protocol = expected.unwrap_or(Protocol::Handshake(NEWEST_HANDSHAKE));
    let negotiated = negotiate(&transport, protocol).await?;
    Ok(Connection::new(transport, negotiated))
}

/// Whether the server is up, but does not accept this kind of request.
fn is_wrong_transport(error: &Error) -> bool {
    match error.cause() {
        Cause::Http(402 | 408 | 429) => false,
        Cause::Http(400..=499 | 501) | Cause::Rpc(_) | Cause::Protocol => true,
        _ => false,
    }
}

fn connect_fault(error: Error) -> Fault {
    let mut fault = classify_before_call(error);
    if !fault.message.starts_with("cannot connect") {
        fault.message.insert_str(0, "while connecting, ");
    }
    fault
}

fn no_answer_fault(limit: Duration, what: &str) -> Fault {
    let seconds = limit.as_secs();
    let message = format!("it did not answer within {seconds} s; check that {what}");
    Fault::new(Cause::NotSent, message)
}
