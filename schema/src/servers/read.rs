//! From one server's JSON to a [`Server`].

use super::Style;
use super::editor::Editor;
use super::variables::Variables;
use crate::json::{Fields, Kind, Node, Unknown};
use crate::model::is_web_url;
use crate::text::quoted;
use crate::{ApiEndpoint, Diagnostics, Endpoint, HttpEndpoint, Rate, Server};

#[rustfmt::skip]
pub(crate) const SERVER_FIELDS: &[&str] = &[
    "type", "url", "endpoint", "serverUrl", "httpUrl", "headers", "command", "args", "env",
    "envFile", "cwd", "protocol", "description", "cli", "headersHelper", "rateLimit", "oauth",
];
#[rustfmt::skip]
pub(crate) const API_FIELDS: &[&str] = &[
    "url", "headers", "query", "origins", "headersHelper", "description", "rateLimit",
];
const URL_FIELDS: [&str; 4] = ["url", "endpoint", "serverUrl", "httpUrl"];
const PROTOCOLS: [&str; 6] = [
    "2026-07-28",
    "2025-11-25",
    "2025-06-18",
    "2025-03-26",
    "2024-11-05",
    "none",
];

pub(super) struct Reader<'a> {
    /// Absent when only checking, which leaves `${…}` as it is.
    pub(super) variables: Option<&'a Variables<'a>>,
    pub(super) style: Style,
    pub(super) report: &'a mut Diagnostics,
}

pub(crate) fn is_header_name(name: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_token)
}

