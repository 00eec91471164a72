//! Getting a client id from the authorization server (RFC 7591).

use serde::Deserialize;
use serde_json::{Value, json};
use stepgraph_engine::Fault;

use super::discovery::{ProviderMetadata, is_listed};
use super::stored_login::{ClientAuth, ClientIdentity};
use super::{auth_fault, fetch, lenient};
use crate::http::{Address, Client, Request};

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

#[derive(Default, Deserialize)]
struct Registered {
    #[serde(deserialize_with = "lenient::text")]
    client_id: Option<String>,
    #[serde(default, deserialize_with = "lenient::text")]
    client_secret: Option<String>,
    #[serde(default, deserialize_with = "lenient::text")]
    token_endpoint_auth_method: Option<String>,
}

pub(super) async fn register(
    client: &Client,
    provider: &ProviderMetadata,
    redirect_uri: &str,
    scopes: &[String],
) -> Result<ClientIdentity, Fault> {
    let failure = |reason: &str| {
        auth_fault(format!(
            "{} {reason}; register an app there and pass its id with --client-id and the port of \
             its redirect with --port. If the server takes an API key, put that in its headers",
            provider.issuer
        ))
    };
    let Some(endpoint) = &provider.registration_endpoint else {
        return Err(failure("does not register clients by itself"));
    };
    let wanted = ["none", BASIC, POST]
        .into_iter()
        .find(|method| supports_auth_method(provider, method));
    let wanted = wanted.unwrap_or("none");
    let mut grants = vec!["authorization_code"];
    let offered = provider.grant_types_supported.as_ref();
    if offered.is_none() || is_listed(offered, "refresh_token") {
        grants.push("refresh_token");
    }
    let metadata = json!({
        "client_name": "stepgraph",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": grants,
        "response_types": ["code"],
        "token_endpoint_auth_method": wanted,
    });
    let (status, body) = post_metadata(client, endpoint, metadata, scopes).await?;
    let registered: Registered = lenient::parse(&body).unwrap_or_default();
    let (200..300, Some(id)) = (status, registered.client_id) else {
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let detail = body["error_description"]
            .as_str()
            .or(body["error"].as_str());
        let detail = detail
            .map(|detail| format!(": {detail:.300}"))
            .unwrap_or_default();
        return Err(failure(&format!(
            "did not register a client (HTTP {status}{detail})"
        )));
    };
    let method = registered.token_endpoint_auth_method.as_deref();
    let auth = match (registered.client_secret, method) {
        (None, _) | (_, Some("none")) => ClientAuth::None,
        (Some(secret), Some(BASIC)) => ClientAuth::SecretBasic(secret),
        (Some(secret), Some(POST)) => ClientAuth::SecretPost(secret),
        (Some(_), _) if supports_auth_method(provider, "none") => ClientAuth::None,
        (Some(secret), _) => secret_auth(provider, secret),
    };
    Ok(ClientIdentity {
        id,
        auth,
        registered: true,
    })
}

/// Some providers grant only the scopes that a client registered. Others let no client name any.
async fn post_metadata(
    client: &Client,
    endpoint: &str,
    metadata: Value,
    scopes: &[String],
) -> Result<(u16, Vec<u8>), Fault> {
    let endpoint = Address::parse(endpoint)?;
    let post = |metadata: Value| {
        let request = Request::post(&endpoint, metadata.to_string().into_bytes());
        fetch::post(client, request.header("content-type", "application/json"))
    };
    if !scopes.is_empty() {
        let mut with_scopes = metadata.clone();
        with_scopes["scope"] = scopes.join(" ").into();
        let (status, body) = post(with_scopes).await?;
        if !matches!(status, 400 | 403 | 422) {
            return Ok((status, body));
        }
    }
    post(metadata).await
}

/// Basic is what every provider must take, unless it says otherwise.
pub(super) fn secret_auth(provider: &ProviderMetadata, secret: String) -> ClientAuth {
    if supports_auth_method(provider, POST) && !supports_auth_method(provider, BASIC) {
        ClientAuth::SecretPost(secret)
    } else {
        ClientAuth::SecretBasic(secret)
    }
}

fn supports_auth_method(provider: &ProviderMetadata, method: &str) -> bool {
    is_listed(
        provider.token_endpoint_auth_methods_supported.as_ref(),
        method,
    )
}
