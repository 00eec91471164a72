//! Which type a step is, and which fields that type allows.

use super::Parser;
use crate::json::Fields;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Call,
    Poll,
    Download,
    Save,
    /// A for-each with nested `steps`.
    Group,
}

impl Type {
    const NAMED: [(&str, Self); 3] = [
        ("call", Self::Call),
        ("download", Self::Download),
        ("save", Self::Save),
    ];

    fn noun(self) -> &'static str {
        match self {
            Self::Call => "a plain call",
            Self::Poll => "a poll",
            Self::Download => "a download",
            Self::Save => "a save",
            Self::Group => "a step with `steps`",
        }
    }

    /// Where `field` belongs, if not on this type of step.
    fn advice_if_misplaced(self, field: &str) -> Option<&'static str> {
        let (homes, help): (&[Self], _) = match field {
            "type" if self == Self::Group => (&[], "move it into a nested step"),
            "tool" | "args" | "method" | "query" | "json" | "form" | "multipart" | "body"
            | "acceptStatus" | "idempotent" | "failWhen" | "failMessage" | "retryWhen"
            | "checkSuccess" => (
                &[Self::Call, Self::Poll],
                "it belongs on a call; give that a step of its own",
            ),
            "idempotencyKey" | "lookup" => {
                (&[Self::Call], "it belongs on the call that submits the job")
            }
            "cancel" => (
                &[Self::Poll],
                "it belongs on the poll that waits for the job",
            ),
            "paginate" => (&[Self::Call], "it belongs on a call that does not poll"),
            "url" | "server" | "headers" => (
                &[Self::Call, Self::Poll, Self::Download],
                "it belongs on a call or a download",
            ),
            "downloadURLField" | "sha256" | "md5" => (
                &[Self::Download],
                "it belongs on a step with \"type\": \"download\"",
            ),
            "value" | "as" => (
                &[Self::Save],
                "it belongs on a step with \"type\": \"save\"",
            ),
            "outputFlag" | "filename" => (
                &[Self::Download, Self::Save],
                "it belongs on a step whose `type` is \"download\" or \"save\"",
            ),
            _ if field == "until" || field.starts_with("poll") => (
                &[Self::Poll],
                "it belongs on a call with `pollUntilField` or `until`",
            ),
            _ => return None,
        };
        (!homes.contains(&self)).then_some(help)
    }
}

impl Parser<'_> {
    /// The step's type, once its fields are checked against it.
    pub(super) fn type_of(&mut self, fields: &Fields<'_>) -> Option<Type> {
        let named = match fields.filled("type") {
            Some(node) => node.choice(&Type::NAMED, self.report)?,
            None => Type::Call,
        };
        let polls = fields
            .filled("pollUntilField")
            .or(fields.get("until"))
            .is_some();
        let kind = match named {
            _ if fields.get("steps").is_some() => Type::Group,
            Type::Call if polls => Type::Poll,
            _ => named,
        };
        let mut fits = true;
        for (name, key) in fields.filled_keys() {
            if let Some(help) = kind.advice_if_misplaced(name) {
                fits = false;
                let message = format!("`{name}` does not apply to {}", kind.noun());
                self.report.error(key, message).help(help);
            }
        }
        if matches!(kind, Type::Call | Type::Poll) {
            fits &= self.check_protocol_fields(fields);
        }
        // A download that lacks its `type` need not also be told that it lacks a tool.
        (fits || kind != Type::Call || fields.get("tool").is_some()).then_some(kind)
    }

    /// Whether a call has the fields of one protocol only.
    pub(super) fn check_protocol_fields(&mut self, fields: &Fields<'_>) -> bool {
        let is_http = is_http_call(fields);
        let mut fits = true;
        for (name, key) in fields.filled_keys() {
            let (message, help) = match name {
                "args" if is_http => ("an HTTP call", "use `query`, `json` or `form`"),
                "headers" if !is_http => (
                    "a tool call",
                    "put it on the server; or it belongs on a step with \"type\": \"download\"",
                ),
                "url" | "method" | "query" | "json" | "form" | "multipart" | "body"
                | "acceptStatus"
                    if !is_http =>
                {
                    ("a tool call", "an HTTP call has `url` in place of `tool`")
                }
                _ => continue,
            };
            fits = false;
            let message = format!("`{name}` does not apply to {message}");
            self.report.error(key, message).help(help);
        }
        fits
    }
}

pub(super) fn is_http_call(fields: &Fields<'_>) -> bool {
    fields.filled("tool").is_none() && fields.get("url").or(fields.filled("method")).is_some()
}
