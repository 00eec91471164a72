//! A signed JWT with which a client proves who it is (RFC 7523).

use std::fmt::Display;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_rustls::pki_types::PrivateKeyDer;
use futures_rustls::pki_types::pem::PemObject;
use oauth2::CsrfToken;
use ring::error::Unspecified;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};
use serde_json::json;
use stepgraph_engine::Fault;

use super::auth_fault;
use super::stored_login::{TokenConfig, unix_time};

pub(super) const TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const LIFETIME_SECONDS: u64 = 300;

pub(super) fn sign(
    config: &TokenConfig,
    key_file: &Path,
    key_id: Option<&str>,
) -> Result<String, Fault> {
    let bad_key = |reason: &dyn Display| {
        auth_fault(format!(
            "cannot sign with the key in {}: {reason}; it must be an unencrypted RSA, P-256, \
             P-384 or Ed25519 key as `openssl pkcs8 -topk8 -nocrypt` writes it",
            key_file.display()
        ))
    };
    let der = PrivateKeyDer::from_pem_file(key_file).map_err(|error| bad_key(&error))?;
    let key = Key::parse(der.secret_der()).ok_or_else(|| bad_key(&"it is of another kind"))?;
    let mut header = json!({"alg": key.algorithm(), "typ": "JWT"});
    if let Some(id) = key_id {
        header["kid"] = id.into();
    }
    let now = unix_time();
    let claims = json!({
        "iss": config.client.id,
        "sub": config.client.id,
        "aud": config.issuer,
        "iat": now,
        "exp": now + LIFETIME_SECONDS,
        "jti": CsrfToken::new_random().secret(),
    });
    let parts = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let message = parts.join(".");
    let signature = key
        .sign(message.as_bytes())
        .map_err(|error| bad_key(&error))?;
    Ok(format!(
        "{message}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signature)
    ))
}

enum Key {
    Ecdsa(&'static str, EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl Key {
    fn parse(der: &[u8]) -> Option<Self> {
        let ecdsa = |name, curve| {
            let pair = EcdsaKeyPair::from_pkcs8(curve, der, &SystemRandom::new());
            pair.map(|pair| Self::Ecdsa(name, pair))
        };
        ecdsa("ES256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING)
            .or_else(|_| ecdsa("ES384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING))
            .or_else(|_| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).map(Self::Ed25519))
            .or_else(|_| RsaKeyPair::from_pkcs8(der).map(Self::Rsa))
            .or_else(|_| RsaKeyPair::from_der(der).map(Self::Rsa))
            .ok()
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::Ecdsa(name, _) => name,
            Self::Ed25519(_) => "EdDSA",
            Self::Rsa(_) => "RS256",
        }
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let random = SystemRandom::new();
        match self {
            Self::Ecdsa(_, pair) => Ok(pair.sign(&random, message)?.as_ref().to_vec()),
            Self::Ed25519(pair) => Ok(pair.sign(message).as_ref().to_vec()),
            Self::Rsa(pair) => {
                let mut signed = vec![0; pair.public().modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut signed)?;
                Ok(signed)
            }
        }
    }
}
