//! What a server says when it wants a token (RFC 6750 and RFC 9728).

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
        response.headers("www-authenticate").find_map(Self::parse)
    }

    /// Unlike a strict parser, this takes values without quotes and parameters without commas,
    /// as the official SDKs do.
    fn parse(mut header: &str) -> Option<Self> {
        let mut bearer = None::<Self>;
        let mut may_be_scheme = true;
        while !header.is_empty() {
            let end = header.find([' ', '\t', ',', '=']).unwrap_or(header.len());
            let (name, rest) = header.split_at(end);
            header = rest.trim_start();
            if let Some(rest) = header.strip_prefix('=') {
                let (value, rest) = split_value(rest.trim_start());
                header = rest.trim_start();
                bearer
                    .iter_mut()
                    .for_each(|bearer| bearer.set(name, &value));
            } else if may_be_scheme && !name.is_empty() {
                if bearer.is_some() {
                    break;
                }
                bearer = name.eq_ignore_ascii_case("bearer").then(Self::default);
            }
            may_be_scheme = header.starts_with(',');
            header = header.trim_start_matches([' ', '\t', ',']);
        }
        bearer
    }

    fn set(&mut self, name: &str, value: &str) {
        let text = Some(value.to_owned()).filter(|text| !text.is_empty());
        match name.to_ascii_lowercase().as_str() {
            "resource_metadata" => self.resource_metadata = text,
            "scope" => self.scopes = value.split_whitespace().map(str::to_owned).collect(),
            "error" => self.lacks_scope = value == "insufficient_scope",
            "error_description" => self.description = text,
            _ => {}
        }
    }
}

/// The value at the start of `text`, unquoted, and what follows it.
fn split_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', '\t', ',']).unwrap_or(text.len()));
        return (value.trim_matches('\'').to_owned(), rest);
    };
    let (mut value, mut letters) = (String::new(), quoted.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '"' => break,
            '\\' => value.extend(letters.next()),
            _ => value.push(letter),
        }
    }
    (value, letters.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn loose_spellings_are_read() {
        for header in [
            r#"Bearer resource_metadata="https://h/m?a=b", scope="read""#,
            "bearer resource_metadata=https://h/m?a=b,scope=read",
            r#"Bearer scope = "read" Resource_Metadata='https://h/m?a=b'"#,
            r#"Bearer, realm=My Server, scope=read, resource_metadata="https://h/m?a=b"#,
            r#"Negotiate YQ==, Basic realm="x\", Bearer", Bearer scope=read,
               resource_metadata="https://h/m?a=b", DPoP scope="other""#,
        ] {
            let challenge = Challenge::parse(&header.replace('\n', "")).unwrap();
            assert_eq!(challenge.resource_metadata.unwrap(), "https://h/m?a=b");
            assert_eq!(challenge.scopes, ["read"], "{header}");
        }
        assert!(Challenge::parse(r#"Basic realm="Bearer""#).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn nothing_after_the_scheme_hides_the_challenge(rest in "[ a=,\"\\\\é\\t]{0,20}") {
            let challenge = Challenge::parse(&["Bearer a=b ", &rest].concat());
            prop_assert!(challenge.is_some());
        }
    }
}
