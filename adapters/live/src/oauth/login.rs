//! Logging in and out. Only the command line does this.

use std::fmt;
use std::path::PathBuf;

use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::HttpEndpoint;

use super::discovery::{Discovered, Discovery, lists};
use super::record::{Grant, Identity, Proof, Record, Terms, Tokens, VERSION};
use super::store::{Logins, Slot};
use super::{refused, registration, server_key};
use crate::http::{Address, Client};

/// What the user said. Without `client_id`, a client that was given before is used again.
#[doc(hidden)]
#[derive(Default)]
pub struct LoginOptions {
    pub scopes: Vec<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// An absolute path, since it is read again at each renewal.
    pub private_key: Option<PathBuf>,
    pub key_id: Option<String>,
    pub client_metadata_url: Option<String>,
    pub client_credentials: bool,
    pub port: Option<u16>,
}

/// A login whose authorization server is known.
#[doc(hidden)]
pub struct Login {
    pub(super) client: Client,
    pub(super) found: Discovered,
    pub(super) grant: Grant,
    /// `None` until one is registered.
    pub(super) identity: Option<Identity>,
    scopes: Vec<String>,
    slot: Slot,
}

/// How a logout went.
#[doc(hidden)]
#[derive(Debug)]
pub enum Logout {
    NoLogin,
    Done,
    /// The tokens are gone from here, but the provider could not be told.
    NotRevoked(Fault),
}

#[doc(hidden)]
impl Logins {
    pub async fn begin(
        &self,
        endpoint: &HttpEndpoint,
        options: LoginOptions,
    ) -> Result<Login, Fault> {
        let (client, server) = (Client::default(), Address::parse(&endpoint.url)?);
        let slot = self.slot(&server);
        let earlier = read_unless_damaged(&slot)?;
        let discovery = Discovery {
            client: &client,
            server: &server,
        };
        let found = discovery.run(endpoint).await?;
        // Nobody should go through a browser only to learn that the result cannot be kept.
        drop(slot.lock().await?);

        // What one provider knows us by must not reach another that the server names later.
        let earlier = earlier.map(|record| record.terms);
        let earlier = earlier.filter(|terms| terms.issuer == found.provider.issuer);
        let scopes = wanted_scopes(&options, &found, earlier.as_ref());
        let kept = earlier.filter(|terms| !terms.client.registered);
        let (identity, usual_grant) = match (given_identity(&options, &found), kept) {
            (None, Some(terms)) => (Some(terms.client), terms.grant),
            (given, _) => (given, Grant::AuthorizationCode { port: None }),
        };
        let grant = match options.port {
            _ if options.client_credentials => Grant::ClientCredentials,
            Some(_) => Grant::AuthorizationCode { port: options.port },
            None => usual_grant,
        };
        Ok(Login {
            client,
            found,
            grant,
            identity,
            scopes,
            slot,
        })
    }

    pub async fn logout(&self, endpoint: &HttpEndpoint) -> Result<Logout, Fault> {
        let slot = self.slot(&Address::parse(&endpoint.url)?);
        if !slot.exists() {
            return Ok(Logout::NoLogin);
        }
        let lock = slot.lock().await?;
        let record = slot.read().ok().flatten();
        lock.remove()?;
        drop(lock);
        let Some(Record { terms, tokens, .. }) = record else {
            return Ok(Logout::Done);
        };
        let revoked = terms.revoke(&Client::default(), tokens).await;
        Ok(revoked.map_or_else(Logout::NotRevoked, |()| Logout::Done))
    }
}

impl Login {
    /// The server's URL without its query or credentials.
    pub fn server(&self) -> String {
        self.slot.server.to_string()
    }

    pub fn needs_browser(&self) -> bool {
        matches!(self.grant, Grant::AuthorizationCode { .. })
    }

    pub async fn with_client_credentials(self) -> Result<(), Fault> {
        let identity = self.identity.clone();
        let Some(identity) = identity.filter(|client| !matches!(client.proof, Proof::None)) else {
            return Err(refused(
                "client credentials need --client-id and either --private-key or a secret in \
                 STEPGRAPH_CLIENT_SECRET",
            ));
        };
        let terms = self.terms(identity);
        let tokens = terms
            .renew(&self.client, None)
            .await
            .map_err(|fault| match fault.cause {
                Cause::Auth => {
                    refused(format!("{fault}; check the client's id, secret and scopes"))
                }
                _ => fault,
            })?;
        self.keep(terms, tokens).await
    }

    pub(super) fn terms(&self, client: Identity) -> Terms {
        let provider = &self.found.provider;
        let mut scopes = self.scopes.clone();
        // OpenID providers give a refresh token only to those who ask for this.
        let offline = "offline_access".to_owned();
        let is_offered = lists(provider.scopes_supported.as_ref(), &offline);
        if self.needs_browser() && is_offered && !scopes.is_empty() && !scopes.contains(&offline) {
            scopes.push(offline);
        }
        Terms {
            issuer: provider.issuer.clone(),
            token_endpoint: provider.token_endpoint.clone(),
            revocation_endpoint: provider.revocation_endpoint.clone(),
            resource: self.found.resource.clone(),
            scopes,
            grant: self.grant,
            client,
        }
    }

    pub(super) async fn keep(&self, terms: Terms, tokens: Tokens) -> Result<(), Fault> {
        self.slot.lock().await?.write(&Record {
            version: VERSION,
            server: server_key(&self.slot.server),
            terms,
            tokens,
        })
    }
}

fn read_unless_damaged(slot: &Slot) -> Result<Option<Record>, Fault> {
    match slot.read() {
        Err(fault) if fault.cause == Cause::Auth => Ok(None),
        other => other,
    }
}

/// A new login keeps the scopes of the last, or two tools would take turns locking each other out.
fn wanted_scopes(
    options: &LoginOptions,
    found: &Discovered,
    earlier: Option<&Terms>,
) -> Vec<String> {
    let mut scopes = earlier
        .map(|terms| terms.scopes.clone())
        .unwrap_or_default();
    let added = match (options.scopes.is_empty(), scopes.is_empty()) {
        (true, true) => &found.scopes,
        _ => &options.scopes,
    };
    for scope in added.iter().flat_map(|scopes| scopes.split_whitespace()) {
        if !scopes.iter().any(|known| known == scope) {
            scopes.push(scope.to_owned());
        }
    }
    scopes
}

fn given_identity(options: &LoginOptions, found: &Discovered) -> Option<Identity> {
    let takes_urls = found.provider.client_id_metadata_document_supported == Some(true);
    let by_url = options.client_metadata_url.as_ref().filter(|_| takes_urls);
    let proof = match (&options.private_key, &options.client_secret) {
        (Some(file), _) => Proof::PrivateKey {
            file: file.clone(),
            id: options.key_id.clone(),
        },
        (None, Some(secret)) => registration::secret_proof(&found.provider, secret.clone()),
        (None, None) => Proof::None,
    };
    Some(Identity {
        id: options.client_id.as_ref().or(by_url)?.clone(),
        proof,
        registered: false,
    })
}

impl fmt::Debug for LoginOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LoginOptions({:?})", self.client_id)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Login({})", self.slot.server)
    }
}
