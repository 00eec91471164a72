//! A URL that is sent as it was given and shown without its secrets.

use std::fmt;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::mask::Masker;
use url::{Host, Position, Url};

/// The characters that a request line cannot hold.
const TARGET_ESCAPES: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// An http or https URL.
#[derive(Clone)]
pub(crate) struct Address {
    url: Url,
    /// The path and query as written. `Url` resolves `..` and escapes `'`, which breaks signatures.
    target: String,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self, Fault> {
        let text = text.trim();
        let url =
            Url::parse(text).map_err(|error| invalid_url(format!("it is not a URL ({error})")))?;
        let after_scheme = text.get(url.scheme().len()..);
        let written = after_scheme.and_then(|rest| rest.strip_prefix("://"));
        let written = written.filter(|rest| !rest.starts_with(['/', '\\']));
        let target = written.map(|rest| rest.trim_start_matches(|c| !"/?#".contains(c)));
        Self::new(url, target)
    }

    /// Resolves a reference, such as a `Location`, against this address. Within the origin, the
    /// `user:password@` carries over unless the reference has its own.
    pub(crate) fn join(&self, reference: &str) -> Result<Self, Fault> {
        let mut next = self.resolve(reference.trim())?;
        if next.same_origin(self) && next.basic_auth().is_none() {
            // These fail only for a URL without a host.
            let _ = next.url.set_username(self.url.username());
            let _ = next.url.set_password(self.url.password());
        }
        Ok(next)
    }

    fn resolve(&self, reference: &str) -> Result<Self, Fault> {
        if reference.starts_with("//") {
            return Self::parse(&format!("{}:{reference}", self.url.scheme()));
        }
        if Url::parse(reference).is_ok() {
            return Self::parse(reference);
        }
        let url = self.url.join(reference);
        let url = url.map_err(|error| invalid_url(format!("it is not a URL ({error})")))?;
        Self::new(url, reference.starts_with('/').then_some(reference))
    }

    fn new(url: Url, written: Option<&str>) -> Result<Self, Fault> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid_url(format!("it starts with `{}:`", url.scheme())));
        }
        let target = written.unwrap_or(&url[Position::BeforePath..]);
        let target = target.split('#').next().unwrap_or_default();
        let root = if target.starts_with('/') { "" } else { "/" };
        let target = format!("{root}{}", utf8_percent_encode(target, TARGET_ESCAPES));
        Ok(Self { url, target })
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    pub(crate) fn same_origin(&self, other: &Self) -> bool {
        self.is_https() == other.is_https() && self.authority() == other.authority()
    }

    pub(crate) fn is_https(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// Whether the host is this machine, known without a look-up.
    pub(crate) fn is_loopback(&self) -> bool {
        match self.ip() {
            Some(ip) => ip.is_loopback(),
            None => self.host() == "localhost",
        }
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        match self.url.host()? {
            Host::Ipv4(ip) => Some(ip.into()),
            Host::Ipv6(ip) => Some(ip.into()),
            Host::Domain(_) => None,
        }
    }

    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub(super) fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or_default()
    }

    /// The host, and the port unless it is the default.
    pub(crate) fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    pub(crate) fn origin(&self) -> String {
        format!("{}://{}", self.url.scheme(), self.authority())
    }

    pub(crate) fn target(&self) -> &str {
        &self.target
    }

    pub(crate) fn path_and_query(&self) -> (&str, &str) {
        self.target.split_once('?').unwrap_or((&self.target, ""))
    }

    /// The whole URL as it is sent, secrets included.
    pub(crate) fn to_text(&self) -> String {
        format!("{}{}", &self.url[..Position::BeforePath], self.target)
    }

    /// Adds a `name=value` that is already percent-encoded.
    pub(crate) fn with_query_pair(&self, pair: &str) -> Result<Self, Fault> {
        let separator = if self.target.contains('?') { '&' } else { '?' };
        Self::parse(&format!("{}{separator}{pair}", self.to_text()))
    }

    /// The `Authorization` value for a `user:password@` in the URL.
    pub(crate) fn basic_auth(&self) -> Option<String> {
        let (user, password) = (self.url.username(), self.url.password());
        if user.is_empty() && password.is_none() {
            return None;
        }
        let pair = format!("{user}:{}", password.unwrap_or_default());
        let pair: Vec<u8> = percent_decode_str(&pair).collect();
        Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    /// Adds the parts that [`Display`](fmt::Display) leaves out, for text that may echo them.
    pub(crate) fn add_secrets_to(&self, masker: &mut Masker) {
        masker.add(self.url.password().unwrap_or(self.url.username()));
        if let Some(basic) = self.basic_auth() {
            masker.add(basic.trim_start_matches("Basic "));
        }
        masker.add(self.url.query().unwrap_or_default());
        (self.url.query_pairs()).for_each(|(_, value)| masker.add(&value));
    }
}

/// The text itself is left out: there is no telling which part of a broken URL is secret.
fn invalid_url(reason: String) -> Fault {
    let message = format!("the address must start with http:// or https://, but {reason}");
    Fault::new(Cause::Unusable, message)
}

/// Leaves out the credentials and the query.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin(), self.url.path())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_target_stays_as_written() {
        for (url, target) in [
            (
                "https://h/a/../b/%2e%2E//c?q='1'&s=%2f+",
                "/a/../b/%2e%2E//c?q='1'&s=%2f+",
            ),
            ("HTTP://u:p@h:81?x#part", "/?x"),
            (" http://h \n", "/"),
            ("http://h/a b/é\r\nX: y", "/a%20b/%C3%A9%0D%0AX:%20y"),
            ("http:///h/x", "/x"),
        ] {
            assert_eq!(Address::parse(url).unwrap().target(), target, "{url}");
        }
    }

    #[test]
    fn references_are_resolved() {
        let base = Address::parse("https://h/a/b?secret").unwrap();
        for (reference, whole) in [
            ("c?x", "https://h/a/c?x"),
            ("/./c?'", "https://h/./c?'"),
            ("//other:444/./c", "https://other:444/./c"),
            ("http://h:80/c", "http://h/c"),
        ] {
            let next = base.join(reference).unwrap();
            assert_eq!(next.origin() + next.target(), whole);
        }
        assert!(base.join("file:///x").is_err());
    }

    #[test]
    fn a_password_carries_over_within_the_origin_only() {
        let base = Address::parse("http://me:p%40ss@h/a").unwrap();
        for (reference, expected) in [
            ("b", base.basic_auth()),
            ("http://h:80/b", base.basic_auth()),
            ("//h/b", base.basic_auth()),
            ("http://you@h/b", Some("Basic eW91Og==".into())),
            ("http://h:81/b", None),
            ("https://h/b", None),
        ] {
            let next = base.join(reference).unwrap();
            assert_eq!(next.basic_auth(), expected, "{reference}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_target_fits_a_request_line(rest in "[ -~\\t\\né]{0,40}") {
            let address = Address::parse(&format!("http://h/{rest}")).unwrap();
            prop_assert!(address.target().parse::<hyper::Uri>().is_ok());
        }
    }
}
