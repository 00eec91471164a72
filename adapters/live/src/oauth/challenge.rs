//! What a server says when it wants a token (RFC 6750 and RFC 9728).

use http_auth::ChallengeParser;

use crate::http::Response;

/// The `Bearer` challenge of a `WWW-Authenticate` header.
#[derive(Default)]
pub(super) struct Challenge {
    pub(super) resource_metadata: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(super) lacks_scope: bool,
    pub(super) description: Option<String>,
}

impl Challenge {
    pub(super) fn of(response: &Response) -> Option<Self> {
        let bearer = response
            .headers("www-authenticate")
            .flat_map(|header| ChallengeParser::new(header).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name: &str| {
            let mut parameters = bearer.params.iter();
            let (_, value) = parameters.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let scope = parameter("scope").unwrap_or_default();
        Some(Self {
            resource_metadata: parameter("resource_metadata"),
            scopes: scope.split_whitespace().map(str::to_owned).collect(),
            lacks_scope: parameter("error").as_deref() == Some("insufficient_scope"),
            description: parameter("error_description"),
        })
    }
}
