//! Clients that the user registered, with and without a person behind them.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::{Value, json};

use super::provider::{CLIENT_SECRET, OAuthServer};
use super::{call, done, log_in, login_files};
use crate::rig::{Exited, Sandbox};

pub(super) fn log_in_as_client(
    sandbox: &Sandbox,
    server: &OAuthServer,
    secret: &str,
    more: &[&str],
) -> Exited {
    let args = [
        "login",
        &server.mcp.url,
        "--client-credentials",
        "--client-id",
        "ci",
    ];
    let mut command = sandbox.command(args.iter().chain(more));
    Exited::of(command.env("STEPGRAPH_CLIENT_SECRET", secret))
}

#[test]
fn a_secret_logs_in_and_renews_without_a_browser() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    log_in_as_client(&sandbox, &server, &format!("{CLIENT_SECRET}\n"), &[]).exits(0);
    server.state().access = None;
    call(&sandbox, &server).exits(0);
    assert_eq!(server.grants(), ["client_credentials"; 2]);
}

#[test]
fn a_wrong_or_missing_secret_stores_nothing() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    log_in_as_client(&sandbox, &server, "wrong", &[])
        .exits(4)
        .says("invalid_grant");
    log_in_as_client(&sandbox, &server, "", &[])
        .exits(4)
        .says("STEPGRAPH_CLIENT_SECRET");
    assert!(login_files(&sandbox).is_empty());
}

#[test]
fn a_key_signs_an_assertion_for_the_provider() {
    let kinds: [(_, _, &dyn VerificationAlgorithm); 3] = [
        (
            "ES256",
            &rcgen::PKCS_ECDSA_P256_SHA256,
            &signature::ECDSA_P256_SHA256_FIXED,
        ),
        (
            "ES384",
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &signature::ECDSA_P384_SHA384_FIXED,
        ),
        ("EdDSA", &rcgen::PKCS_ED25519, &signature::ED25519),
    ];
    for (name, kind, verification) in kinds {
        let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
        let key = rcgen::KeyPair::generate_for(kind).unwrap();
        sandbox.write("key.pem", key.serialize_pem());
        log_in_as_client(
            &sandbox,
            &server,
            "",
            &["--private-key", "key.pem", "--key-id", "k1"],
        )
        .exits(0);

        let jwt = server.state().token_requests[0].form["client_assertion"].clone();
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let (message, signed) = jwt.rsplit_once('.').unwrap();
        let public = UnparsedPublicKey::new(verification, key.public_key_raw());
        public.verify(message.as_bytes(), &decode(signed)).unwrap();
        let parse = |part| serde_json::from_slice::<Value>(&decode(part)).unwrap();
        let (header, claims) = message.split_once('.').unwrap();
        assert_eq!(
            parse(header),
            json!({"alg": name, "typ": "JWT", "kid": "k1"})
        );
        assert_eq!(
            parse(claims)["aud"],
            server.provider.url.replace("/mcp", "")
        );
    }
}

#[test]
fn a_file_that_is_no_key_is_named() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    let key = ["--private-key", "key.pem"];
    log_in_as_client(&sandbox, &server, "", &key)
        .exits(2)
        .says("key.pem");
    sandbox.write("key.pem", "hello");
    log_in_as_client(&sandbox, &server, "", &key)
        .exits(4)
        .says("openssl pkcs8");
}

#[test]
fn a_given_client_is_remembered_for_the_next_login() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    log_in(&sandbox, &[&server.mcp.url, "--client-id", "mine"]).exits(0);
    log_in(&sandbox, &[&server.mcp.url]).exits(0);
    assert_eq!(server.state().authorization["client_id"], "mine");
}

#[test]
fn a_metadata_url_is_the_id_only_where_it_is_supported() {
    let document = "https://app.test/client.json";
    for (supported, id) in [(true, document), (false, "registered")] {
        let server = OAuthServer::start(done);
        let field = ("client_id_metadata_document_supported", json!(supported));
        server.state().metadata.push(field);
        log_in(
            &Sandbox::new(),
            &[&server.mcp.url, "--client-metadata-url", document],
        )
        .exits(0);
        assert_eq!(server.state().authorization["client_id"], id);
    }
}

#[test]
fn a_configuration_names_the_client_and_its_scopes() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    let oauth = json!({"clientId": "ci", "clientSecret": CLIENT_SECRET, "scope": "write"});
    let config = json!({"mcpServers": {"s": {"url": server.mcp.url, "oauth": oauth}}});
    sandbox.write("c.json", config.to_string());
    log_in(&sandbox, &["s", "--mcp-config", "c.json"]).exits(0);
    assert_eq!(server.state().authorization["client_id"], "ci");
    assert_eq!(server.state().authorization["scope"], "write");
    call(&sandbox, &server).exits(0);
}
