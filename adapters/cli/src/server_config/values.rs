//! The values of `--server`, `--header` and `--token`.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use stepgraph_schema::{Endpoint, Server};
use url::Url;

use crate::error::Error;

/// One `--server [NAME=]URL`.
#[derive(Clone)]
pub(crate) struct Override {
    pub(crate) name: Option<String>,
    pub(crate) url: String,
}

impl Override {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let named = text
            .split_once('=')
            .filter(|(name, _)| !name.contains("://"));
        let url = named.map_or(text, |(_, url)| url);
        if http_url(url).is_none() {
            return Err("an http or https URL, with or without NAME= before it");
        }
        Ok(Self {
            name: named.map(|(name, _)| name.to_owned()),
            url: url.to_owned(),
        })
    }

    pub(crate) fn may_hold_credentials(&self) -> bool {
        let is_bare = |url: Url| {
            url.username().is_empty() && url.password().is_none() && url.query().is_none()
        };
        !Url::parse(&self.url).is_ok_and(is_bare)
    }
}

pub(crate) fn http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    (text.contains("://") && matches!(url.scheme(), "http" | "https")).then_some(url)
}

#[derive(Clone)]
pub(crate) struct Header {
    pub(crate) name: String,
    value: String,
}

impl Header {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let is_name = |name: &str| {
            let fits = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
            !name.is_empty() && name.chars().all(fits)
        };
        let parts = text
            .split_once(':')
            .filter(|(name, _)| is_name(name.trim()));
        let (name, value) = parts.ok_or("the form 'Name: value'")?;
        Ok(Self {
            name: name.trim().to_owned(),
            value: header_value(value)?,
        })
    }
}

/// The line end of a value that was read from a file is dropped.
fn header_value(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a value that is not empty; is a variable unset?"),
        text if text.contains(char::is_control) => Err("a value without control characters"),
        text => Ok(text.to_owned()),
    }
}

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Credentials {
    /// Send this header to the command's own server
    #[arg(long = "header", value_name = "'NAME: VALUE'", value_parser = SecretParser(Header::parse))]
    pub(crate) headers: Vec<Header>,
    /// Send this bearer token to the command's own server
    #[arg(long, allow_hyphen_values = true, value_parser = SecretParser(header_value))]
    pub(crate) token: Option<String>,
}

impl Credentials {
    pub(crate) fn are_given(&self) -> bool {
        !self.headers.is_empty() || self.token.is_some()
    }

    /// Replaces the server's own headers of the same names.
    pub(super) fn apply(&self, name: &str, server: &mut Server) -> Result<(), Error> {
        let bearer = self.token.iter().map(|token| Header {
            name: "Authorization".to_owned(),
            value: format!("Bearer {token}"),
        });
        for header in self.headers.iter().cloned().chain(bearer) {
            let headers = match &mut server.endpoint {
                Endpoint::Http(http) => &mut http.headers,
                Endpoint::Api(api) => &mut api.headers,
                _ => {
                    let message = format!(
                        "--header and --token need an HTTP server, and `{name}` is a program"
                    );
                    return Err(Error::invalid(message).advise("give it credentials in its `env`"));
                }
            };
            headers.retain(|(other, _)| !other.eq_ignore_ascii_case(&header.name));
            server.pinned_headers.push(header.name.clone());
            headers.push((header.name, header.value));
        }
        Ok(())
    }
}

/// A value parser whose errors, unlike clap's own, do not repeat the value.
#[derive(Clone)]
pub(super) struct SecretParser<T>(pub(super) fn(&str) -> Result<T, &'static str>);

impl<T: Clone + Send + Sync + 'static> TypedValueParser for SecretParser<T> {
    type Value = T;

    fn parse_ref(
        &self,
        _: &clap::Command,
        option: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let text = value.to_str().ok_or("UTF-8 text");
        text.and_then(self.0).map_err(|expected| {
            let name = option.and_then(clap::Arg::get_long).unwrap_or_default();
            clap::Error::raw(
                ErrorKind::ValueValidation,
                format!("--{name} takes {expected}\n"),
            )
        })
    }
}
