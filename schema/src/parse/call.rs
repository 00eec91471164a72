//! Call steps and their paging.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Parser;
use super::step_type::is_http_call;
use super::template::is_reference;
use crate::json::{Fields, Node, Unknown};
use crate::model::{Call, Operation, Paginate, Template, Tool};

pub(crate) const PAGINATE_FIELDS: &[&str] = &["arg", "next", "items", "maxPages"];

const DEFAULT_MAX_PAGES: u32 = 1000;

impl Parser<'_> {
    pub(super) fn call(&mut self, fields: &Fields<'_>, polls: bool) -> Option<Call> {
        self.calls.push(fields.node.place());
        let read = |parser: &mut Self| match is_http_call(fields) {
            true => {
                parser.scope.in_http_request = true;
                let http = parser.http(fields);
                parser.scope.in_http_request = false;
                http.map(Box::new).map(Operation::Http)
            }
            false => parser.tool(fields).map(Operation::Tool),
        };
        let operation = if polls {
            self.with_reply(read)
        } else {
            read(self)
        };
        let idempotent = self.idempotent(fields, operation.as_ref(), polls);
        let check_success =
            fields.get("checkSuccess").is_none() || fields.is_on("checkSuccess", self.report);
        let side = |name| fields.filled(name).zip(operation.as_ref());
        let idempotency_key =
            side("idempotencyKey").and_then(|(node, own)| self.idempotency_key(node, own));
        let has_key = fields.filled("idempotencyKey").is_some();
        let lookup = side("lookup").and_then(|(node, own)| self.lookup(node, own, has_key));
        let cancel = side("cancel").and_then(|(node, own)| self.cancel(node, own));
        self.with_reply(|parser| {
            let fail_when = fields
                .get("failWhen")
                .and_then(|node| parser.condition(node));
            let fail_message = fields
                .filled("failMessage")
                .and_then(|node| parser.template(node));
            let retry_when = fields
                .get("retryWhen")
                .and_then(|node| parser.condition(node));
            let poll = polls.then(|| parser.poll(fields)).flatten();
            let paginate = fields
                .get("paginate")
                .and_then(|node| parser.paginate(node, is_http_call(fields)));
            Some(Call {
                operation: operation?,
                idempotent,
                check_success,
                fail_when,
                fail_message,
                retry_when,
                poll,
                paginate,
                idempotency_key,
                lookup,
                cancel,
            })
        })
    }

    /// What the step says, else what its method implies.
    fn idempotent(
        &mut self,
        fields: &Fields<'_>,
        operation: Option<&Operation>,
        polls: bool,
    ) -> bool {
        let keyed = fields.filled("idempotencyKey").or(fields.filled("lookup"));
        let idempotent = match (fields.get("idempotent"), operation) {
            (None, Some(Operation::Http(http))) if keyed.is_none() => {
                matches!(&*http.method, "GET" | "HEAD")
            }
            _ => fields.is_on("idempotent", self.report),
        };
        if let Some(node) = fields
            .get("idempotent")
            .filter(|node| polls && node.as_bool() == Some(false))
        {
            self.report
                .error(
                    node,
                    "a poll repeats its call, so it cannot be `idempotent: false`",
                )
                .help("submit in one step, and poll in the next");
        }
        if let Some(node) = keyed.filter(|_| idempotent) {
            self.report
                .error(
                    node,
                    "an `idempotent` call is safe to repeat without a key or a lookup",
                )
                .help("remove `idempotent`, if repeating the call could start a second job");
        }
        idempotent
    }

    fn tool(&mut self, fields: &Fields<'_>) -> Option<Tool> {
        let name = self.name(fields, "tool");
        let server = match fields.filled("server") {
            Some(_) => self.name(fields, "server").map(Arc::from),
            None => self.own_server(fields.node),
        };
        let args = match fields.filled("args") {
            Some(node) => {
                let args = self.template(node)?;
                self.check_gives_object(node, "args", args)?
            }
            None => Template::Literal(Value::Object(Map::new())),
        };
        Some(Tool {
            server: server?,
            name: name?.into(),
            args,
        })
    }

    /// The command's server, for something at `node` that names none of its own.
    pub(crate) fn own_server(&mut self, node: Node<'_>) -> Option<Arc<str>> {
        self.defaults.server.clone().or_else(|| {
            let help = "name one with the step's `server`, the command's `serverOverride` or \
                        the overlay's `id`";
            self.report.fail(
                node,
                "several servers are declared, and this call does not say which to use",
                help,
            )
        })
    }

    /// A field that must hold a fixed name.
    pub(super) fn name(&mut self, fields: &Fields<'_>, field: &str) -> Option<String> {
        let node = fields.require(field, self.report)?;
        let name = node.text(self.report)?;
        if name.trim().is_empty() || is_reference(&name) || name.contains("${") {
            let help = "to choose at run time, write a step for each choice, with `when`";
            return self
                .report
                .fail(node, format!("`{field}` takes a fixed name"), help);
        }
        Some(name.trim().to_owned())
    }

    pub(super) fn check_gives_object(
        &mut self,
        node: Node<'_>,
        field: &str,
        template: Template,
    ) -> Option<Template> {
        match &template {
            Template::Literal(Value::Object(_))
            | Template::Object(_)
            | Template::Reference(_)
            | Template::First(_)
            | Template::Parse(_) => Some(template),
            _ => self.report.fail(
                node,
                format!("`{field}` must give an object"),
                "write {\"name\": \"$flag.name\"}",
            ),
        }
    }

    fn paginate(&mut self, node: Node<'_>, is_http: bool) -> Option<Paginate> {
        let fields = node.fields(PAGINATE_FIELDS, Unknown::Error, self.report)?;
        let follows_urls =
            is_http && fields.get("next").is_some() && fields.filled("arg").is_none();
        let arg = match follows_urls {
            true => Some(None),
            false => self.name(&fields, "arg").map(Some),
        };
        self.scope.in_url = follows_urls;
        let next = fields
            .get("next")
            .and_then(|node| self.reply_reader(node, "page"));
        self.scope.in_url = false;
        let max_pages = fields
            .get("maxPages")
            .and_then(|node| node.count(1, self.report));
        let items = fields.require("items", self.report)?;
        Some(Paginate {
            items: self.reply_reader(items, "page")?,
            arg: arg?,
            next,
            max_pages: max_pages
                .map_or(DEFAULT_MAX_PAGES, |n| u32::try_from(n).unwrap_or(u32::MAX)),
        })
    }

    /// A template that would be useless as a constant.
    pub(super) fn reply_reader(&mut self, node: Node<'_>, what: &str) -> Option<Template> {
        match self.template(node)? {
            Template::Literal(_) => {
                let path = node.as_str();
                let path = path.filter(|path| path.len() < 60).unwrap_or("PATH".into());
                self.report.fail(
                    node,
                    format!("this is the same for every {what}"),
                    format!("write \"$reply.{path}\""),
                )
            }
            template => Some(template),
        }
    }
}