impl Reader<'_> {
    pub(super) fn server(&mut self, node: Node<'_>) -> Option<Server> {
        if self.style == Style::Api {
            return self.api(node);
        }
        let unknown = if matches!(self.style, Style::Editor(_)) {
            Unknown::Ignore
        } else {
            Unknown::Warn
        };
        let fields = node.fields(SERVER_FIELDS, unknown, self.report)?;
        let protocols = PROTOCOLS.map(|name| (name, name));
        let protocol = fields
            .filled("protocol")
            .and_then(|node| node.choice(&protocols, self.report));
        let kind = fields
            .word("type", self.report)
            .unwrap_or_default()
            .to_lowercase();
        let rate_limit = fields.get("rateLimit").and_then(|node| self.rate(node));
        let url = URL_FIELDS.into_iter().find_map(|name| fields.filled(name));
        let endpoint = match (fields.filled("command"), url) {
            (Some(_), Some(url)) if kind.is_empty() => {
                return self.report.fail(
                    url,
                    "this server has both a `command` and a URL",
                    "remove one, or set its `type`",
                );
            }
            (Some(command), url) if url.is_none() || kind == "stdio" => {
                Endpoint::Stdio(self.stdio(command, &fields)?)
            }
            (_, Some(url)) => {
                let mut headers = self.headers(&fields);
                if self.style == Style::Editor(Editor::Codex) {
                    headers.extend(self.codex_headers(node));
                }
                Endpoint::Http(HttpEndpoint {
                    url: self.url(url)?,
                    headers,
                    sse: kind == "sse",
                })
            }
            (_, None) => {
                return self.report.fail(
                    node,
                    "this server has neither `command` nor `url`",
                    "add one of the two",
                );
            }
        };
        Some(Server {
            endpoint,
            protocol: protocol.map(str::to_owned),
            headers_helper: self.headers_helper(&fields),
            pinned_headers: Vec::new(),
            rate_limit,
        })
    }

    fn api(&mut self, node: Node<'_>) -> Option<Server> {
        // A misspelt `headers` would send every call without its credentials.
        let fields = node.fields(API_FIELDS, Unknown::Error, self.report)?;
        let headers = self.headers(&fields);
        let query = fields.map("query", self.report).into_iter();
        let query = query.filter(|entry| entry.value.kind() != Kind::Null);
        let query = query
            .filter_map(|entry| Some((entry.name.into_owned(), self.expanded(entry.value)?)))
            .collect();
        let origins = fields.filled("origins").map(Node::one_or_many);
        let origins = origins.into_iter().flatten();
        let origins = origins.filter_map(|node| self.origin(node)).collect();
        let headers_helper = self.headers_helper(&fields);
        let rate_limit = fields.get("rateLimit").and_then(|node| self.rate(node));
        let url = fields.require("url", self.report)?;
        Some(Server {
            endpoint: Endpoint::Api(ApiEndpoint {
                url: self.url(url)?,
                headers,
                query,
                origins,
            }),
            protocol: None,
            headers_helper,
            pinned_headers: Vec::new(),
            rate_limit,
        })
    }

    fn origin(&mut self, node: Node<'_>) -> Option<String> {
        let origin = self.url(node)?.trim_end_matches('/').to_owned();
        let host = origin.split_once("://").map_or("", |(_, host)| host);
        if host.contains(['/', '?', '#', '@', '*']) && !host.contains("${") {
            let help = "write a scheme, a host and any port, as in https://files.example.com";
            return self.report.fail(node, "this is not an origin", help);
        }
        Some(origin)
    }

    pub(super) fn rate(&mut self, node: Node<'_>) -> Option<Rate> {
        let text = match node.kind() {
            Kind::List | Kind::Object | Kind::Null => String::new(),
            _ => self.expanded(node)?,
        };
        let is_unexpanded = self.variables.is_none() && text.contains("${");
        let error = match text.parse() {
            Ok(rate) => return Some(rate),
            Err(error) => error,
        };
        // Another program may read an MCP server's field of this name.
        let note = match self.style {
            _ if is_unexpanded => return None,
            Style::Editor(_) => return None,
            Style::Api => self.report.error(node, "this is not a rate"),
            _ => self
                .report
                .warning(node, "this is not a rate, and is ignored"),
        };
        note.help(error.to_string());
        None
    }

    fn headers_helper(&mut self, fields: &Fields<'_>) -> Option<String> {
        self.expanded(fields.filled("headersHelper")?)
    }

    pub(super) fn expanded(&mut self, node: Node<'_>) -> Option<String> {
        let text = node.scalar(self.report)?;
        match self
            .variables
            .map(|variables| variables.expand_as(self.style, &text))
        {
            None => Some(text.into_owned()),
            Some(Ok(text)) => Some(text),
            Some(Err(unset)) => self.report.fail(node, unset.message, unset.help),
        }
    }

    fn url(&mut self, node: Node<'_>) -> Option<String> {
        let url = self.expanded(node)?.trim().to_owned();
        let unexpanded = self.variables.is_none() && url.contains("${");
        if unexpanded || is_web_url(&url) {
            return Some(url);
        }
        self.report.fail(
            node,
            "this is not an http or https URL",
            if self.style == Style::Api {
                "write it like https://api.example.com/v1"
            } else {
                "write it like https://example.com/mcp"
            },
        )
    }

    fn headers(&mut self, fields: &Fields<'_>) -> Vec<(String, String)> {
        let pairs: Vec<(Node<'_>, Node<'_>)> = match fields.get("headers") {
            // The registry's form, where a header without a value is only documentation.
            Some(list) if list.kind() == Kind::List => list
                .items()
                .filter_map(|item| item.get("name").zip(item.get("value")))
                .collect(),
            _ => fields
                .map("headers", self.report)
                .iter()
                .map(|entry| (entry.key, entry.value))
                .collect(),
        };
        let set = pairs
            .into_iter()
            .filter(|(_, value)| value.kind() != Kind::Null);
        set.filter_map(|(name, value)| self.header(name, value))
            .collect()
    }

    pub(super) fn header(&mut self, key: Node<'_>, node: Node<'_>) -> Option<(String, String)> {
        let name = key.text(self.report)?;
        let value = self.expanded(node);
        self.checked_header((key, name.trim()), (node, value))
    }

    /// A header from its name and value, each with the place that it came from.
    pub(super) fn checked_header(
        &mut self,
        (key, name): (Node<'_>, &str),
        (node, value): (Node<'_>, Option<String>),
    ) -> Option<(String, String)> {
        let name = name.to_owned();
        if !is_header_name(&name) {
            return self.report.fail(
                key,
                "this is not a header name",
                "use letters, digits and `-`",
            );
        }
        let value = value?.trim().to_owned();
        if value.contains(|letter: char| letter.is_control() && letter != '\t') {
            let message = format!(
                "the header {} has a line break or control character",
                quoted(&name)
            );
            return self
                .report
                .fail(node, message, "remove it from the value or its variable");
        }
        Some((name, value))
    }
}
