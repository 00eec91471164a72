//! The request of an HTTP call: its method, URL, headers and body.

use std::sync::Arc;

use serde_json::Value;

use super::template::is_reference;
use super::{Parser, all};
use crate::json::{Entry, Fields, Kind, Node};
use crate::model::{Body, FormField, Http, Part, Root, Template, is_web_url};
use crate::servers::is_header_name;
use crate::text::quoted;

const BODY_FIELDS: [&str; 4] = ["json", "form", "multipart", "body"];

impl Parser<'_> {
    pub(super) fn http(&mut self, fields: &Fields<'_>) -> Option<Http> {
        let url_node = fields.require("url", self.report)?;
        let url = self.url_template(url_node);
        let method = match fields.filled("method") {
            Some(node) => self.method(node),
            None => Some("GET".to_owned()),
        };
        let query = fields.filled("query");
        let query = query.and_then(|node| self.object_template(node, "query"));
        let (headers, header_object) = match fields.filled("headers") {
            Some(node) if node.as_str().is_some_and(|text| is_reference(&text)) => {
                (Some(Vec::new()), self.template(node))
            }
            Some(node) if let Some(operator) = node.entries().find(is_operator) => {
                let help = "write the headers by name, or a reference such as \"$flag.headers\"";
                (
                    self.report
                        .fail(operator.key, "an operator cannot stand for `headers`", help),
                    None,
                )
            }
            _ => (self.headers(fields), None),
        };
        let body = self.body(fields, method.as_deref());
        let statuses = fields.filled("acceptStatus").map(Node::one_or_many);
        let accept_status = all(statuses.into_iter().flatten().map(|node| self.status(node)));
        let (url, method) = (url?, method?);
        Some(Http {
            api: self.api(fields, url_node, &url)?,
            label: format!("{method} {}", url_label(url_node)),
            method,
            url,
            query,
            headers: headers?,
            header_object,
            body: body?,
            accept_status: accept_status?,
        })
    }

    /// The step's `server`, else the only API. Without either, `url` must not be a path.
    pub(super) fn api(
        &mut self,
        fields: &Fields<'_>,
        node: Node<'_>,
        url: &Template,
    ) -> Option<Option<Arc<str>>> {
        if fields.filled("server").is_some() {
            return Some(Some(self.name(fields, "server")?.into()));
        }
        if self.defaults.api.is_some() || !is_path(url) {
            return Some(self.defaults.api.clone());
        }
        let help = "declare the API in `apis`; of several, name one with the step's `server`";
        self.report.fail(node, "this path belongs to no API", help)
    }

    /// Like any template, but values are percent-encoded unless one stands for the whole URL.
    pub(super) fn url_template(&mut self, node: Node<'_>) -> Option<Template> {
        self.scope.in_url = true;
        let url = self.line_of_text(node);
        self.scope.in_url = false;
        let written = node.as_str().unwrap_or_default();
        let scheme = written.split_once("://").map(|(scheme, _)| scheme);
        if scheme.is_some_and(|scheme| !scheme.contains(['/', '?', '$'])) && !is_web_url(&written) {
            let help = "write a path such as \"/jobs\", or a URL that starts with https://";
            return self
                .report
                .fail(node, "this is not an http or https URL", help);
        }
        let authority = written.split_once("://").filter(|_| is_web_url(&written));
        let authority = authority.and_then(|(_, rest)| rest.split(['/', '?', '[']).next());
        if authority.is_some_and(|host| host.contains('@') && !host.contains("${")) {
            let help = "put it in the API's `url`, which stays out of journals";
            return self
                .report
                .fail(node, "a step's URL cannot hold a password", help);
        }
        self.warn_of_variable(node);
        let url = url?;
        if self.starts_with_secret(&url) {
            let help =
                "use a flag that is not secret, or give the secret part as a value after the host";
            return self
                .report
                .fail(node, "a secret flag cannot be used as a whole URL", help);
        }
        Some(url)
    }

    /// A run sees only a placeholder there, and could not tell a URL from a path.
    fn starts_with_secret(&self, url: &Template) -> bool {
        let reference = match url {
            Template::First(choices) => {
                return choices.iter().any(|url| self.starts_with_secret(url));
            }
            Template::Reference(reference) => reference,
            Template::Text(parts)
                if let Some(Part::Reference {
                    reference,
                    percent_encode: false,
                }) = parts.first() =>
            {
                reference
            }
            _ => return false,
        };
        matches!(&reference.root, Root::Flag(name) if self.flags.named(name).is_some_and(|flag| flag.secret))
    }

    fn method(&mut self, node: Node<'_>) -> Option<String> {
        let method = node.text(self.report)?.trim().to_ascii_uppercase();
        if is_header_name(&method) && !method.contains('$') && method != "CONNECT" {
            return Some(method);
        }
        let message = format!("{} is not an HTTP method", quoted(&method));
        self.report
            .fail(node, message, "write GET, POST, PUT, PATCH or DELETE")
    }

    fn status(&mut self, node: Node<'_>) -> Option<u16> {
        match u16::try_from(node.count(0, self.report)?) {
            Ok(status @ 200..600) => Some(status),
            _ => self
                .report
                .fail(node, "this is not an HTTP status", "write it like [404]"),
        }
    }

    fn body(&mut self, fields: &Fields<'_>, method: Option<&str>) -> Option<Body> {
        // An empty `json` is a body like any other.
        let written = |name| match name {
            "json" => fields.get(name),
            _ => fields.filled(name),
        };
        let mut bodies = BODY_FIELDS
            .into_iter()
            .filter_map(|name| Some((name, written(name)?)));
        let Some((name, node)) = bodies.next() else {
            return Some(Body::Empty);
        };
        if let Some((other, node)) = bodies.next() {
            let message = format!("a request has one body, and this has `{name}` and `{other}`");
            return self.report.fail(node, message, "remove one of them");
        }
        // A GET is sent again after a lost reply, which a forgotten POST must not be.
        if method == Some("GET") && fields.filled("method").is_none() {
            let help = "add \"method\": \"POST\", or \"GET\" if that is what the API wants";
            return self
                .report
                .fail(node, "a request with a body must name its `method`", help);
        }
        Some(match name {
            "json" => Body::Json(self.without_files(node)?),
            "form" => Body::Form(self.object_template(node, name)?),
            "multipart" => Body::Multipart(self.multipart(node)?),
            _ if node.get("$file").is_some() => Body::File(self.upload(node)?),
            _ => match self.template(node)? {
                Template::Literal(Value::Object(_) | Value::Array(_))
                | Template::Object(_)
                | Template::List(_) => {
                    let help = "use `json` for a JSON body, or {\"$file\": …} for a file";
                    return self.report.fail(node, "`body` takes text", help);
                }
                text => Body::Text(text),
            },
        })
    }

    /// An object of fields, or a list of objects and of references to objects.
    fn multipart(&mut self, node: Node<'_>) -> Option<Vec<FormField>> {
        let groups = node.one_or_many().into_iter().map(|group| {
            if group.get("$file").is_some() {
                let help = "write {\"file\": {\"$file\": …}}, with the name that the API wants";
                return self.report.fail(group, "this file has no field name", help);
            }
            if group.kind() != Kind::Object || group.entries().any(|entry| is_operator(&entry)) {
                let members = self.object_template(group, "multipart")?;
                return Some(vec![FormField::Members(members)]);
            }
            let entries = group.map(self.report).into_iter();
            let values = entries.flat_map(|entry| match entry.value.items().any(has_file) {
                true => (entry
                    .value
                    .items()
                    .map(|item| (entry.name.to_string(), item)))
                .collect(),
                false => vec![(entry.name.into_owned(), entry.value)],
            });
            all(values.map(|(name, value)| match value.get("$file") {
                Some(_) => Some(FormField::File(name, self.upload(value)?)),
                None => Some(FormField::Text(name, self.without_files(value)?)),
            }))
        });
        Some(all(groups)?.concat())
    }

    /// A template where a `$file` would be sent as that very text.
    fn without_files(&mut self, node: Node<'_>) -> Option<Template> {
        if has_file(node) {
            let help = "`$file` stands for a whole `body` or a field of `multipart`; elsewhere \
                        give the flag the transform `file_base64` or `file_read`";
            return self.report.fail(node, "a `$file` cannot stand here", help);
        }
        self.template(node)
    }

    fn object_template(&mut self, node: Node<'_>, field: &str) -> Option<Template> {
        let template = self.without_files(node)?;
        self.check_gives_object(node, field, template)
    }
}

