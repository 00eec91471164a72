//! The kinds of step and their settings.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Condition, Http, Reference, Template};

/// An earlier step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepRef {
    /// By its index in the pipeline.
    Top(usize),
    /// By its index among the steps of the same for-each.
    Sibling(usize),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: Option<String>,
    pub when: Option<Condition>,
    /// `None` waits for the step before.
    pub after: Option<Vec<StepRef>>,
    pub on_error: OnError,
    pub retry: Retry,
    /// `timeoutSec`. The default depends on the action.
    pub timeout: Option<Duration>,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    #[default]
    Fail,
    Continue,
}

/// The `retry` field as written. The engine supplies what is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retry {
    /// At least 1.
    pub attempts: Option<u32>,
    pub delay: Option<Duration>,
    /// Finite and at least 1.
    pub factor: Option<f64>,
    pub max_delay: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Call(Box<Call>),
    Download(Box<Download>),
    Save(Box<Save>),
    ForEach(Box<ForEach>),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub operation: Operation,
    pub idempotent: bool,
    /// `success: false` and an `errorCode` fail the call.
    pub check_success: bool,
    pub fail_when: Option<Condition>,
    pub fail_message: Option<Template>,
    pub retry_when: Option<Condition>,
    /// Never together with `paginate`.
    pub poll: Option<Poll>,
    pub paginate: Option<Paginate>,
    /// Like `lookup`, only on a call that is not safe to repeat.
    pub idempotency_key: Option<IdempotencyKey>,
    pub lookup: Option<Lookup>,
    /// Only on a poll. Its action is a call.
    pub cancel: Option<Step>,
}

#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub place: KeyPlace,
    /// For how long the server drops repeats.
    pub valid: Duration,
}

/// Where a request carries its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPlace {
    Header(String),
    Query(String),
    /// A dotted path in `args` or the body.
    Argument(String),
}

/// How to find the job of a call whose reply was lost.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub key_arg: Option<String>,
    /// Its action is a call.
    pub step: Step,
    pub found: Template,
    pub found_headers: Option<Template>,
    pub settle: Duration,
    pub resend: bool,
}

impl Step {
    /// The step itself, and then its lookup or its cancel call.
    pub fn with_side_calls(&self) -> impl Iterator<Item = &Self> {
        let side = match &self.action {
            Action::Call(call) => call.side_call(),
            _ => None,
        };
        std::iter::once(self).chain(side)
    }
}

#[derive(Clone, Debug)]
pub enum Operation {
    Tool(Tool),
    Http(Box<Http>),
}

#[derive(Clone, Debug)]
pub struct Tool {
    /// The step's own `server`, else the command's.
    pub server: Arc<str>,
    pub name: Arc<str>,
    /// Gives an object.
    pub args: Template,
}

impl Call {
    /// Its lookup or its cancel call. No call has both.
    pub fn side_call(&self) -> Option<&Step> {
        let lookup = self.lookup.as_ref().map(|lookup| &lookup.step);
        lookup.or(self.cancel.as_ref())
    }

    /// Every place where its key is sent.
    pub fn key_places(&self) -> Vec<KeyPlace> {
        let for_lookup = self
            .lookup
            .as_ref()
            .and_then(|lookup| lookup.key_arg.clone());
        let for_server = self.idempotency_key.iter().map(|key| key.place.clone());
        let mut places: Vec<_> = for_server
            .chain(for_lookup.map(KeyPlace::Argument))
            .collect();
        places.dedup();
        places
    }

    /// The MCP server or the API that it goes to.
    pub fn server(&self) -> Option<&Arc<str>> {
        match &self.operation {
            Operation::Tool(tool) => Some(&tool.server),
            Operation::Http(http) => http.api.as_ref(),
        }
    }

    /// The tool's name, or the method and URL.
    pub fn label(&self) -> &str {
        match &self.operation {
            Operation::Tool(tool) => &tool.name,
            Operation::Http(http) => &http.label,
        }
    }

    pub fn tool(&self) -> Option<&Tool> {
        match &self.operation {
            Operation::Tool(tool) => Some(tool),
            Operation::Http(_) => None,
        }
    }

    pub fn http(&self) -> Option<&Http> {
        match &self.operation {
            Operation::Tool(_) => None,
            Operation::Http(http) => Some(http),
        }
    }

    /// Every template of the request.
    pub fn templates(&self) -> Vec<&Template> {
        match &self.operation {
            Operation::Tool(tool) => vec![&tool.args],
            Operation::Http(http) => {
                let headers = http.headers.iter().map(|(_, value)| value);
                let all = http.templates().into_iter().chain(headers);
                all.chain(&http.header_object).collect()
            }
        }
    }
}

/// Has `until`, or `field` with at least one of `done_values`, or both.
#[derive(Clone, Debug)]
pub struct Poll {
    /// `pollUntilField`, as a path in `$reply`.
    pub field: Option<Reference>,
    pub done_values: Vec<Value>,
    /// `pollFailValues`, or the default failure states.
    pub fail_values: Arc<[Value]>,
    pub until: Option<Condition>,
    /// Before the first poll. Never zero.
    pub delay: Option<Duration>,
    /// Never empty, each at least a millisecond. The last repeats.
    pub intervals: Vec<Duration>,
    pub backoff: Option<Backoff>,
    pub timeout: Duration,
}

/// Growth of the last poll interval.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// Finite and at least 1.
    pub factor: f64,
    pub max: Option<Duration>,
    /// From 0 to 1: the share of an interval by which it may be shorter or longer.
    pub jitter: f64,
}

#[derive(Clone, Debug)]
pub struct Paginate {
    /// Only an HTTP call may lack it, and then `next` gives the following page's URL.
    pub arg: Option<String>,
    pub next: Option<Template>,
    pub items: Template,
    pub max_pages: u32,
}

#[derive(Clone, Debug)]
pub struct Download {
    pub url: Template,
    /// It is written as `url`, and so is read as an HTTP call's is.
    pub has_call_url: bool,
    /// The API that a path belongs to.
    pub api: Option<Arc<str>>,
    /// The step names `api` itself, and so gets its credentials.
    pub sends_credentials: bool,
    pub checksum: Option<(Algorithm, Template)>,
    /// A key of [`crate::Inputs::flags`]. Without one, nothing is fetched.
    pub output_flag: Option<String>,
    pub filename: Option<Template>,
    pub headers: Vec<(String, Template)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Sha256,
    Md5,
}

impl Algorithm {
    /// The field that asks for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Md5 => "md5",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Save {
    pub value: Template,
    /// A key of [`crate::Inputs::flags`].
    pub output_flag: String,
    pub filename: Option<Template>,
    pub format: SaveAs,
    /// The command's server, which reads a linked resource if no step supplied the link.
    pub server: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveAs {
    Json,
    JsonLines,
    Text,
    Base64,
    Block,
}

/// A step with `forEach`.
///
/// `id`, `when`, `after` and `onError` stay on the outer step. The outer `retry` and
/// `timeoutSec` are copied to the inner steps that have none of their own.
#[derive(Clone, Debug)]
pub struct ForEach {
    pub items: Template,
    /// At least 1.
    pub concurrency: usize,
    /// The nested `steps`, or the step's own action as a list of one.
    /// Never empty, and holds no further for-each.
    pub steps: Vec<Step>,
}
