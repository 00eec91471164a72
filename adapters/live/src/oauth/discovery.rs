//! From an MCP server's URL to its authorization server (RFC 9728 and RFC 8414).

use serde::Deserialize;
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::HttpEndpoint;

use super::challenge::Challenge;
use super::{auth_fault, fetch, lenient, server_key};
use crate::http::{Address, Client, Request};

/// Harmless, and unlike `initialize` not commonly let through without a token.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;

pub(super) struct Discovered {
    /// Exactly as the server publishes it.
    pub(super) resource: String,
    /// What the server wants asked for.
    pub(super) scopes: Vec<String>,
    pub(super) provider: ProviderMetadata,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    /// Should be one URL, but some servers list all of theirs.
    #[serde(deserialize_with = "lenient::list")]
    resource: Option<Vec<String>>,
    #[serde(deserialize_with = "lenient::list")]
    authorization_servers: Option<Vec<String>>,
    #[serde(default, deserialize_with = "lenient::list")]
    scopes_supported: Option<Vec<String>>,
}

/// An authorization server's metadata.
#[derive(Default, Deserialize)]
pub(super) struct ProviderMetadata {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(super) authorization_endpoint: Option<String>,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(super) registration_endpoint: Option<String>,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(super) revocation_endpoint: Option<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(super) scopes_supported: Option<Vec<String>>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(super) grant_types_supported: Option<Vec<String>>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(super) code_challenge_methods_supported: Option<Vec<String>>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default, deserialize_with = "lenient::flag")]
    pub(super) client_id_metadata_document_supported: bool,
    #[serde(default, deserialize_with = "lenient::flag")]
    pub(super) authorization_response_iss_parameter_supported: bool,
}

/// Whether a list in the metadata is there and has `item`.
pub(super) fn is_listed(list: Option<&Vec<String>>, item: &str) -> bool {
    list.is_some_and(|list| list.iter().any(|listed| listed == item))
}

pub(super) struct Discovery<'a> {
    pub(super) client: &'a Client,
    pub(super) server: &'a Address,
}

