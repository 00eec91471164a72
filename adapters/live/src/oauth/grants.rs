//! The requests that get and revoke tokens.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use oauth2::basic::{BasicClient, BasicTokenResponse};
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret,
    EndpointNotSet, EndpointSet, ErrorResponse, HttpRequest, HttpResponse, PkceCodeVerifier,
    RefreshToken, RequestTokenError, RevocationUrl, Scope, StandardRevocableToken, TokenResponse,
    TokenUrl,
};
use stepgraph_engine::{Cause, Fault};
use url::form_urlencoded;

use super::record::{Grant, Proof, Terms, Tokens};
use super::{assertion, refused, web};
use crate::http::{Address, Client, Request};

type TokenClient =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

impl Terms {
    /// Trades the code from a browser's redirect.
    pub(super) async fn redeem(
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

    /// Gets tokens with nobody at hand: as the client itself, or with the refresh token.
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
                return Err(refused("its token is spent, and there is no refresh token"));
            }
        };
        endpoint.tokens(response, refresh)
    }

    /// Tells the provider that the tokens are done with, if it wants to know (RFC 7009).
    pub(super) async fn revoke(&self, client: &Client, tokens: Tokens) -> Result<(), Fault> {
        let Some(url) = &self.revocation_endpoint else {
            return Ok(());
        };
        let endpoint = self.endpoint(client, url)?;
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
        let request = request.map_err(|error| refused(error.to_string()))?;
        let response = request.request_async(&endpoint).await;
        response.map_err(|error| endpoint.explain(error))
    }

    fn oauth(&self, endpoint: &Endpoint) -> TokenClient {
        let oauth = BasicClient::new(ClientId::new(self.client.id.clone()))
            .set_token_uri(TokenUrl::from_url(endpoint.address.url().clone()));
        let (secret, place) = match &self.client.proof {
            Proof::SecretBasic(secret) => (secret, AuthType::BasicAuth),
            Proof::SecretPost(secret) => (secret, AuthType::RequestBody),
            Proof::None | Proof::PrivateKey { .. } => return oauth,
        };
        let secret = ClientSecret::new(secret.clone());
        oauth.set_client_secret(secret).set_auth_type(place)
    }

    fn endpoint(&self, client: &Client, url: &str) -> Result<Endpoint, Fault> {
        let assertion = match &self.client.proof {
            Proof::PrivateKey { file, id } => Some(assertion::sign(self, file, id.as_deref())?),
            _ => None,
        };
        Ok(Endpoint {
            client: client.clone(),
            address: Address::parse(url)?,
            assertion,
        })
    }
}

/// Carries one request of the oauth2 crate.
struct Endpoint {
    client: Client,
    address: Address,
    assertion: Option<String>,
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
        let mut request = Request::post(&self.address, form.into_bytes());
        for (name, value) in &head.headers {
            request = request.header(name, value.to_str().unwrap_or_default());
        }
        async {
            let (status, body) = web::post(&self.client, request).await?;
            let mut response = HttpResponse::new(body);
            *response.status_mut() = status.try_into().unwrap_or_default();
            Ok(response)
        }
        .boxed()
    }
}

impl Endpoint {
    /// A provider that does not rotate refresh tokens sends none, and the old one stays good.
    fn tokens(
        &self,
        response: Result<BasicTokenResponse, RequestTokenError<Fault, impl ErrorResponse>>,
        old_refresh: Option<&str>,
    ) -> Result<Tokens, Fault> {
        let response = response.map_err(|error| self.explain(error))?;
        let refresh = response
            .refresh_token()
            .map(|token| token.secret().as_str());
        Ok(Tokens {
            access: response.access_token().secret().clone(),
            refresh: refresh.or(old_refresh).map(str::to_owned),
            renew_at: response.expires_in().map(Tokens::renewal_time),
        })
    }

    fn explain(&self, error: RequestTokenError<Fault, impl ErrorResponse>) -> Fault {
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
        refused(format!("{} {problem}", self.address))
    }
}
