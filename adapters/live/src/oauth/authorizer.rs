//! Puts a server's token on its requests, and renews the token when it runs out.

use std::sync::Arc;
use std::time::Instant;

use smol::channel;
use smol::lock::Mutex;
use stepgraph_engine::{Cause, Fault, Update};

use super::challenge::Challenge;
use super::record::Tokens;
use super::store::{Logins, Slot};
use super::{login_command, refused};
use crate::http::{Address, Client, Request, Response};

/// Sends the requests of one MCP server. It never starts a login.
pub(crate) struct Authorizer {
    client: Client,
    /// `None` if there are no logins, or the user gave an `Authorization` of their own.
    keeper: Option<Arc<Keeper>>,
    has_own_headers: bool,
}

struct Keeper {
    client: Client,
    slot: Slot,
    /// Locked throughout a renewal, so that many requests share one.
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    is_loaded: bool,
    tokens: Option<Tokens>,
    /// The last renewal's, for the requests that were waiting for it.
    failure: Option<(Instant, Fault)>,
}

impl Authorizer {
    pub(crate) fn new(
        logins: Option<Logins>,
        client: &Client,
        server: &Address,
        headers: &[(String, String)],
    ) -> Self {
        let mut names = headers.iter().map(|(name, _)| name);
        let is_overruled = names.any(|name| name.eq_ignore_ascii_case("authorization"))
            || !server.url().username().is_empty();
        let keeper = logins.filter(|_| !is_overruled).map(|logins| Keeper {
            client: client.clone(),
            slot: logins.slot(server),
            held: Mutex::default(),
        });
        Self {
            client: client.clone(),
            keeper: keeper.map(Arc::new),
            has_own_headers: !headers.is_empty(),
        }
    }

    /// Like [`Client::send`]. A request that was turned away for its token did not run, so it is
    /// sent once more with a new one. `hide` is told each token, in case a server echoes it.
    pub(crate) async fn send(
        &self,
        request: Request,
        hide: impl Fn(&str),
    ) -> Result<Response, Fault> {
        let is_for_server = |keeper: &&Arc<Keeper>| keeper.serves(request.address());
        let Some(keeper) = self.keeper.as_ref().filter(is_for_server) else {
            return self.client.send(request).await;
        };
        let mut tokens = keeper.tokens(&request).await;
        tokens
            .iter()
            .flat_map(|tokens| &tokens.refresh)
            .for_each(|token| hide(token));
        let mut renewal = None;
        if tokens.as_ref().is_some_and(Tokens::are_due) {
            // If this fails, the old token may still have a moment to live.
            let renewed = keeper.replace(tokens.as_ref(), &request).await;
            tokens = renewed.clone().unwrap_or(tokens);
            renewal = renewed.err();
        }
        let mut response = self.send_with(tokens.as_ref(), &request, &hide).await?;
        let better = match (keeper.demand(&response), renewal) {
            (None, _) => return Ok(response),
            (Some(Demand::Token), Some(failure)) => return Err(failure),
            (Some(Demand::Token), None) => keeper.replace(tokens.as_ref(), &request).await?,
            (Some(Demand::Scope), _) => keeper.reload(tokens.as_ref()).await?,
        };
        if better.is_some() {
            tokens = better;
            response.finish();
            response = self.send_with(tokens.as_ref(), &request, &hide).await?;
        }
        // Without a word of OAuth, it is more likely the user's own API key that was refused.
        let is_about_key = tokens.is_none() && self.has_own_headers;
        match keeper.demand(&response) {
            Some(_) if is_about_key && Challenge::of(&response).is_none() => Ok(response),
            Some(demand) => Err(keeper.advice(demand, &response, tokens.is_some())),
            None => Ok(response),
        }
    }

    async fn send_with(
        &self,
        tokens: Option<&Tokens>,
        request: &Request,
        hide: impl Fn(&str),
    ) -> Result<Response, Fault> {
        let mut request = request.clone();
        if let Some(tokens) = tokens {
            hide(&tokens.access);
            request = request.credential("authorization", format!("Bearer {}", tokens.access));
        }
        self.client.send(request).await
    }
}

#[derive(Clone, Copy)]
enum Demand {
    Token,
    Scope,
}

impl Keeper {
    fn serves(&self, address: &Address) -> bool {
        address.same_origin(&self.slot.server)
    }

    fn demand(&self, response: &Response) -> Option<Demand> {
        match response.status() {
            _ if !self.serves(response.address()) => None,
            401 => Some(Demand::Token),
            403 if Challenge::of(response)?.lacks_scope => Some(Demand::Scope),
            _ => None,
        }
    }

