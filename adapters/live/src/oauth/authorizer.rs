//! Puts a server's token on its requests, and renews the token when it runs out.

use std::sync::Arc;
use std::time::Instant;

use smol::channel;
use smol::lock::Mutex;
use stepgraph_engine::{Cause, Fault};

use super::challenge::Challenge;
use super::store::{LoginFile, Logins};
use super::stored_login::Tokens;
use super::{auth_fault, login_command};
use crate::http::{Address, Client, Request, Response};

/// Sends the requests of one MCP server. It never starts a login.
pub(crate) struct Authorizer {
    client: Client,
    /// `None` if there are no logins, or the user gave an `Authorization` of their own.
    source: Option<Arc<TokenSource>>,
    has_own_headers: bool,
}

struct TokenSource {
    client: Client,
    login_file: LoginFile,
    /// Locked throughout a renewal, so that many requests share one.
    cache: Mutex<TokenCache>,
}

#[derive(Default)]
struct TokenCache {
    is_loaded: bool,
    tokens: Option<Tokens>,
    /// The last renewal's failure, for the requests that were waiting for it.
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
        let has_own_auth = names.any(|name| name.eq_ignore_ascii_case("authorization"))
            || !server.url().username().is_empty();
        let source = logins.filter(|_| !has_own_auth).map(|logins| TokenSource {
            client: client.clone(),
            login_file: logins.login_file(server),
            cache: Mutex::default(),
        });
        Self {
            client: client.clone(),
            source: source.map(Arc::new),
            has_own_headers: !headers.is_empty(),
        }
    }

    /// Sends a request that has an `Authorization` of its own, for which no login is used.
    pub(crate) async fn send_as_it_is(&self, request: Request) -> Result<Response, Fault> {
        self.client.send(request).await
    }

    /// Like [`Client::send`]. A request that was rejected for its token did not run, so it is
    /// sent once more with a new one. `add_secret` is told each token, in case a server echoes it.
    pub(crate) async fn send(
        &self,
        request: Request,
        add_secret: impl Fn(&str),
    ) -> Result<Response, Fault> {
        let applies = |source: &&Arc<TokenSource>| source.is_for_server(request.address());
        let Some(source) = self.source.as_ref().filter(applies) else {
            return self.client.send(request).await;
        };
        let mut tokens = source.tokens(&request).await;
        tokens
            .iter()
            .flat_map(|tokens| &tokens.refresh)
            .for_each(|token| add_secret(token));
        let mut renewal = None;
        if tokens.as_ref().is_some_and(Tokens::need_renewal) {
            // If this fails, the old token may still have a moment to live.
            let renewed = source.renew_shared(tokens.as_ref(), &request).await;
            tokens = renewed.clone().unwrap_or(tokens);
            renewal = renewed.err();
        }
        let mut response = self
            .send_with(tokens.as_ref(), &request, &add_secret)
            .await?;
        let newer = match (source.rejection(&response), renewal) {
            (None, _) => return Ok(response),
            (Some(Rejection::Token), Some(failure)) => return Err(failure),
            (Some(Rejection::Token), None) => {
                source.renew_shared(tokens.as_ref(), &request).await?
            }
            (Some(Rejection::Scope), _) => source.reload(tokens.as_ref()).await?,
        };
        if newer.is_some() {
            tokens = newer;
            response.finish();
            response = self
                .send_with(tokens.as_ref(), &request, &add_secret)
                .await?;
        }
        // Without an OAuth challenge, it is more likely the user's own API key that was refused.
        let is_about_key = tokens.is_none() && self.has_own_headers;
        match source.rejection(&response) {
            Some(_) if is_about_key && Challenge::of(&response).is_none() => Ok(response),
            Some(rejection) => Err(source.rejection_fault(rejection, &response, tokens.is_some())),
            None => Ok(response),
        }
    }

    async fn send_with(
        &self,
        tokens: Option<&Tokens>,
        request: &Request,
        add_secret: impl Fn(&str),
    ) -> Result<Response, Fault> {
        let mut request = request.clone();
        if let Some(tokens) = tokens {
            add_secret(&tokens.access);
            request = request.credential("authorization", format!("Bearer {}", tokens.access));
        }
        self.client.send(request).await
    }
}

#[derive(Clone, Copy)]
enum Rejection {
    Token,
    Scope,
}

impl TokenSource {
    fn is_for_server(&self, address: &Address) -> bool {
        address.same_origin(&self.login_file.server)
    }

    fn rejection(&self, response: &Response) -> Option<Rejection> {
        match response.status() {
            _ if !self.is_for_server(response.address()) => None,
            401 => Some(Rejection::Token),
            403 if Challenge::of(response)?.lacks_scope => Some(Rejection::Scope),
            _ => None,
        }
    }

