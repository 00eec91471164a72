//! The fields that make a job run exactly once, and that cancel it: keys, lookups and `cancel`.

use std::time::Duration;

use super::Parser;
use crate::json::{Fields, Node, Unknown};
use crate::model::{Action, Call, IdempotencyKey, KeyPlace, Lookup, Operation, Root, Step};
use crate::servers::is_header_name;

pub(crate) const KEY_FIELDS: &[&str] = &["header", "query", "arg", "validSec"];
/// What a lookup has besides [`CALL_FIELDS`].
pub(crate) const LOOKUP_FIELDS: &[&str] = &[
    "keyArg",
    "found",
    "foundHeaders",
    "settleSec",
    "resend",
    "paginate",
];
/// The fields of a step that a lookup or a cancel call may have too.
#[rustfmt::skip]
pub(crate) const CALL_FIELDS: &[&str] = &[
    "tool", "args", "server", "url", "method", "query", "headers", "json", "form", "multipart",
    "body", "acceptStatus", "checkSuccess", "failWhen", "failMessage", "retryWhen", "retry",
    "timeoutSec",
];

const DEFAULT_VALIDITY: Duration = Duration::from_secs(86_400);
const DEFAULT_SETTLE_TIME: Duration = Duration::from_secs(30);
/// Neither a lookup nor a cancellation does slow work, and a run that is stopping waits for them.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

impl Parser<'_> {
    pub(super) fn idempotency_key(
        &mut self,
        node: Node<'_>,
        operation: &Operation,
    ) -> Option<IdempotencyKey> {
        let fields = node.fields(KEY_FIELDS, Unknown::Error, self.report)?;
        let written = ["header", "query", "arg"].map(|name| fields.filled(name));
        let place = match (written, operation) {
            ([None, None, Some(_)], _) => KeyPlace::Argument(self.name(&fields, "arg")?),
            ([Some(at), None, None] | [None, Some(at), None], Operation::Tool(_)) => {
                let message = "a tool call can carry its key only in an argument";
                return self
                    .report
                    .fail(at, message, "write {\"arg\": \"requestId\"}");
            }
            ([None, Some(_), None], _) => KeyPlace::Query(self.name(&fields, "query")?),
            ([Some(at), None, None], _) => match self.name(&fields, "header")? {
                name if is_header_name(&name) => KeyPlace::Header(name),
                _ => {
                    let help = "use letters, digits and `-`";
                    return self.report.fail(at, "this is not a header name", help);
                }
            },
            _ => {
                let message = "a key needs exactly one of `header`, `query` and `arg`";
                let help = "write {\"header\": \"Idempotency-Key\"}";
                return self.report.fail(node, message, help);
            }
        };
        let valid = fields.get("validSec").and_then(|node| self.timeout(node));
        Some(IdempotencyKey {
            place,
            valid: valid.unwrap_or(DEFAULT_VALIDITY),
        })
    }

    /// `has_key` says that the call sends its key through `idempotencyKey`.
    pub(super) fn lookup(
        &mut self,
        node: Node<'_>,
        operation: &Operation,
        has_key: bool,
    ) -> Option<Lookup> {
        let known = [CALL_FIELDS, LOOKUP_FIELDS].concat();
        let fields = node.fields(&known, Unknown::Error, self.report)?;
        let key_arg = fields
            .filled("keyArg")
            .and_then(|_| self.name(&fields, "keyArg"));
        let settle = fields
            .get("settleSec")
            .and_then(|node| node.seconds(self.report));
        let resend = fields.is_on("resend", self.report);
        self.scope.has_key = true;
        let step = self.side_call(&fields, operation);
        let [found, found_headers] = [
            fields.require("found", self.report),
            fields.get("foundHeaders"),
        ]
        .map(|node| self.with_reply(|parser| parser.reply_reader(node?, "lookup")));
        self.scope.has_key = false;
        let lookup = Lookup {
            key_arg,
            step: step?,
            found: found?,
            found_headers,
            settle: settle.unwrap_or(DEFAULT_SETTLE_TIME),
            resend,
        };
        match (uses_key(&lookup), has_key || lookup.key_arg.is_some()) {
            (true, true) => {}
            (true, false) => {
                let help = "add `keyArg`, the argument of the call that takes the key";
                return self
                    .report
                    .fail(node, "this lookup's `$key` is never sent", help);
            }
            (false, _) => self
                .report
                .warning(
                    node,
                    "this lookup does not use its key, so it may find another run's job",
                )
                .help("search for `$key`, or compare with it in a filter of `found`"),
        }
        Some(lookup)
    }

    pub(super) fn cancel(&mut self, node: Node<'_>, operation: &Operation) -> Option<Step> {
        let fields = node.fields(CALL_FIELDS, Unknown::Error, self.report)?;
        self.side_call(&fields, operation)
    }

    /// A call that belongs to another, goes to the same server by default, and is safe to repeat.
    fn side_call(&mut self, fields: &Fields<'_>, operation: &Operation) -> Option<Step> {
        let outer = self.defaults.clone();
        match operation {
            Operation::Tool(tool) => self.defaults.server = Some(tool.server.clone()),
            Operation::Http(http) => self.defaults.api = http.api.clone().or(outer.api.clone()),
        }
        let call = self
            .check_protocol_fields(fields)
            .then(|| self.call(fields, false));
        self.defaults = outer;
        let call = Call {
            idempotent: true,
            ..call??
        };
        let timeout = fields.get("timeoutSec").and_then(|node| self.timeout(node));
        let retry = fields.get("retry").and_then(|node| self.retry(node));
        Some(Step {
            retry: retry.unwrap_or_default(),
            timeout: timeout.or(Some(DEFAULT_TIMEOUT)),
            ..Step::bare(Action::Call(Box::new(call)))
        })
    }
}

fn uses_key(lookup: &Lookup) -> bool {
    let Action::Call(call) = &lookup.step.action else {
        return false;
    };
    let mut found = false;
    for template in call.templates().into_iter().chain([&lookup.found]) {
        template.visit(&mut |reference| {
            let query = reference.path.query.as_ref();
            found |= reference.root == Root::Key || query.is_some_and(|q| q.keyed_source.is_some());
        });
    }
    found
}
