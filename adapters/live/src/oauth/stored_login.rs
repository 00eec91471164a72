//! A login as it is stored. Nothing here is `Debug`, since it is full of secrets.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredLogin {
    pub(super) version: u32,
    /// The only server that gets the access token.
    pub(super) server: String,
    #[serde(rename = "terms")]
    pub(super) config: TokenConfig,
    pub(super) tokens: Tokens,
}

/// Everything needed to get a new token without repeating discovery.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TokenConfig {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) revocation_endpoint: Option<String>,
    /// The server's name for itself (RFC 8707).
    pub(super) resource: String,
    pub(super) scopes: Vec<String>,
    pub(super) grant: Grant,
    pub(super) client: ClientIdentity,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Grant {
    /// A person agreed in a browser. `port` is the redirect's, if the user fixed it.
    AuthorizationCode {
        port: Option<u16>,
    },
    ClientCredentials,
}

/// The OAuth client's id and credentials.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClientIdentity {
    pub(super) id: String,
    #[serde(rename = "proof")]
    pub(super) auth: ClientAuth,
    /// The id came from dynamic registration, not from the user.
    pub(super) registered: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ClientAuth {
    None,
    SecretBasic(String),
    SecretPost(String),
    PrivateKey { file: PathBuf, id: Option<String> },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tokens {
    pub(super) access: String,
    pub(super) refresh: Option<String>,
    /// In seconds since 1970, a little before the access token expires.
    pub(super) renew_at: Option<u64>,
}

impl Tokens {
    /// A minute early, but no sooner than half-way, or a short-lived token would never be used.
    pub(super) fn renewal_time(lifetime: Duration) -> u64 {
        let lifetime = lifetime.as_secs();
        unix_time().saturating_add(lifetime - (lifetime / 2).min(60))
    }

    pub(super) fn need_renewal(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= unix_time())
    }
}

pub(super) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
