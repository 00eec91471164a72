//! What a run would send, for a dry run.

use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_schema::Inputs;
use stepgraph_schema::model::{
    Action, Body, Call, FormField, Http, OnError, Operation, Poll, Step, Template, Upload,
};

use super::display::{condition_text, key_place_text, save_format, template_json};
use super::graph::Graph;
use super::preflight::{fill_flags, will_run};
use super::{Kind, Plan};
use crate::Failure;
use crate::eval::Scope;
use crate::nodes::{is_repeatable, target};
use crate::secrets::Secrets;

impl Plan {
    /// The steps with the flags filled in, and references to replies as they were written.
    ///
    /// Secret flags stand as placeholders, and headers by name only.
    pub fn preview(&self, inputs: &Inputs) -> Result<Value, Failure> {
        let mut inputs = inputs.clone();
        Secrets::extract(&mut inputs, 0)?;
        let scope = Scope::new(&inputs, 0);
        self.check_flags(&scope)?;
        let mut preview = Fields::new(&scope);
        preview.set("dryRun", true);
        preview.set(
            "steps",
            steps(&self.0.graph, &self.pipeline().steps, &scope),
        );
        preview.template("result", self.pipeline().result.as_ref());
        Ok(preview.fields.into())
    }
}

fn steps(graph: &Graph, list: &[Step], scope: &Scope<'_>) -> Value {
    let preview = |(position, step): (usize, &Step)| {
        let mut shown = Fields::new(scope);
        shown.set("step", position);
        shown.maybe("id", step.id.as_deref());
        shown.set("type", Kind::of(step).name());
        let mut after: Vec<_> = graph.before(position).collect();
        after.sort_unstable();
        shown.set("after", after);
        shown.maybe("when", step.when.as_ref().map(condition_text));
        shown.maybe(
            "skipped",
            (will_run(step, scope) == Some(false)).then_some(true),
        );
        shown.maybe(
            "onError",
            (step.on_error == OnError::Continue).then_some("continue"),
        );
        shown.maybe("attempts", step.retry.attempts);
        let overridden = scope
            .inputs
            .timing
            .call_timeout
            .filter(|_| matches!(step.action, Action::Call(_)));
        shown.maybe("timeoutSec", overridden.or(step.timeout).map(seconds));
        shown.action(&step.action, graph.body(position));
        Value::Object(shown.fields)
    };
    list.iter().enumerate().map(preview).collect()
}

struct Fields<'a> {
    scope: &'a Scope<'a>,
    fields: Map<String, Value>,
}