fn is_operator(entry: &Entry<'_>) -> bool {
    entry.name.starts_with('$')
}

fn has_file(node: Node<'_>) -> bool {
    let is_literal = node.get("$literal").is_some();
    let mut children = node.items().chain(node.entries().map(|entry| entry.value));
    node.get("$file").is_some() || (!is_literal && children.any(has_file))
}

/// Whether `url` is sure to need an API's URL before it.
pub(super) fn is_path(url: &Template) -> bool {
    match url {
        Template::Literal(url) => !url.as_str().is_some_and(is_web_url),
        Template::Text(parts) => match parts.first() {
            Some(Part::Literal(start)) => !is_web_url(start),
            Some(Part::Reference { percent_encode, .. }) => *percent_encode,
            None => true,
        },
        Template::First(choices) => choices.iter().any(is_path),
        _ => false,
    }
}

/// Whether `steps` have a `url` that is written as a path and names no `server`.
pub(crate) fn has_bare_path(steps: Node<'_>) -> bool {
    steps.items().any(|step| {
        let url = step
            .get_word("url")
            .filter(|_| step.get_word("server").is_none());
        url.is_some_and(|url| !url.starts_with('$') && !is_web_url(&url))
            || step.get("steps").is_some_and(has_bare_path)
    })
}

/// The URL as written, without a query or a password.
fn url_label(node: Node<'_>) -> String {
    let first_choice = node
        .get("$first")
        .and_then(|choices| choices.items().next());
    let text = first_choice.unwrap_or(node).as_str().unwrap_or("…".into());
    let in_filter = |at: usize| text.get(..at).is_some_and(|start| start.ends_with('['));
    let query = text.match_indices('?').find(|(at, _)| !in_filter(*at));
    let text = text
        .get(..query.map_or(text.len(), |(at, _)| at))
        .unwrap_or_default();
    match text.split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split('/').next().unwrap_or(rest);
            let host_start = authority.rfind('@').map_or(0, |at| at + 1);
            format!("{scheme}://{}", rest.get(host_start..).unwrap_or_default())
        }
        None => text.to_owned(),
    }
}
