//! Writes a drawn pipeline as a scenario.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Kind, Polling, StepSpec, http};

/// No encoding changes this part of the secret flag.
pub(crate) const SECRET_CORE: &str = "Zq7Kx9Wm";
const SECRET: &str = "s/Zq7Kx9Wm \"é\"";

/// The scenario that holds the pipeline and its servers.
pub(crate) fn scenario(specs: &[StepSpec]) -> Value {
    let mut writer = Writer::default();
    let steps = writer.steps(specs, "s", &[]);
    let flags = json!({"out": {"pipelineLocal": true}, "key": {"secret": true}, "on": {}});
    let mut command = json!({"cliName": "job", "flags": flags, "pipeline": steps});
    if specs.first().is_some_and(|first| first.extra_fields) {
        command["jobId"] = json!("$step.s0.jobId");
        command["result"] = json!({"job": {"$first": ["$step.s0.jobId", "none"]}});
    }
    let server = |name| json!({"url": format!("https://{name}.example/mcp")});
    json!({
        "envelope": {
            "id": "jobs",
            "mcpServers": {"jobs": server("jobs"), "other": server("other")},
            "apis": {"api": {"url": "https://api.example/v1"}},
            "toolOverrides": {"job": command},
        },
        "argv": ["job", "--out", "out/", "--key", SECRET, "--on", "yes"],
        "tools": writer.tools,
        "requests": writer.requests,
        "tasks": writer.tasks,
        "resources": {"*": [{"text": "linked"}]},
        "downloads": writer.downloads,
        "expect": {"exit": 0},
    })
}

/// For the id of each step, the ids of those that it is written to wait for.
pub(crate) fn dependencies(specs: &[StepSpec]) -> BTreeMap<String, Vec<String>> {
    let mut writer = Writer::default();
    writer.steps(specs, "s", &[]);
    writer.dependencies
}

/// An earlier step that can be read.
#[derive(Clone)]
struct Source {
    id: String,
    /// Its reply has `jobId` and `url`, unless it fails.
    gives_job: bool,
    /// It is a for-each that is not skipped.
    gives_list: bool,
}

#[derive(Default)]
struct Writer {
    dependencies: BTreeMap<String, Vec<String>>,
    tools: Map<String, Value>,
    requests: Map<String, Value>,
    tasks: Map<String, Value>,
    downloads: Vec<Value>,
}

