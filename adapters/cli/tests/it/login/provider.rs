//! An MCP server behind OAuth, and a strict authorization server on another port.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::rig::{Answer, HttpServer, ReceivedRequest};

pub(super) const CLIENT_SECRET: &str = "the-client-secret";

#[derive(Default)]
pub(super) struct State {
    /// The one access token that is good, as a new one voids the last.
    pub(super) access: Option<String>,
    /// Good only once.
    pub(super) refresh: Option<String>,
    pub(super) issued: usize,
    pub(super) expires_in: Option<u64>,
    /// The scope that tool calls need.
    pub(super) needed_scope: Option<&'static str>,
    /// How many token requests are still to be answered with 503.
    pub(super) outages: usize,
    /// Fields that replace those of the metadata, or of the redirect.
    pub(super) metadata: Vec<(&'static str, Value)>,
    pub(super) redirect: Vec<(&'static str, &'static str)>,
    pub(super) resource: Option<&'static str>,
    /// The last authorization request.
    pub(super) authorization: BTreeMap<String, String>,
    pub(super) token_requests: Vec<ReceivedRequest>,
    pub(super) registrations: Vec<Value>,
    /// Fields that replace those of a token response.
    pub(super) token_fields: Vec<(&'static str, Value)>,
    /// A field that makes a registration or a token request invalid.
    pub(super) forbidden_field: Option<&'static str>,
    /// Stands around the URL in the server's challenge. By default, a double quote.
    pub(super) quote: Option<&'static str>,
}

pub(super) struct OAuthServer {
    pub(super) mcp: HttpServer,
    pub(super) provider: HttpServer,
    state: Arc<Mutex<State>>,
}

impl OAuthServer {
    /// `script` answers the calls and GETs that pass the token check.
    pub(super) fn start(
        script: impl Fn(&ReceivedRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::with_token_hook(Arc::default(), |_| {}, script)
    }

    /// `before_token` may hold up the token endpoint.
    pub(super) fn with_token_hook(
        state: Arc<Mutex<State>>,
        before_token: impl Fn(&ReceivedRequest) + Send + Sync + 'static,
        script: impl Fn(&ReceivedRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::clone(&state);
        let provider = HttpServer::start(move |request| {
            if request.path == "/token" {
                before_token(request);
            }
            shared.lock().unwrap().answer_as_provider(request)
        });
        let (shared, issuer) = (Arc::clone(&state), provider.url.replace("/mcp", ""));
        let gate =
            move |request: &ReceivedRequest| shared.lock().unwrap().check_token(request, &issuer);
        let mcp = HttpServer::gated(gate, json!([]), script);
        Self {
            mcp,
            provider,
            state,
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The `grant_type` of each token request so far.
    pub(super) fn grants(&self) -> Vec<String> {
        let grant = |request: &ReceivedRequest| request.form["grant_type"].clone();
        self.state().token_requests.iter().map(grant).collect()
    }
}

fn reply(status: u16, body: &Value) -> Answer {
    Answer::http(
        status,
        &["Content-Type: application/json"],
        &body.to_string(),
    )
}

impl State {
    fn check_token(&self, request: &ReceivedRequest, issuer: &str) -> Option<Answer> {
        let challenge = |status, rest: &str| {
            let (metadata, quote) = (request.link("/about"), self.quote.unwrap_or("\""));
            let header = format!(
                r#"WWW-Authenticate: Basic realm="a, b", Bearer resource_metadata={quote}{metadata}{quote}{rest}"#
            );
            Some(Answer::http(status, &[&header], ""))
        };
        if request.path == "/about" {
            let resource = self.resource.map_or(request.link("/mcp"), str::to_owned);
            let about = json!({
                "resource": resource, "authorization_servers": [issuer], "scopes_supported": ["read"],
            });
            return Some(reply(200, &about));
        }
        if !request.path.starts_with("/mcp") {
            return None;
        }
        let token = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        if token.is_none() || token != self.access.as_deref() {
            return challenge(401, "");
        }
        let is_call = request.body["method"] == "tools/call";
        let needed = self.needed_scope.filter(|_| is_call)?;
        if self.authorization["scope"]
            .split(' ')
            .any(|scope| scope == needed)
        {
            return None;
        }
        challenge(
            403,
            &format!(r#", error="insufficient_scope", scope="{needed}""#),
        )
    }

    fn answer_as_provider(&mut self, request: &ReceivedRequest) -> Answer {
        let has_field = |name| request.form.contains_key(name) || !request.body[name].is_null();
        if request.name == "POST" && self.forbidden_field.is_some_and(has_field) {
            return reply(400, &json!({"error": "invalid_request"}));
        }
        match request.path.split('?').next().unwrap() {
            "/.well-known/oauth-authorization-server" => {
                let mut metadata = json!({
                    "issuer": request.link(""),
                    "authorization_endpoint": request.link("/authorize"),
                    "token_endpoint": request.link("/token"),
                    "registration_endpoint": request.link("/register"),
                    "revocation_endpoint": request.link("/revoke"),
                    "code_challenge_methods_supported": ["S256"],
                });
                for (name, value) in &self.metadata {
                    metadata[name] = value.clone();
                }
                reply(200, &metadata)
            }
            "/register" => {
                self.registrations.push(request.body.clone());
                reply(201, &json!({"client_id": "registered"}))
            }
            "/authorize" => self.authorize(request),
            "/token" => self.token(request),
            "/revoke" => {
                self.refresh
                    .take_if(|token| *token == request.form["token"]);
                Answer::http(200, &[], "")
            }
            _ => Answer::http(404, &[], ""),
        }
    }

    fn authorize(&mut self, request: &ReceivedRequest) -> Answer {
        self.authorization = request.form.clone();
        let mut next = url::Url::parse(&self.authorization["redirect_uri"]).unwrap();
        let usual = [
            ("code", "the-code"),
            ("state", &self.authorization["state"]),
        ];
        next.query_pairs_mut()
            .extend_pairs(usual)
            .extend_pairs(&self.redirect);
        Answer::http(302, &[&format!("Location: {next}")], "")
    }

    fn token(&mut self, request: &ReceivedRequest) -> Answer {
        self.token_requests.push(request.clone());
        if self.outages > 0 {
            self.outages -= 1;
            return Answer::http(503, &[], "");
        }
        let form = &request.form;
        let is_granted = match form["grant_type"].as_str() {
            "authorization_code" => {
                let proof = digest(&SHA256, form["code_verifier"].as_bytes());
                BASE64_URL_SAFE_NO_PAD.encode(proof) == self.authorization["code_challenge"]
                    && ["redirect_uri", "resource"]
                        .iter()
                        .all(|key| form[*key] == self.authorization[*key])
            }
            "refresh_token" => self.refresh.as_ref() == form.get("refresh_token"),
            _ => {
                let basic = BASE64_STANDARD.encode(format!("ci:{CLIENT_SECRET}"));
                request.header("authorization") == Some(&format!("Basic {basic}"))
                    || form.contains_key("client_assertion")
            }
        };
        if !is_granted {
            return reply(400, &json!({"error": "invalid_grant"}));
        }
        self.issued += 1;
        self.access = Some(format!("access-token-{}", self.issued));
        self.refresh = Some(format!("refresh-token-{}", self.issued));
        let mut tokens = json!({
            "access_token": self.access, "refresh_token": self.refresh,
            "token_type": "Bearer", "expires_in": self.expires_in,
        });
        for (name, value) in &self.token_fields {
            tokens[name] = value.clone();
        }
        reply(200, &tokens)
    }
}
