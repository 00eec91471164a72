//! Which proxy the environment's variables choose for an address.

use std::net::IpAddr;

use ipnet::IpNet;
use stepgraph_engine::{Cause, Fault};

use super::Address;

pub(super) struct Proxies {
    /// A variable that cannot be used fails only the requests that it applies to.
    http: Option<Result<Address, Fault>>,
    https: Option<Result<Address, Fault>>,
    /// In lower case.
    no_proxy: String,
}

impl Proxies {
    pub(super) fn from_env() -> Self {
        Self::new(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        // Under CGI, HTTP_PROXY holds the `Proxy` header of whoever sent the request.
        let is_cgi = variable("REQUEST_METHOD").is_some();
        let first_set = |names: &[&'static str]| {
            let names = names
                .iter()
                .filter(|name| !is_cgi || **name != "HTTP_PROXY");
            let mut values = names.filter_map(|name| Some((*name, variable(name)?)));
            values.find(|(_, value)| !value.trim().is_empty())
        };
        let proxy = |upper, lower| {
            let (name, value) = first_set(&[upper, lower, "ALL_PROXY", "all_proxy"])?;
            Some(parse_proxy(name, value.trim()))
        };
        let (_, no_proxy) = first_set(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
        Self {
            http: proxy("HTTP_PROXY", "http_proxy"),
            https: proxy("HTTPS_PROXY", "https_proxy"),
            no_proxy: no_proxy.to_ascii_lowercase(),
        }
    }

    /// A proxy's loopback is not ours, so this machine is always reached directly.
    pub(super) fn for_address(&self, address: &Address) -> Result<Option<&Address>, Fault> {
        let mut entries = self.no_proxy.split([',', ' ']);
        if address.is_loopback() || entries.any(|entry| covers(entry.trim(), address)) {
            return Ok(None);
        }
        let proxy = if address.is_https() {
            &self.https
        } else {
            &self.http
        };
        let proxy = proxy.as_ref().map(Result::as_ref).transpose();
        proxy.map_err(Fault::clone)
    }
}

/// The error leaves out the value, which may hold a password.
fn parse_proxy(variable: &str, value: &str) -> Result<Address, Fault> {
    let scheme = if value.contains("://") { "" } else { "http://" };
    // A path is what a mistyped `http:/proxy`, or a password with a bare `/`, turns into.
    let proxy = Address::parse(&format!("{scheme}{value}")).ok();
    let proxy = proxy.filter(|proxy| {
        !proxy.target().contains('@') && (scheme.is_empty() || proxy.target() == "/")
    });
    proxy.ok_or_else(|| {
        let message = format!(
            "{variable} is not the address of a proxy, and only http and https proxies are \
             supported; set it to http://HOST:PORT, or name the host in NO_PROXY"
        );
        Fault::new(Cause::Unusable, message)
    })
}

/// Whether one entry of `NO_PROXY` applies to `address`.
fn covers(entry: &str, address: &Address) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.ip().is_some_and(|ip| network.contains(&ip));
    }
    let port = format!(":{}", address.port());
    let is_host = |host: &str| match address.ip() {
        Some(ip) => host.trim_matches(['[', ']']).parse::<IpAddr>() == Ok(ip),
        None => {
            let domain = host.trim_start_matches('*').trim_matches('.');
            let prefix = address.host().trim_end_matches('.').strip_suffix(domain);
            prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
        }
    };
    is_host(entry) || entry.strip_suffix(&port).is_some_and(is_host)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The origin of the proxy for `url`, if it has one.
    fn route(variables: &[(&str, &str)], url: &str) -> Result<Option<String>, Fault> {
        let proxies = Proxies::new(|name| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| (*value).to_owned())
        });
        let proxy = proxies.for_address(&Address::parse(url).unwrap())?;
        Ok(proxy.map(Address::origin))
    }

    #[test]
    fn listed_hosts_and_this_machine_bypass_the_proxy() {
        let list = ".inside.test, 192.0.2.0/24, 2001:db8::1,*.star.test port.test:81,[2001:db8::2]";
        let variables = [("ALL_PROXY", "proxy.test:3128"), ("NO_PROXY", list)];
        for (url, is_proxied) in [
            ("https://me:secret@outside.test/x", true),
            ("https://notinside.test", true),
            ("https://files.INSIDE.test:8443", false),
            ("http://192.0.2.7", false),
            ("http://198.51.100.7", true),
            ("http://[2001:db8::1]:81", false),
            ("http://[2001:db8::2]", false),
            ("http://[::1]", false),
            ("http://a.star.test", false),
            ("http://port.test:81", false),
            ("http://port.test", true),
        ] {
            let proxy = route(&variables, url).unwrap();
            assert_eq!(proxy.is_some(), is_proxied, "{url}");
        }
    }

    #[test]
    fn a_star_covers_ip_addresses_too() {
        let variables = [("http_proxy", "p"), ("NO_PROXY", ""), ("no_proxy", "*")];
        for url in ["http://192.0.2.7", "http://[2001:db8::1]", "http://a.test"] {
            assert_eq!(route(&variables, url), Ok(None), "{url}");
        }
    }

    #[test]
    fn the_first_variable_that_is_not_empty_counts() {
        for variables in [
            &[("HTTP_PROXY", ""), ("http_proxy", "right")][..],
            &[("HTTP_PROXY", " right\n"), ("http_proxy", "wrong")],
            &[("http_proxy", "right"), ("ALL_PROXY", "wrong")],
            &[("ALL_PROXY", " "), ("all_proxy", "me:p@ss@right")],
            &[("HTTPS_PROXY", "htp://wrong"), ("ALL_PROXY", "right")],
            &[
                ("REQUEST_METHOD", "GET"),
                ("HTTP_PROXY", "wrong"),
                ("http_proxy", "right"),
            ],
        ] {
            let proxy = route(variables, "http://a.test");
            assert_eq!(proxy, Ok(Some("http://right".into())), "{variables:?}");
        }
    }

    #[test]
    fn a_mistyped_proxy_is_an_error_that_hides_its_password() {
        for value in [
            "htp://me:hidden@proxy",
            "socks5://proxy",
            "http:/proxy:80",
            "http://proxy:port",
            "http://me:1/hidden@proxy",
            "http://",
        ] {
            let variables = [("https_proxy", value), ("ALL_PROXY", "other")];
            let message = route(&variables, "https://a.test").unwrap_err().message;
            assert!(message.starts_with("https_proxy "), "{value}");
            assert!(!message.contains("hidden"));
        }
    }
}