impl<'a> Fields<'a> {
    fn new(scope: &'a Scope<'a>) -> Self {
        Self {
            scope,
            fields: Map::new(),
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.fields.insert(key.into(), value.into());
    }

    fn maybe(&mut self, key: &str, value: Option<impl Into<Value>>) {
        self.fields
            .extend(value.map(|value| (key.into(), value.into())));
    }

    /// A step that may not run can lack a flag, and is then shown as written.
    fn template(&mut self, key: &str, template: Option<&Template>) {
        let shown = |template| {
            fill_flags(template, self.scope).unwrap_or_else(|_| Some(template_json(template)))
        };
        self.maybe(key, template.and_then(shown));
    }

    fn action(&mut self, action: &Action, body: Option<&Graph>) {
        match action {
            Action::Call(call) => self.call(call),
            Action::Download(download) => {
                match download.has_call_url {
                    true => self.url(&download.url),
                    false => self.template("url", Some(&download.url)),
                }
                self.maybe(
                    "server",
                    download
                        .api
                        .as_deref()
                        .filter(|_| download.sends_credentials),
                );
                if let Some((algorithm, digest)) = &download.checksum {
                    self.template(algorithm.name(), Some(digest));
                }
                self.set(
                    "output",
                    target::output(self.scope, download.output_flag.as_deref()),
                );
                self.template("filename", download.filename.as_ref());
                self.header_names(&download.headers);
            }
            Action::Save(save) => {
                self.template("value", Some(&save.value));
                self.set("as", save_format(save.format));
                self.set(
                    "output",
                    target::output(self.scope, Some(&save.output_flag)),
                );
                self.template("filename", save.filename.as_ref());
            }
            Action::ForEach(for_each) => {
                self.template("forEach", Some(&for_each.items));
                self.set("concurrency", for_each.concurrency);
                self.maybe(
                    "steps",
                    body.map(|body| steps(body, &for_each.steps, self.scope)),
                );
            }
        }
    }

    fn call(&mut self, call: &Call) {
        self.maybe("server", call.server().map(|server| &**server));
        match &call.operation {
            Operation::Tool(tool) => {
                self.set("tool", &*tool.name);
                self.template("arguments", Some(&tool.args));
            }
            Operation::Http(http) => self.http(http),
        }
        self.set("safeToRepeat", is_repeatable(call));
        self.maybe("retryWhen", call.retry_when.as_ref().map(condition_text));
        self.maybe("failWhen", call.fail_when.as_ref().map(condition_text));
        let key = call.idempotency_key.as_ref();
        self.maybe("idempotencyKey", key.map(|key| key_place_text(&key.place)));
        if let Some(side) = call.side_call() {
            let mut shown = Fields::new(self.scope);
            shown.action(&side.action, None);
            if let Some(lookup) = &call.lookup {
                shown.maybe("keyArg", lookup.key_arg.as_deref());
                shown.template("found", Some(&lookup.found));
                shown.set("settleSec", seconds(lookup.settle));
                shown.set("resend", lookup.resend);
            }
            let name = if call.lookup.is_some() {
                "lookup"
            } else {
                "cancel"
            };
            self.set(name, shown.fields);
        }
        if let Some(poll) = &call.poll {
            self.poll(poll);
        }
        if let Some(pages) = &call.paginate {
            let mut shown = Fields::new(self.scope);
            shown.maybe("arg", pages.arg.as_deref());
            shown.template("next", pages.next.as_ref());
            shown.template("items", Some(&pages.items));
            shown.set("maxPages", pages.max_pages);
            self.set("paginate", shown.fields);
        }
    }

    fn http(&mut self, http: &Http) {
        self.set("method", http.method.as_str());
        self.url(&http.url);
        self.template("query", http.query.as_ref());
        self.header_names(&http.headers);
        let upload = |upload: &Upload| {
            let mut shown = Fields::new(self.scope);
            shown.template("$file", Some(&upload.path));
            shown.template("filename", upload.filename.as_ref());
            shown.template("contentType", upload.content_type.as_ref());
            shown.fields
        };
        match &http.body {
            Body::Empty => {}
            Body::Json(body) => self.template("json", Some(body)),
            Body::Form(body) => self.template("form", Some(body)),
            Body::Text(body) => self.template("body", Some(body)),
            Body::File(file) => self.set("body", upload(file)),
            Body::Multipart(fields) => {
                let mut shown = Fields::new(self.scope);
                for field in fields {
                    match field {
                        FormField::Text(name, value) => shown.template(name, Some(value)),
                        FormField::File(name, file) => shown.set(name, upload(file)),
                        FormField::Members(all) => shown.template("…", Some(all)),
                    }
                }
                self.set("multipart", shown.fields);
            }
        }
        let statuses = Some(http.accept_status.clone());
        self.maybe(
            "acceptStatus",
            statuses.filter(|statuses| !statuses.is_empty()),
        );
    }

    /// Values are percent-encoded there without saying so.
    fn url(&mut self, url: &Template) {
        self.template("url", Some(url));
        if let Some(Value::String(url)) = self.fields.get_mut("url") {
            *url = url.replace("|url}", "}");
        }
    }

    fn header_names(&mut self, headers: &[(String, Template)]) {
        let names: Vec<_> = headers.iter().map(|(name, _)| name.as_str()).collect();
        self.maybe("headers", (!names.is_empty()).then_some(names));
    }

    fn poll(&mut self, poll: &Poll) {
        let timing = self.scope.inputs.timing;
        if let Some(field) = &poll.field {
            self.set("pollUntilField", field.path.text.as_str());
            self.set("pollUntilValue", poll.done_values.clone());
        }
        self.maybe("until", poll.until.as_ref().map(condition_text));
        self.maybe("pollDelaySec", poll.delay.map(seconds));
        match (timing.poll_interval, poll.intervals.as_slice()) {
            (Some(only), _) | (None, &[only]) => self.set("pollIntervalSec", seconds(only)),
            (None, several) => self.set(
                "pollIntervalSec",
                several.iter().copied().map(seconds).collect::<Value>(),
            ),
        }
        if let Some(backoff) = poll.backoff.filter(|_| timing.poll_interval.is_none()) {
            let max = backoff.max.map(seconds);
            self.set(
                "pollBackoff",
                json!({"factor": backoff.factor, "maxSec": max, "jitter": backoff.jitter}),
            );
        }
        self.set(
            "pollTimeoutSec",
            seconds(timing.poll_timeout.unwrap_or(poll.timeout)),
        );
    }
}

fn seconds(span: Duration) -> Value {
    match span.subsec_nanos() {
        0 => span.as_secs().into(),
        _ => span.as_secs_f64().into(),
    }
}
