//! Opens a connection, finding out which transport and revision the server speaks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::StdioEndpoint;

use super::connection::Connection;
use super::error::{Error, METHOD_NOT_FOUND, UNSUPPORTED_VERSION, before_the_call};
use super::greeting::{Terms, discover, initialize};
use super::link::{Link, Site};
use super::peer::Peer;
use super::revision::{Dialect, NEWEST_HANDSHAKE};
use crate::clock::within;

/// After this much silence a process is sent `initialize` too. A late answer still counts.
const PROBE_TIME: Duration = Duration::from_secs(1);
/// A launcher may have to download the server first.
const START_TIME: Duration = Duration::from_secs(300);
const HTTP_TIME: Duration = Duration::from_secs(120);

/// What is known before connecting.
#[derive(Clone, Copy)]
pub(super) struct Expectation {
    /// The pinned dialect, or that of the last connection.
    pub(super) dialect: Option<Dialect>,
    /// Whether the server has worked before.
    pub(super) has_worked: bool,
}

pub(super) async fn start(
    peer: &Arc<Peer>,
    endpoint: &StdioEndpoint,
    expected: Expectation,
) -> Result<Connection, Fault> {
    let mut dialect = expected.dialect;
    loop {
        let link = Link::stdio(peer, endpoint)?;
        let Some(outcome) = within(START_TIME, greet_process(&link, dialect)).await else {
            let mut fault = silent(START_TIME, "its `command` starts an MCP server on stdio");
            fault.message += &link.stderr();
            return Err(fault);
        };
        let error = match outcome {
            Ok(terms) => return Ok(Connection::new(link, terms)),
            Err(error) => error,
        };
        let died = matches!(error.cause(), Cause::Lost | Cause::NotSent);
        // Some servers die of a method that they do not know.
        if died && dialect.is_none() {
            dialect = Some(Dialect::Handshake(NEWEST_HANDSHAKE));
            continue;
        }
        let mut fault = while_connecting(error);
        if died && !expected.has_worked {
            fault.cause = Cause::Unusable;
        }
        return Err(fault);
    }
}

async fn greet_process(link: &Link, expected: Option<Dialect>) -> Result<Terms, Error> {
    match expected {
        None => probe_process(link).await,
        // The answer shows that the process is up, so a failed start leaves no call in doubt.
        Some(Dialect::Stateless) => discover(link)
            .await
            .map(|_| Terms::plain(Dialect::Stateless)),
        Some(dialect) => settle(link, dialect).await,
    }
}

/// Silence may be a slow start or a server that ignores what it does not know. Sending both
/// greetings serves either.
async fn probe_process(link: &Link) -> Result<Terms, Error> {
    let mut discovery = pin!(discover(link));
    if let Some(dialect) = within(PROBE_TIME, discovery.as_mut()).await {
        return settle(link, dialect?).await;
    }
    let handshake = pin!(initialize(link, NEWEST_HANDSHAKE));
    match select(discovery, handshake).await {
        Either::Left((dialect, handshake)) => match dialect? {
            Dialect::Stateless => Ok(Terms::plain(Dialect::Stateless)),
            _ => handshake.await,
        },
        Either::Right((Err(error), _)) if error.code() == Some(UNSUPPORTED_VERSION) => {
            settle(link, discover(link).await?).await
        }
        Either::Right((terms, _)) => terms,
    }
}

async fn settle(link: &Link, dialect: Dialect) -> Result<Terms, Error> {
    match dialect {
        Dialect::Handshake(revision) => initialize(link, revision).await,
        Dialect::Stateless | Dialect::Bare => Ok(Terms::plain(dialect)),
    }
}

/// `old_sse` says that the configuration names that transport.
pub(super) async fn connect(
    peer: &Arc<Peer>,
    site: &Arc<Site>,
    old_sse: bool,
    expected: Option<Dialect>,
) -> Result<Connection, Fault> {
    let connecting = async {
        if old_sse {
            match over_old_sse(peer, site, expected).await {
                // Configurations often say `sse` of a server that has moved on.
                Err(error) if is_wrong_transport(&error) => {}
                outcome => return outcome,
            }
        }
        over_streamable(peer, site, expected).await
    };
    match within(HTTP_TIME, connecting).await {
        Some(outcome) => outcome.map_err(while_connecting),
        None => Err(silent(HTTP_TIME, "it is running")),
    }
}

async fn over_streamable(
    peer: &Arc<Peer>,
    site: &Arc<Site>,
    expected: Option<Dialect>,
) -> Result<Connection, Error> {
    let link = Link::streamable(peer, site);
    let dialect = match expected {
        Some(dialect) => dialect,
        None => probe_site(&link).await?,
    };
    let refusal = match settle(&link, dialect).await {
        Ok(terms) => return Ok(Connection::new(link, terms)),
        Err(error) if error.code() == Some(UNSUPPORTED_VERSION) => return Err(error),
        Err(error) if is_wrong_transport(&error) => error,
        Err(error) => return Err(error),
    };
    if refusal.code() != Some(METHOD_NOT_FOUND) {
        // Whatever speaks JSON-RPC at this URL owes no proper answer to a GET.
        let is_excused =
            |error: &Error| refusal.code().is_some() && error.cause() != Cause::Unusable;
        match over_old_sse(peer, site, expected).await {
            Err(error) if is_wrong_transport(&error) || is_excused(&error) => {}
            outcome => return outcome,
        }
    }
    // What refuses every greeting may still be a gateway for calls; what makes no sense is not.
    if expected.is_some() || refusal.cause() == Cause::Protocol {
        return Err(refusal);
    }
    let link = Link::streamable(peer, site);
    Ok(Connection {
        refused_handshake: Some(Fault::from(refusal).message),
        ..Connection::new(link, Terms::plain(Dialect::Bare))
    })
}

async fn probe_site(link: &Link) -> Result<Dialect, Error> {
    discover(link).await.or_else(|error| {
        // Some servers crash on a method that they do not know; `initialize` will tell.
        let crashed = matches!(error.cause(), Cause::Lost | Cause::Http(500));
        if crashed || is_wrong_transport(&error) {
            Ok(Dialect::Handshake(NEWEST_HANDSHAKE))
        } else {
            Err(error)
        }
    })
}

async fn over_old_sse(
    peer: &Arc<Peer>,
    site: &Arc<Site>,
    expected: Option<Dialect>,
) -> Result<Connection, Error> {
    let link = Link::old_sse(peer, site).await?;
    let dialect = expected.unwrap_or(Dialect::Handshake(NEWEST_HANDSHAKE));
    let terms = settle(&link, dialect).await?;
    Ok(Connection::new(link, terms))
}

/// Whether the server is there and in health, but does not take what it was sent.
fn is_wrong_transport(error: &Error) -> bool {
    match error.cause() {
        Cause::Http(408 | 429) => false,
        Cause::Http(400..=499 | 501) | Cause::Rpc(_) | Cause::Protocol => true,
        _ => false,
    }
}

fn while_connecting(error: Error) -> Fault {
    let mut fault = before_the_call(error);
    if !fault.message.starts_with("cannot connect") {
        fault.message.insert_str(0, "while connecting, ");
    }
    fault
}

fn silent(limit: Duration, what: &str) -> Fault {
    let seconds = limit.as_secs();
    let message = format!("it did not answer within {seconds} s; check that {what}");
    Fault::new(Cause::NotSent, message)
}
