//! The requests that get and revoke tokens.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use oauth2::basic::{BasicClient, BasicTokenResponse};
use oauth2::http::StatusCode;
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret,
    EndpointNotSet, EndpointSet, ErrorResponse, HttpRequest, HttpResponse, PkceCodeVerifier,
    RefreshToken, RequestTokenError, RevocationUrl, Scope, StandardRevocableToken, TokenResponse,
    TokenUrl,
};
use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault};
use url::form_urlencoded;

use super::stored_login::{ClientAuth, Grant, TokenConfig, Tokens};
use super::{assertion, auth_fault, fetch, lenient};
use crate::http::{Address, Client, Request};

type TokenClient =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

impl TokenConfig {
    /// Trades the code from a browser's redirect.
    pub(super) async fn exchange_code(
        &self,
        client: &Client,
        code: String,
        verifier: PkceCodeVerifier,
        redirect_uri: &str,
    ) -> Result<Tokens, Fault> {
        let endpoint = self.endpoint(client, &self.token_endpoint)?;
        let oauth = self.oauth(&endpoint);
        let request = oauth
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(verifier)
            .add_extra_param("redirect_uri", redirect_uri)
            .add_extra_param("resource", &self.resource);
        endpoint.tokens(request.request_async(&endpoint).await, None)
    }

    /// Gets tokens without a user: as the client itself, or with the refresh token.
    pub(super) async fn renew(
        &self,
        client: &Client,
        refresh: Option<&str>,
    ) -> Result<Tokens, Fault> {
        let endpoint = self.endpoint(client, &self.token_endpoint)?;
        let oauth = self.oauth(&endpoint);
        let response = match (self.grant, refresh) {
            (Grant::ClientCredentials, _) => {
                let request = oauth
                    .exchange_client_credentials()
                    .add_scopes(self.scopes.iter().cloned().map(Scope::new))
                    .add_extra_param("resource", &self.resource);
                request.request_async(&endpoint).await
            }
            (Grant::AuthorizationCode { .. }, Some(refresh)) => {
                let refresh = RefreshToken::new(refresh.to_owned());
                let request = oauth
                    .exchange_refresh_token(&refresh)
                    .add_extra_param("resource", &self.resource);
                request.request_async(&endpoint).await
            }
            (Grant::AuthorizationCode { .. }, None) => {
                return Err(auth_fault(
                    "its token is spent, and there is no refresh token",
                ));
            }
        };
        endpoint.tokens(response, refresh)
    }

    /// Tells the provider that the tokens are no longer needed (RFC 7009).
    pub(super) async fn revoke(&self, client: &Client, tokens: Tokens) -> Result<(), Fault> {
        let Some(url) = &self.revocation_endpoint else {
            return Ok(());
        };
        let mut endpoint = self.endpoint(client, url)?;
        if !matches!(self.client.auth, ClientAuth::SecretPost(_)) {
            // The Python SDK demands the field. An empty one counts as absent (RFC 6749, 3.2).
            endpoint
                .optional_fields
                .push(("client_secret", String::new()));
        }
        // The library insists on https even on loopback. The request goes to `endpoint` regardless.
        let mut url = endpoint.address.url().clone();
        let _ = url.set_scheme("https");
        let oauth = self.oauth(&endpoint);
        let oauth = oauth.set_revocation_url(RevocationUrl::from_url(url));
        let token: StandardRevocableToken = match tokens.refresh {
            Some(refresh) => RefreshToken::new(refresh).into(),
            None => AccessToken::new(tokens.access).into(),
        };
        let request = oauth.revoke_token(token);
        let request = request.map_err(|error| auth_fault(error.to_string()))?;
        let response = request.request_async(&endpoint).await;
        response.map_err(|error| endpoint.to_fault(error))
    }

    fn oauth(&self, endpoint: &Endpoint) -> TokenClient {
        let oauth = BasicClient::new(ClientId::new(self.client.id.clone()))
            .set_token_uri(TokenUrl::from_url(endpoint.address.url().clone()));
        let (secret, place) = match &self.client.auth {
            ClientAuth::SecretBasic(secret) => (secret, AuthType::BasicAuth),
            ClientAuth::SecretPost(secret) => (secret, AuthType::RequestBody),
            ClientAuth::None | ClientAuth::PrivateKey { .. } => return oauth,
        };
        let secret = ClientSecret::new(secret.clone());
        oauth.set_client_secret(secret).set_auth_type(place)
    }

    fn endpoint(&self, client: &Client, url: &str) -> Result<Endpoint, Fault> {
        let assertion = match &self.client.auth {
            ClientAuth::PrivateKey { file, id } => {
                Some(assertion::sign(self, file, id.as_deref())?)
            }
            _ => None,
        };
        // The Python SDK looks for the id in the form, even if Basic has it.
        let is_basic = matches!(self.client.auth, ClientAuth::SecretBasic(_));
        let client_id = is_basic.then(|| ("client_id", self.client.id.clone()));
        Ok(Endpoint {
            client: client.clone(),
            address: Address::parse(url)?,
            assertion,
            optional_fields: Vec::from_iter(client_id),
        })
    }
}