    /// A login that cannot be read is reported only once the server turns out to need it.
    async fn tokens(&self, request: &Request) -> Option<Tokens> {
        let mut cache = match self.cache.try_lock() {
            Some(cache) => cache,
            None => request.while_unsent(self.cache.lock()).await,
        };
        if !std::mem::replace(&mut cache.is_loaded, true) {
            cache.tokens = self
                .login_file
                .read()
                .ok()
                .flatten()
                .map(|stored| stored.tokens);
        }
        cache.tokens.clone()
    }

    /// The stored tokens, if the user has logged in again since `used` were read.
    async fn reload(&self, used: Option<&Tokens>) -> Result<Option<Tokens>, Fault> {
        let mut cache = self.cache.lock().await;
        cache.tokens = self.login_file.read()?.map(|stored| stored.tokens);
        Ok(cache
            .tokens
            .clone()
            .filter(|tokens| is_other_token(tokens, used)))
    }

    /// Tokens to use instead of `stale`, or `None` if there is no login.
    async fn renew_shared(
        self: &Arc<Self>,
        stale: Option<&Tokens>,
        request: &Request,
    ) -> Result<Option<Tokens>, Fault> {
        let (source, stale, asked) = (Arc::clone(self), stale.cloned(), Instant::now());
        let (sender, receiver) = channel::bounded(1);
        // A task of its own: if a cancelled request dropped a renewal half-way, the provider would
        // have rotated the refresh token and we would never learn the new one.
        let renewal =
            async move { sender.try_send(source.renew_once(stale.as_ref(), asked).await) };
        smol::spawn(renewal).detach();
        let outcome = request.while_unsent(receiver.recv()).await;
        outcome.unwrap_or_else(|_| Err(Fault::new(Cause::NotSent, "the token was not renewed")))
    }

    async fn renew_once(
        &self,
        stale: Option<&Tokens>,
        asked: Instant,
    ) -> Result<Option<Tokens>, Fault> {
        let mut cache = self.cache.lock().await;
        match (&cache.tokens, &cache.failure) {
            (Some(tokens), _) if is_other_token(tokens, stale) => return Ok(Some(tokens.clone())),
            (_, Some((at, fault))) if *at >= asked => return Err(fault.clone()),
            _ => {}
        }
        let outcome = self.renew(stale).await;
        match &outcome {
            Ok(tokens) => cache.tokens.clone_from(tokens),
            Err(fault) => cache.failure = Some((Instant::now(), fault.clone())),
        }
        outcome
    }

    async fn renew(&self, stale: Option<&Tokens>) -> Result<Option<Tokens>, Fault> {
        if !self.login_file.exists() {
            return Ok(None);
        }
        let lock = self.login_file.lock().await?;
        let Some(mut stored) = self.login_file.read()? else {
            return Ok(None);
        };
        // Another process may have been first, and a refresh token is often good only once.
        if !is_other_token(&stored.tokens, stale) || stored.tokens.need_renewal() {
            let refresh = stored.tokens.refresh.as_deref();
            let renewed = stored.config.renew(&self.client, refresh).await;
            stored.tokens = renewed.map_err(|fault| self.renewal_fault(fault))?;
            lock.write(&stored)?;
        }
        Ok(Some(stored.tokens))
    }

    fn renewal_fault(&self, mut fault: Fault) -> Fault {
        let server = &self.login_file.server;
        fault.message = format!("cannot renew the login to {server}: {fault}");
        if fault.cause == Cause::Auth {
            fault.message += &format!("; run {}", login_command(server, &[]));
        }
        fault
    }

    fn rejection_fault(&self, rejection: Rejection, response: &Response, had_token: bool) -> Fault {
        let challenge = Challenge::of(response).unwrap_or_default();
        let (problem, otherwise) = match rejection {
            Rejection::Scope => ("needs more permissions than the login has", ""),
            Rejection::Token if had_token => ("refused the login", ""),
            Rejection::Token => ("needs a login", ", or give it an Authorization header"),
        };
        let description = challenge.description.map(|text| format!(": {text}"));
        auth_fault(format!(
            "{} {problem} (HTTP {}{}); run {}{otherwise}",
            self.login_file.server,
            response.status(),
            description.unwrap_or_default(),
            login_command(&self.login_file.server, &challenge.scopes),
        ))
    }
}

fn is_other_token(tokens: &Tokens, other: Option<&Tokens>) -> bool {
    other.is_none_or(|other| other.access != tokens.access)
}