impl Writer {
    /// `outer` has the steps before the for-each, if these are nested in one.
    fn steps(&mut self, specs: &[StepSpec], prefix: &str, outer: &[Source]) -> Vec<Value> {
        let mut readable = outer.to_vec();
        let mut steps = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let id = format!("{prefix}{index}");
            let nested = prefix != "s";
            let mut step = self.action(spec, &id, nested, &readable);
            step["id"] = json!(id);
            let mut waits_for: Vec<_> = index.checked_sub(1).into_iter().collect();
            if let Some(after) = &spec.after {
                let picks = after.iter().filter(|_| index > 0);
                waits_for = picks.map(|pick| pick.index(index)).collect();
            }
            let waits_for = waits_for.iter().map(|index| format!("{prefix}{index}"));
            let mut waits_for: Vec<_> = waits_for.collect();
            if spec.after.is_some() {
                step["after"] = json!(waits_for);
            }
            let text = step.to_string();
            let is_read = |id: &String| {
                ['.', '"']
                    .map(|end| text.contains(&format!("step.{id}{end}")))
                    .contains(&true)
            };
            waits_for.extend(
                readable
                    .iter()
                    .map(|source| source.id.clone())
                    .filter(is_read),
            );
            self.dependencies.insert(id.clone(), waits_for);
            if let Some(runs) = spec.when {
                let wanted = if runs { "yes" } else { "no" };
                step["when"] = json!({"value": "$flag.on", "equals": wanted});
            }
            if spec.tolerant {
                step["onError"] = json!("continue");
            }
            if let Some((attempts, delay)) = spec.retry {
                step["retry"] = json!({"attempts": attempts, "delaySec": delay});
            }
            if let Some(timeout) = spec.timeout {
                step["timeoutSec"] = json!(timeout);
            }
            if spec.extra_fields {
                add_extra_fields(&mut step);
            }
            steps.push(step);
            let runs = spec.when != Some(false);
            let is_call = matches!(
                spec.kind,
                Kind::Call { .. } | Kind::Task { .. } | Kind::Poll(_)
            );
            readable.push(Source {
                id,
                gives_job: runs && is_call,
                gives_list: runs && matches!(spec.kind, Kind::ForEach(..)),
            });
        }
        steps
    }

    fn action(&mut self, spec: &StepSpec, id: &str, nested: bool, readable: &[Source]) -> Value {
        let source = spec.reads.filter(|_| !readable.is_empty());
        let source = source.map(|pick| pick.get(readable));
        let source = readable.last().filter(|_| spec.reads_previous).or(source);
        let read = |path, fallback: Value| match source {
            Some(Source { id, gives_job, .. }) if *gives_job && spec.is_strict => {
                json!(format!("$step.{id}.{path}"))
            }
            Some(Source { id, gives_job, .. }) if *gives_job || !nested => {
                json!({"$first": [format!("$step.{id}.{path}"), fallback]})
            }
            _ if nested => json!({"$first": [format!("$item.content.{path}"), fallback]}),
            _ => fallback,
        };
        let item = if nested { "item ${index}" } else { "top" };
        let mut args = json!({"item": item, "from": read("jobId", json!("none"))});
        if spec.secret {
            args["key"] = json!("$flag.key");
            args["query"] = json!("key=${flag.key|url}");
        }
        match &spec.kind {
            Kind::ForEach(items, concurrency, steps) => json!({
                "forEach": list(source, *items),
                "concurrency": concurrency,
                "steps": self.steps(steps, &format!("{id}n"), readable),
            }),
            Kind::Download { expired } => {
                let own = format!("https://files.example/{id}.csv");
                let url = source.map_or(own.clone(), |source| {
                    format!("https://files.example/{}.csv", source.id)
                });
                if *expired {
                    self.downloads.push(json!({"url": url, "http": 403}));
                }
                let whole = json!({"url": url, "size": 900, "afterSec": spec.latency});
                self.downloads.push(whole);
                let url = read("url", json!(own));
                let mut step =
                    json!({"type": "download", "downloadURLField": url, "outputFlag": "out"});
                if spec.secret {
                    step["headers"] = json!({"X-Key": "${flag.key|url}"});
                }
                step
            }
            Kind::Save(format) => {
                let value = match *format {
                    "text" => read("jobId", json!("plain")),
                    "base64" => json!("aGVsbG8="),
                    "block" => {
                        json!({"type": "resource_link", "uri": "job://notes", "name": "notes"})
                    }
                    _ => json!([args]),
                };
                json!({"type": "save", "value": value, "as": format, "outputFlag": "out"})
            }
            _ => self.scripted_call(spec, id, nested, args),
        }
    }

    /// Writes a call, and scripts its replies and those of its lookup.
    fn scripted_call(&mut self, spec: &StepSpec, id: &str, nested: bool, args: Value) -> Value {
        let (mut step, replies) = self.call(spec, id);
        // A task's error comes when it is polled.
        let is_task = matches!(spec.kind, Kind::Task { .. });
        let first_error = spec.first_error.clone().filter(|_| !is_task);
        let replies = first_error.into_iter().chain(replies).map(|mut reply| {
            reply["afterSec"] = json!(spec.latency);
            reply["args"]["item"] = json!("*");
            reply
        });
        let mut replies: Vec<_> = replies.collect();
        step["tool"] = json!(id);
        step["args"] = args;
        let is_http = spec.is_http && !is_task;
        let mut listing = None;
        if spec.kind.is_submit() {
            let job = (!matches!(spec.kind, Kind::Pages { .. })).then(|| finished_job(id));
            listing = spec.keys.apply(&mut step, is_http, job);
        }
        if !is_http {
            self.tools.insert(id.into(), replies.into());
            self.tools
                .extend(listing.map(|list| (format!("{id}-list"), list)));
            return step;
        }
        let method = if spec.kind.is_submit() { "POST" } else { "GET" };
        http::convert_call(&mut step, method, spec.extra_fields);
        for reply in &mut replies {
            http::convert_reply(reply, method, nested);
        }
        self.requests.insert(id.into(), replies.into());
        if let Some(mut listing) = listing {
            http::convert_call(&mut step["lookup"], "GET", false);
            http::convert_reply(&mut listing, "GET", nested);
            self.requests.insert(format!("{id}.lookup"), listing);
        }
        step
    }

    /// The fields that are particular to a kind of call, and its replies.
    fn call(&mut self, spec: &StepSpec, id: &str) -> (Value, Vec<Value>) {
        let done = json!({"content": finished_job(id)});
        let then_done = |reply: Value, times: u32| {
            let mut replies = vec![reply; times as usize];
            replies.push(done.clone());
            replies
        };
        match &spec.kind {
            Kind::Call {
                idempotent,
                refusals,
            } => {
                let mut step = json!({"idempotent": idempotent});
                if *refusals > 0 {
                    step["retryWhen"] = json!({"value": "$reply.busy", "exists": true});
                }
                (step, then_done(json!({"content": {"busy": 1}}), *refusals))
            }
            Kind::Task { polls, interval } => {
                let working = json!({"task": {"status": "working", "intervalSec": interval}});
                let mut replies = then_done(working, *polls);
                replies.splice(..0, spec.first_error.clone());
                for item in ["top", "item 0", "item 1", "item 2"] {
                    self.tasks.insert(format!("{id} {item}"), json!(replies));
                }
                let task = json!({"id": format!("{id} ${{args.item}}"), "intervalSec": interval});
                (json!({}), vec![json!({"task": task})])
            }
            Kind::Poll(polling) => {
                let running = json!({"content": {"status": "running ${args.key}"}});
                (poll(polling), then_done(running, polling.waits))
            }
            Kind::Pages { cursor, idempotent } => pages(*cursor, *idempotent),
            Kind::Download { .. } | Kind::Save(_) | Kind::ForEach(..) => unreachable!("not a call"),
        }
    }
}

