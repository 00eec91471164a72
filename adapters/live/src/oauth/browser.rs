//! The authorization code flow, with PKCE and a redirect to loopback (RFC 8252).

use std::collections::HashMap;
use std::fmt;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use futures_util::io::BufReader;
use futures_util::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, StreamExt, TryStreamExt};
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, Scope};
use smol::Async;
use stepgraph_engine::{Cause, Fault};
use url::form_urlencoded;

use super::discovery::is_listed;
use super::login::{Login, OFFLINE_ACCESS};
use super::stored_login::{Grant, TokenConfig};
use super::{auth_fault, registration};
use crate::clock::within;
use crate::http::Address;

/// Browsers open connections that they never use, which must not hold up the real one.
const MAX_CONNECTIONS: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD: u64 = 64 << 10;

/// A login that waits for its user to agree in a browser.
pub struct BrowserLogin {
    login: Login,
    config: TokenConfig,
    listener: Async<TcpListener>,
    redirect_uri: String,
    url: String,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
}

/// The query of a redirect that answers this very login.
pub struct Redirect(HashMap<String, String>);

impl Login {
    /// Registers a client if none was given, and starts to listen for the redirect.
    pub async fn with_browser(self) -> Result<BrowserLogin, Fault> {
        let provider = &self.discovered.provider;
        let has_pkce = is_listed(provider.code_challenge_methods_supported.as_ref(), "S256");
        let Some(endpoint) = provider
            .authorization_endpoint
            .as_ref()
            .filter(|_| has_pkce)
        else {
            return Err(auth_fault(format!(
                "{} offers no browser login with PKCE (S256), which MCP requires; try \
                 --client-credentials, or put a token in the server's headers",
                provider.issuer
            )));
        };
        let (listener, redirect_uri) = listen(self.grant).map_err(|error| {
            let message = format!("cannot listen for the browser: {error}; try another --port");
            Fault::new(Cause::Unusable, message)
        })?;
        // Registering anew costs one request, and an old registration may have lapsed unseen.
        let config = self.config(match self.identity.clone() {
            Some(identity) => identity,
            None => {
                registration::register(&self.client, provider, &redirect_uri, &self.scopes).await?
            }
        });
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (mut url, state) = BasicClient::new(ClientId::new(config.client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(Address::parse(endpoint)?.url().clone()))
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(challenge)
            .add_scopes(config.scopes.iter().cloned().map(Scope::new))
            .add_extra_param("redirect_uri", &redirect_uri)
            .add_extra_param("resource", &config.resource)
            .url();
        // Without this, an OpenID provider ignores the scope (OpenID Connect Core, section 11).
        if config.scopes.iter().any(|scope| scope == OFFLINE_ACCESS) {
            url.query_pairs_mut().append_pair("prompt", "consent");
        }
        Ok(BrowserLogin {
            login: self,
            config,
            listener,
            redirect_uri,
            url: url.into(),
            state,
            verifier,
        })
    }
}

fn listen(grant: Grant) -> io::Result<(Async<TcpListener>, String)> {
    let port = match grant {
        Grant::AuthorizationCode { port: Some(port) } => port,
        _ => 0,
    };
    let listener = Async::<TcpListener>::bind((Ipv4Addr::LOCALHOST, port))?;
    let redirect_uri = format!("http://{}/callback", listener.get_ref().local_addr()?);
    Ok((listener, redirect_uri))
}

impl BrowserLogin {
    /// The page on which the user agrees.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Reads the address that a browser was sent to. `None` if it is not this login's.
    pub fn parse_redirect(&self, address: &str) -> Option<Redirect> {
        let (_, query) = address.trim().trim_matches(['"', '\'']).split_once('?')?;
        let query = query.split('#').next()?;
        let pairs: HashMap<_, _> = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        let is_answer = pairs.contains_key("code") || pairs.contains_key("error");
        (is_answer && pairs.get("state") == Some(self.state.secret())).then_some(Redirect(pairs))
    }

    /// Waits for a browser on this machine. Any other request gets a 404.
    pub async fn wait_for_redirect(&self) -> Result<Redirect, Fault> {
        let serve = |socket| async {
            Ok(within(REQUEST_TIMEOUT, self.handle_request(socket))
                .await
                .flatten())
        };
        let requests = self.listener.incoming().map_ok(serve);
        let mut requests = Box::pin(requests.try_buffer_unordered(MAX_CONNECTIONS));
        loop {
            match requests.next().await {
                Some(Ok(Some(redirect))) => return Ok(redirect),
                Some(Err(error)) if error.kind() != io::ErrorKind::ConnectionAborted => {
                    let message = format!("cannot listen for the browser: {error}");
                    return Err(Fault::new(Cause::Unusable, message));
                }
                _ => {}
            }
        }
    }

    async fn handle_request(&self, socket: Async<TcpStream>) -> Option<Redirect> {
        let mut head = BufReader::new((&socket).take(MAX_HEAD)).lines();
        let request_line = head.next().await?.ok()?;
        // Closing with unread bytes would reset the connection and lose the page.
        while !head.next().await?.ok()?.is_empty() {}
        let redirect = self.parse_redirect(request_line.split(' ').nth(1)?);
        let (status, page) = match redirect {
            Some(_) => (
                "200 OK",
                "stepgraph has the answer. Go back to the terminal.\n",
            ),
            None => (
                "404 Not Found",
                "This is not the login that stepgraph waits for.\n",
            ),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n\r\n{page}",
            page.len()
        );
        // The code is good even if the browser has already gone.
        let _ = (&socket).write_all(response.as_bytes()).await;
        redirect
    }

    /// Trades the redirect's code for tokens, and stores them.
    pub async fn finish(self, Redirect(mut answer): Redirect) -> Result<(), Fault> {
        self.check_issuer(answer.get("iss"))?;
        let (None, Some(code)) = (answer.get("error").cloned(), answer.remove("code")) else {
            let detail = answer.get("error_description").or(answer.get("error"));
            return Err(auth_fault(format!(
                "{} did not grant the login: {:.300}",
                self.config.issuer,
                detail.map_or("", String::as_str)
            )));
        };
        let Self { login, config, .. } = self;
        let exchanged =
            config.exchange_code(&login.client, code, self.verifier, &self.redirect_uri);
        let tokens = exchanged.await?;
        login.store(config, tokens).await
    }

    /// A code from another provider must not go to this one's token endpoint (RFC 9207).
    fn check_issuer(&self, named: Option<&String>) -> Result<(), Fault> {
        let provider = &self.login.discovered.provider;
        let is_promised = provider.authorization_response_iss_parameter_supported;
        let problem = match named {
            Some(named) if *named != provider.issuer => format!("came from {named:?}"),
            None if is_promised => "does not say who sent it".to_owned(),
            _ => return Ok(()),
        };
        Err(auth_fault(format!(
            "the login went to {:?} but the answer {problem}, so it is not trusted; tell the \
             server's operator",
            provider.issuer
        )))
    }
}

impl fmt::Debug for BrowserLogin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.login.fmt(formatter)
    }
}

impl fmt::Debug for Redirect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}