/// Sends one request of the oauth2 crate.
struct Endpoint {
    client: Client,
    address: Address,
    assertion: Option<String>,
    /// Form fields that some providers demand and others refuse.
    optional_fields: Vec<(&'static str, String)>,
}

impl<'c> AsyncHttpClient<'c> for Endpoint {
    type Error = Fault;
    type Future = BoxFuture<'c, Result<HttpResponse, Fault>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let (head, body) = request.into_parts();
        let mut form = String::from_utf8_lossy(&body).into_owned();
        if let Some(assertion) = &self.assertion {
            form_urlencoded::Serializer::for_suffix(&mut form, 0)
                .append_pair("client_assertion_type", assertion::TYPE)
                .append_pair("client_assertion", assertion);
        }
        let post = move |form: String| {
            let mut request = Request::post(&self.address, form.into_bytes());
            for (name, value) in &head.headers {
                request = request.header(name, value.to_str().unwrap_or_default());
            }
            fetch::post(&self.client, request)
        };
        let mut full_form = form.clone();
        form_urlencoded::Serializer::for_suffix(&mut full_form, 0)
            .extend_pairs(&self.optional_fields);
        async move {
            let mut response = post(full_form).await?;
            if !self.optional_fields.is_empty() && is_client_refusal(&response) {
                let second = post(form).await?;
                if !is_client_refusal(&second) {
                    response = second;
                }
            }
            Ok(normalize(response.0, &response.1))
        }
        .boxed()
    }
}

/// Whether the client's authentication was refused, which leaves a code or refresh token unspent.
fn is_client_refusal((status, body): &(u16, Vec<u8>)) -> bool {
    let body: Value = lenient::parse(body).unwrap_or_default();
    let error = body["error"].as_str();
    *status == 401 || matches!(error, Some("invalid_request" | "invalid_client"))
}

/// Rewrites a loose response as the oauth2 crate wants it, with only the fields that we use.
fn normalize(status: u16, body: &[u8]) -> HttpResponse {
    let as_form = || form_urlencoded::parse(body).into_owned().collect();
    let fields: Value = lenient::parse(body).unwrap_or_else(as_form);
    let text = |name| lenient::text_of(&fields[name]);
    let lifetime = text("expires_in").and_then(|seconds| seconds.trim().parse().ok());
    let lifetime = lifetime.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let error = json!({"error": text("error"), "error_description": text("error_description")});
    let (status, body) = match status {
        200..300 if text("access_token").is_some() || text("error").is_none() => {
            let tokens = json!({
                "access_token": text("access_token"),
                "token_type": "bearer",
                "refresh_token": text("refresh_token"),
                "expires_in": lifetime.map(|lifetime| lifetime.as_secs()),
            });
            (StatusCode::OK, tokens)
        }
        _ => (StatusCode::BAD_REQUEST, error),
    };
    let mut response = HttpResponse::new(body.to_string().into_bytes());
    *response.status_mut() = status;
    response
}

impl Endpoint {
    /// A provider that does not rotate refresh tokens sends none, and the old one stays good.
    fn tokens(
        &self,
        response: Result<BasicTokenResponse, RequestTokenError<Fault, impl ErrorResponse>>,
        old_refresh: Option<&str>,
    ) -> Result<Tokens, Fault> {
        let response = response.map_err(|error| self.to_fault(error))?;
        let refresh = response
            .refresh_token()
            .map(|token| token.secret().as_str());
        Ok(Tokens {
            access: response.access_token().secret().clone(),
            refresh: refresh.or(old_refresh).map(str::to_owned),
            renew_at: response.expires_in().map(Tokens::renewal_time),
        })
    }

    fn to_fault(&self, error: RequestTokenError<Fault, impl ErrorResponse>) -> Fault {
        let problem = match error {
            // However this exchange broke, the MCP request behind it has not left.
            RequestTokenError::Request(fault) if fault.cause == Cause::Lost => {
                return Fault::new(Cause::NotSent, fault.message);
            }
            RequestTokenError::Request(fault) if fault.cause == Cause::NotSent => return fault,
            RequestTokenError::Request(fault) => return Fault::new(Cause::Unusable, fault.message),
            RequestTokenError::ServerResponse(error) => {
                format!("refused ({:.300})", error.to_string())
            }
            // The body and the parser's words may hold a token.
            RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
                "gave an answer that is not OAuth's".to_owned()
            }
        };
        auth_fault(format!("{} {problem}", self.address))
    }
}