impl Discovery<'_> {
    pub(super) async fn run(&self, endpoint: &HttpEndpoint) -> Result<Discovered, Fault> {
        self.check_endpoint(self.server.url().as_str())?;
        let challenge = self.probe(endpoint).await?;
        let is_demanded = challenge.is_some();
        let challenge = challenge.unwrap_or_default();
        let (resource, offered, provider) = match self.resource(&challenge).await? {
            Some(found) => {
                let resource = self.matching_resource(found.resource.unwrap_or_default())?;
                let issuer = found.authorization_servers.iter().flatten().next();
                let issuer = issuer.ok_or_else(|| self.no_oauth_fault())?;
                (
                    resource,
                    found.scopes_supported,
                    self.provider(issuer).await?,
                )
            }
            None => {
                let provider = self.legacy_provider(is_demanded).await?;
                (server_key(self.server), None, provider)
            }
        };
        let optional = [
            &provider.authorization_endpoint,
            &provider.registration_endpoint,
            &provider.revocation_endpoint,
        ];
        for url in optional
            .into_iter()
            .flatten()
            .chain([&provider.token_endpoint])
        {
            self.check_endpoint(url)?;
        }
        let demanded = Some(challenge.scopes).filter(|scopes| !scopes.is_empty());
        Ok(Discovered {
            resource,
            scopes: demanded.or(offered).unwrap_or_default(),
            provider,
        })
    }

    /// `None` if the server does not reject a request without a token.
    async fn probe(&self, endpoint: &HttpEndpoint) -> Result<Option<Challenge>, Fault> {
        let mut request = if endpoint.sse {
            Request::get(self.server)
        } else {
            Request::post(self.server, PROBE.into()).header("content-type", "application/json")
        };
        request = request.header("accept", "application/json, text/event-stream");
        for (name, value) in &endpoint.headers {
            if !name.eq_ignore_ascii_case("authorization") {
                request = request.credential(name, value);
            }
        }
        let response =
            fetch::with_timeout(self.server, self.client.send(request.repeatable(true))).await?;
        let bare = (response.status() == 401).then(Challenge::default);
        Ok(Challenge::of(&response).or(bare))
    }

    async fn resource(&self, challenge: &Challenge) -> Result<Option<ResourceMetadata>, Fault> {
        let root = format!(
            "{}/.well-known/oauth-protected-resource",
            self.server.origin()
        );
        let named = challenge
            .resource_metadata
            .as_deref()
            .map(|url| match url.starts_with('/') {
                true => self.server.origin() + url,
                false => url.to_owned(),
            });
        let mut urls = Vec::from_iter(named);
        urls.extend([format!("{root}{}", path(self.server)), root]);
        self.first_document(urls).await
    }

    /// Without this check a server could have us fetch, and hand it, a token meant for another.
    fn matching_resource(&self, names: Vec<String>) -> Result<String, Fault> {
        let covers_server = |resource: Address| {
            let rest = path(self.server).strip_prefix(path(&resource));
            resource.same_origin(self.server)
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let matching = (names.iter()).filter(|name| Address::parse(name).is_ok_and(covers_server));
        matching
            .max_by_key(|name| name.len())
            .cloned()
            .ok_or_else(|| {
                auth_fault(format!(
                    "{} says that it is {:?}; if that is right, use that URL for the server",
                    self.server,
                    names.join(" ")
                ))
            })
    }

    async fn provider(&self, issuer: &str) -> Result<ProviderMetadata, Fault> {
        let message = match self.metadata(issuer).await? {
            Some(provider) if is_same_issuer(&provider.issuer, issuer) => return Ok(provider),
            Some(other) => format!("calls itself {:?}, so it is not trusted", other.issuer),
            None => "publishes no OAuth metadata".to_owned(),
        };
        let message = format!("the authorization server {issuer:?} {message}; tell its operator");
        Err(auth_fault(message))
    }

    /// Before the revision of 2025-06-18, the MCP server's origin stood for the provider.
    async fn legacy_provider(&self, is_demanded: bool) -> Result<ProviderMetadata, Fault> {
        let origin = self.server.origin();
        match self.metadata(&origin).await? {
            Some(provider) if is_same_issuer(&provider.issuer, &origin) => Ok(provider),
            // A copy of another provider's metadata, which only that provider can vouch for.
            Some(copy) => self.provider(&copy.issuer).await,
            None if is_demanded => Ok(ProviderMetadata {
                token_endpoint: format!("{origin}/token"),
                authorization_endpoint: Some(format!("{origin}/authorize")),
                registration_endpoint: Some(format!("{origin}/register")),
                code_challenge_methods_supported: Some(vec!["S256".to_owned()]),
                issuer: origin,
                ..ProviderMetadata::default()
            }),
            None => Err(self.no_oauth_fault()),
        }
    }

    async fn metadata(&self, issuer: &str) -> Result<Option<ProviderMetadata>, Fault> {
        let issuer = self.check_endpoint(issuer)?;
        let (origin, path) = (issuer.origin(), path(&issuer));
        let urls = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        self.first_document(urls).await
    }

    async fn first_document<T>(&self, mut urls: Vec<String>) -> Result<Option<T>, Fault>
    where
        T: for<'de> Deserialize<'de>,
    {
        urls.dedup();
        for url in urls {
            if let Some(found) = fetch::document(self.client, &self.check_endpoint(&url)?).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Secrets travel only over TLS or within this machine, and no remote server may direct us
    /// at this machine.
    fn check_endpoint(&self, url: &str) -> Result<Address, Fault> {
        let message = match Address::parse(url) {
            Err(fault) => format!("{} names a bad OAuth endpoint: {fault}", self.server),
            Ok(address) if address.is_loopback() && !self.server.is_loopback() => {
                format!("{} points to {address} on this machine", self.server)
            }
            Ok(address) if address.is_loopback() || address.is_https() => return Ok(address),
            Ok(address) => format!("{address} is not encrypted, and a login needs https"),
        };
        Err(Fault::new(Cause::Unusable, message))
    }

    fn no_oauth_fault(&self) -> Fault {
        auth_fault(format!(
            "{} offers no OAuth login; check the URL, and if the server takes an API key, put \
             that in its headers",
            self.server
        ))
    }
}

fn path(address: &Address) -> &str {
    address.url().path().trim_end_matches('/')
}

/// URL libraries add a slash to a bare origin, and both forms have the same metadata URL.
fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}
