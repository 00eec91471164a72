//! Logging in and out. Only the command line does this.

use std::fmt;
use std::path::PathBuf;

use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::HttpEndpoint;

use super::discovery::{Discovered, Discovery, is_listed};
use super::store::{LoginFile, Logins};
use super::stored_login::{
    ClientAuth, ClientIdentity, Grant, StoredLogin, TokenConfig, Tokens, VERSION,
};
use super::{auth_fault, registration, server_key};
use crate::http::{Address, Client};

pub(super) const OFFLINE_ACCESS: &str = "offline_access";

/// The options of `stepgraph login`. Without `client_id`, a client that was given before is used again.
#[derive(Default)]
pub struct LoginOptions {
    /// Scopes to add to those of the last login.
    pub scopes: Vec<String>,
    /// A client that the user registered.
    pub client_id: Option<String>,
    /// That client's secret.
    pub client_secret: Option<String>,
    /// An absolute path, since it is read again at each renewal.
    pub private_key: Option<PathBuf>,
    /// The provider's name for that key.
    pub key_id: Option<String>,
    /// A client metadata document to use as the id.
    pub client_metadata_url: Option<String>,
    /// Whether to log in as the client itself, with no browser.
    pub client_credentials: bool,
    /// The redirect's port, if not any free one.
    pub port: Option<u16>,
}

/// A login whose authorization server is known.
pub struct Login {
    pub(super) client: Client,
    pub(super) discovered: Discovered,
    pub(super) grant: Grant,
    /// `None` until one is registered.
    pub(super) identity: Option<ClientIdentity>,
    pub(super) scopes: Vec<String>,
    login_file: LoginFile,
}

/// How a logout went.
#[derive(Debug)]
pub enum Logout {
    /// There was none to remove.
    NoLogin,
    /// The login is removed.
    Done,
    /// The tokens are gone from here, but the provider could not be told.
    NotRevoked(Fault),
}

/// Removes the server's login, and revokes its token.
pub async fn logout(logins: &Logins, endpoint: &HttpEndpoint) -> Result<Logout, Fault> {
    let login_file = logins.login_file(&Address::parse(&endpoint.url)?);
    if !login_file.exists() {
        return Ok(Logout::NoLogin);
    }
    let lock = login_file.lock().await?;
    let stored = login_file.read().ok().flatten();
    lock.remove()?;
    drop(lock);
    let Some(StoredLogin { config, tokens, .. }) = stored else {
        return Ok(Logout::Done);
    };
    let revoked = config.revoke(&Client::default(), tokens).await;
    Ok(revoked.map_or_else(Logout::NotRevoked, |()| Logout::Done))
}

impl Login {
    /// Finds the server's provider, and decides on the client, the grant and the scopes.
    pub async fn begin(
        logins: &Logins,
        endpoint: &HttpEndpoint,
        options: LoginOptions,
    ) -> Result<Self, Fault> {
        let (client, server) = (Client::default(), Address::parse(&endpoint.url)?);
        let login_file = logins.login_file(&server);
        let earlier = read_unless_damaged(&login_file)?;
        let discovery = Discovery {
            client: &client,
            server: &server,
        };
        let found = discovery.run(endpoint).await?;
        // Nobody should go through a browser only to learn that the result cannot be kept.
        drop(login_file.lock().await?);

        // One provider's client credentials must not reach another that the server names later.
        let earlier = earlier.map(|stored| stored.config);
        let earlier = earlier.filter(|config| config.issuer == found.provider.issuer);
        let mut scopes = wanted_scopes(&options, &found, earlier.as_ref());
        let kept = earlier.filter(|config| !config.client.registered);
        let (identity, usual_grant) = match (given_identity(&options, &found), kept) {
            (None, Some(config)) => (Some(config.client), config.grant),
            (given, _) => (given, Grant::AuthorizationCode { port: None }),
        };
        let grant = match options.port {
            _ if options.client_credentials => Grant::ClientCredentials,
            Some(_) => Grant::AuthorizationCode { port: options.port },
            None => usual_grant,
        };
        // OpenID providers give a refresh token only to those who ask for this.
        if matches!(grant, Grant::AuthorizationCode { .. })
            && is_listed(found.provider.scopes_supported.as_ref(), OFFLINE_ACCESS)
            && !scopes.is_empty()
            && !is_listed(Some(&scopes), OFFLINE_ACCESS)
        {
            scopes.push(OFFLINE_ACCESS.to_owned());
        }
        Ok(Self {
            client,
            discovered: found,
            grant,
            identity,
            scopes,
            login_file,
        })
    }

    /// The server's URL without its query or credentials.
    pub fn server(&self) -> String {
        self.login_file.server.to_string()
    }

    /// Whether a user has to agree in a browser.
    pub fn needs_browser(&self) -> bool {
        matches!(self.grant, Grant::AuthorizationCode { .. })
    }

    /// Gets and stores a token as the client itself.
    pub async fn with_client_credentials(self) -> Result<(), Fault> {
        let identity = self.identity.clone();
        let Some(identity) = identity.filter(|client| !matches!(client.auth, ClientAuth::None))
        else {
            return Err(auth_fault(
                "client credentials need --client-id and either --private-key or a secret in \
                 STEPGRAPH_CLIENT_SECRET",
            ));
        };
        let config = self.config(identity);
        let tokens = config
            .renew(&self.client, None)
            .await
            .map_err(|fault| match fault.cause {
                Cause::Auth => {
                    auth_fault(format!("{fault}; check the client's id, secret and scopes"))
                }
                _ => fault,
            })?;
        self.store(config, tokens).await
    }

    pub(super) fn config(&self, client: ClientIdentity) -> TokenConfig {
        let provider = &self.discovered.provider;
        TokenConfig {
            issuer: provider.issuer.clone(),
            token_endpoint: provider.token_endpoint.clone(),
            revocation_endpoint: provider.revocation_endpoint.clone(),
            resource: self.discovered.resource.clone(),
            scopes: self.scopes.clone(),
            grant: self.grant,
            client,
        }
    }

    pub(super) async fn store(&self, config: TokenConfig, tokens: Tokens) -> Result<(), Fault> {
        self.login_file.lock().await?.write(&StoredLogin {
            version: VERSION,
            server: server_key(&self.login_file.server),
            config,
            tokens,
        })
    }
}

fn read_unless_damaged(login_file: &LoginFile) -> Result<Option<StoredLogin>, Fault> {
    match login_file.read() {
        Err(fault) if fault.cause == Cause::Auth => Ok(None),
        other => other,
    }
}

/// A new login keeps the scopes of the last, or two tools would take turns locking each other out.
fn wanted_scopes(
    options: &LoginOptions,
    found: &Discovered,
    earlier: Option<&TokenConfig>,
) -> Vec<String> {
    let mut scopes = earlier
        .map(|config| config.scopes.clone())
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

fn given_identity(options: &LoginOptions, found: &Discovered) -> Option<ClientIdentity> {
    let takes_urls = found.provider.client_id_metadata_document_supported;
    let by_url = options.client_metadata_url.as_ref().filter(|_| takes_urls);
    let auth = match (&options.private_key, &options.client_secret) {
        (Some(file), _) => ClientAuth::PrivateKey {
            file: file.clone(),
            id: options.key_id.clone(),
        },
        (None, Some(secret)) => registration::secret_auth(&found.provider, secret.clone()),
        (None, None) => ClientAuth::None,
    };
    Some(ClientIdentity {
        id: options.client_id.as_ref().or(by_url)?.clone(),
        auth,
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
        write!(formatter, "Login({})", self.login_file.server)
    }
}