fn finished_job(id: &str) -> Value {
    json!({
        "status": "done",
        "jobId": format!("{id} ${{args.item}}"),
        "url": format!("https://files.example/{id}.csv?sig=abc&for=${{args.item}}"),
        "echo": "${args.key} and ${args.query}",
    })
}

/// The items of a for-each: the results of an earlier one, or else `count` numbers.
fn list(source: Option<&Source>, count: u32) -> Value {
    let numbers: Value = (0..count).collect();
    match source {
        Some(Source { id, gives_list, .. }) if *gives_list => json!(format!("$step.{id}")),
        Some(Source { id, .. }) => json!({"$first": [format!("$step.{id}.absent"), numbers]}),
        None => numbers,
    }
}

/// Adds fields that change a step's values but not its control flow.
fn add_extra_fields(step: &mut Value) {
    if step.get("tool").is_some() {
        step["server"] = json!("other");
        step["failMessage"] = json!("it said ${reply.text}");
        let word = json!({"$match": "\\S+", "in": step["args"]["from"]});
        step["args"]["more"] = json!([word, {"$parse": "[1]"}, {"$literal": "$item"}]);
    } else if step.get("outputFlag").is_some() {
        step["filename"] = json!("${flag.on}.dat");
    }
}

fn poll(polling: &Polling) -> Value {
    let mut step = if polling.until {
        json!({
            "until": {"value": "$reply.url", "exists": true},
            "failWhen": {"value": "$reply.status", "equals": "failed"},
        })
    } else {
        json!({"pollUntilField": "content.status", "pollUntilValue": "done"})
    };
    step["pollIntervalSec"] = json!(polling.intervals);
    step["pollTimeoutSec"] = json!(polling.timeout);
    if polling.backoff {
        step["pollBackoff"] = json!({"factor": 1.5, "maxSec": 20, "jitter": 0.3});
    }
    step
}

fn pages(cursor: bool, idempotent: bool) -> (Value, Vec<Value>) {
    let mut paginate = json!({"arg": "page", "items": "$reply.items"});
    if cursor {
        paginate["next"] = json!("$reply.next");
    }
    let replies = vec![
        json!({"content": {"items": [1, 2], "next": "b"}}),
        json!({"content": {"items": [3], "next": "c"}}),
        json!({"content": {"items": []}}),
    ];
    (
        json!({"paginate": paginate, "idempotent": idempotent}),
        replies,
    )
}
