//! Getting a client id from the authorization server (RFC 7591).

use serde::Deserialize;
use serde_json::{Value, json};
use stepgraph_engine::Fault;

use super::discovery::{Provider, lists};
use super::record::{Identity, Proof};
use super::{refused, web};
use crate::http::{Address, Client, Request};

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

#[derive(Deserialize)]
struct Registered {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

pub(super) async fn register(
    client: &Client,
    provider: &Provider,
    redirect_uri: &str,
) -> Result<Identity, Fault> {
    let cannot = |reason: &str| {
        refused(format!(
            "{} {reason}; register an app there and pass its id with --client-id and the port of \
             its redirect with --port. If the server takes an API key, put that in its headers",
            provider.issuer
        ))
    };
    let Some(endpoint) = &provider.registration_endpoint else {
        return Err(cannot("does not register clients by itself"));
    };
    let wanted = ["none", BASIC, POST]
        .into_iter()
        .find(|method| takes(provider, method));
    let wanted = wanted.unwrap_or("none");
    let mut grants = vec!["authorization_code"];
    let offered = provider.grant_types_supported.as_ref();
    if offered.is_none() || lists(offered, "refresh_token") {
        grants.push("refresh_token");
    }
    let body = json!({
        "client_name": "stepgraph",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": grants,
        "response_types": ["code"],
        "token_endpoint_auth_method": wanted,
    });
    let request = Request::post(&Address::parse(endpoint)?, body.to_string().into_bytes());
    let request = request.header("content-type", "application/json");
    let (status, body) = web::post(client, request).await?;
    let (200..300, Ok(registered)) = (status, serde_json::from_slice::<Registered>(&body)) else {
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let words = body["error_description"]
            .as_str()
            .or(body["error"].as_str());
        let words = words
            .map(|words| format!(": {words:.300}"))
            .unwrap_or_default();
        return Err(cannot(&format!(
            "did not register a client (HTTP {status}{words})"
        )));
    };
    let method = registered.token_endpoint_auth_method.as_deref();
    let proof = match (registered.client_secret, method) {
        (None, _) | (_, Some("none")) => Proof::None,
        (Some(secret), Some(BASIC)) => Proof::SecretBasic(secret),
        (Some(secret), Some(POST)) => Proof::SecretPost(secret),
        (Some(_), _) if takes(provider, "none") => Proof::None,
        (Some(secret), _) => secret_proof(provider, secret),
    };
    Ok(Identity {
        id: registered.client_id,
        proof,
        registered: true,
    })
}

/// Basic is what every provider must take, unless it says otherwise.
pub(super) fn secret_proof(provider: &Provider, secret: String) -> Proof {
    if takes(provider, POST) && !takes(provider, BASIC) {
        Proof::SecretPost(secret)
    } else {
        Proof::SecretBasic(secret)
    }
}

fn takes(provider: &Provider, method: &str) -> bool {
    lists(
        provider.token_endpoint_auth_methods_supported.as_ref(),
        method,
    )
}