    /// A login that cannot be read is reported only once the server turns out to need it.
    async fn tokens(&self, request: &Request) -> Option<Tokens> {
        let mut held = match self.held.try_lock() {
            Some(held) => held,
            None => held_back(request, self.held.lock()).await,
        };
        if !std::mem::replace(&mut held.is_loaded, true) {
            held.tokens = self.slot.read().ok().flatten().map(|record| record.tokens);
        }
        held.tokens.clone()
    }

    /// The stored tokens, if the user has logged in again since `used` were read.
    async fn reload(&self, used: Option<&Tokens>) -> Result<Option<Tokens>, Fault> {
        let mut held = self.held.lock().await;
        held.tokens = self.slot.read()?.map(|record| record.tokens);
        Ok(held.tokens.clone().filter(|tokens| differ(tokens, used)))
    }

    /// Tokens to use instead of `stale`, or `None` if there is no login.
    async fn replace(
        self: &Arc<Self>,
        stale: Option<&Tokens>,
        request: &Request,
    ) -> Result<Option<Tokens>, Fault> {
        let (keeper, stale, asked) = (Arc::clone(self), stale.cloned(), Instant::now());
        let (sender, receiver) = channel::bounded(1);
        // A task of its own: if a cancelled request dropped a renewal half-way, the provider would
        // have rotated the refresh token and we would never learn the new one.
        let renewal =
            async move { sender.try_send(keeper.renew_once(stale.as_ref(), asked).await) };
        smol::spawn(renewal).detach();
        let outcome = held_back(request, receiver.recv()).await;
        outcome.unwrap_or_else(|_| Err(Fault::new(Cause::NotSent, "the token was not renewed")))
    }

    async fn renew_once(
        &self,
        stale: Option<&Tokens>,
        asked: Instant,
    ) -> Result<Option<Tokens>, Fault> {
        let mut held = self.held.lock().await;
        match (&held.tokens, &held.failure) {
            (Some(tokens), _) if differ(tokens, stale) => return Ok(Some(tokens.clone())),
            (_, Some((at, fault))) if *at >= asked => return Err(fault.clone()),
            _ => {}
        }
        let outcome = self.renew(stale).await;
        match &outcome {
            Ok(tokens) => held.tokens.clone_from(tokens),
            Err(fault) => held.failure = Some((Instant::now(), fault.clone())),
        }
        outcome
    }

    async fn renew(&self, stale: Option<&Tokens>) -> Result<Option<Tokens>, Fault> {
        if !self.slot.exists() {
            return Ok(None);
        }
        let lock = self.slot.lock().await?;
        let Some(mut record) = self.slot.read()? else {
            return Ok(None);
        };
        // Another process may have been first, and a refresh token is often good only once.
        if !differ(&record.tokens, stale) || record.tokens.are_due() {
            let refresh = record.tokens.refresh.as_deref();
            let renewed = record.terms.renew(&self.client, refresh).await;
            record.tokens = renewed.map_err(|fault| self.unrenewed(fault))?;
            lock.write(&record)?;
        }
        Ok(Some(record.tokens))
    }

    fn unrenewed(&self, mut fault: Fault) -> Fault {
        let server = &self.slot.server;
        fault.message = format!("cannot renew the login to {server}: {fault}");
        if fault.cause == Cause::Auth {
            fault.message += &format!("; run {}", login_command(server, &[]));
        }
        fault
    }

    fn advice(&self, demand: Demand, response: &Response, had_token: bool) -> Fault {
        let challenge = Challenge::of(response).unwrap_or_default();
        let (problem, otherwise) = match demand {
            Demand::Scope => ("needs more permissions than the login has", ""),
            Demand::Token if had_token => ("refused the login", ""),
            Demand::Token => ("needs a login", ", or give it an Authorization header"),
        };
        let description = challenge.description.map(|text| format!(": {text}"));
        refused(format!(
            "{} {problem} (HTTP {}{}); run {}{otherwise}",
            self.slot.server,
            response.status(),
            description.unwrap_or_default(),
            login_command(&self.slot.server, &challenge.scopes),
        ))
    }
}

fn differ(tokens: &Tokens, other: Option<&Tokens>) -> bool {
    other.is_none_or(|other| other.access != tokens.access)
}

/// Tells the machine that `request` cannot have run while it waits for `work`.
async fn held_back<T>(request: &Request, work: impl Future<Output = T>) -> T {
    request.report(Update::Connecting);
    let outcome = work.await;
    request.report(Update::Sending);
    outcome
}
