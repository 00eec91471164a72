//! Pipelines that use every feature, with servers that answer them.
//!
//! A pipeline is drawn as a list of [`Spec`]s, any of which is valid at any position. That lets
//! proptest shrink a failure to the few steps that matter.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Map, Value, json};

/// No encoding changes this part of the secret flag.
pub(crate) const SECRET_CORE: &str = "Zq7Kx9Wm";
const SECRET: &str = "s/Zq7Kx9Wm \"é\"";

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    kind: Kind,
    after: Option<Vec<Index>>,
    reads: Option<Index>,
    when: Option<bool>,
    tolerant: bool,
    secret: bool,
    retry: Option<(u32, f64)>,
    timeout: Option<f64>,
    latency: f64,
    trouble: Option<Value>,
}

#[derive(Clone, Debug)]
enum Kind {
    Call { idempotent: bool, refusals: u32 },
    Task { looks: u32, interval: f64 },
    Poll(Polling),
    Pages { cursor: bool, idempotent: bool },
    Download { expired: bool },
    Save(&'static str),
    Each(u32, u32, Vec<Spec>),
}

#[derive(Clone, Debug)]
struct Polling {
    waits: u32,
    until: bool,
    intervals: Vec<f64>,
    backoff: bool,
    timeout: f64,
}

fn leaf(smooth: bool) -> impl Strategy<Value = Kind> {
    let timeouts = if smooth {
        vec![900.0]
    } else {
        vec![3.0, 4.0, 10.0, 60.0]
    };
    let intervals = vec(select(vec![0.5, 1.0, 2.0, 7.0]), 1..3);
    let polling = (0..6u32, any::<[bool; 2]>(), intervals, select(timeouts));
    let formats = vec!["json", "jsonl", "text", "base64", "block"];
    prop_oneof![
        3 => (any::<bool>(), select(vec![0, 0, 0, 1, 2]))
            .prop_map(|(idempotent, refusals)| Kind::Call { idempotent, refusals }),
        1 => (0..3u32, select(vec![0.5, 2.0]))
            .prop_map(|(looks, interval)| Kind::Task { looks, interval }),
        3 => polling.prop_map(|(waits, [until, backoff], intervals, timeout)| {
            Kind::Poll(Polling { waits, until, intervals, backoff, timeout })
        }),
        1 => any::<[bool; 2]>().prop_map(|[cursor, idempotent]| Kind::Pages { cursor, idempotent }),
        2 => prop::bool::weighted(0.2)
            .prop_map(move |expired| Kind::Download { expired: expired && !smooth }),
        1 => select(formats).prop_map(Kind::Save),
    ]
}

fn spec(kind: impl Strategy<Value = Kind>, smooth: bool) -> impl Strategy<Value = Spec> {
    let troubles = vec![
        json!({"http": 503}),
        json!({"http": 429, "retryAfterSec": 3}),
        json!({"http": 403}),
        json!({"drop": true}),
        json!({"hang": true}),
        json!({"noConnection": true, "times": 3}),
        json!({"rpcError": -32602, "message": "bad"}),
        json!({"text": "no: ${args.key}", "isError": true}),
        json!({"content": {"success": false, "message": "no: ${args.key}"}}),
    ];
    let order = (
        weighted(0.4, vec(any::<Index>(), 0..3)),
        weighted(0.6, any::<Index>()),
        weighted(0.15, any::<bool>()),
    );
    let care = (
        prop::bool::weighted(0.2),
        weighted(0.2, (3..6u32, select(vec![0.1, 2.0]))),
        weighted(0.2, select(vec![5.0, 30.0])),
    );
    let server = (
        prop::bool::weighted(0.3),
        select(vec![0.0, 0.0, 0.5, 1.0, 2.0, 3.0]),
        weighted(0.15, select(troubles)),
    );
    (kind, order, care, server).prop_map(move |(kind, order, care, server)| Spec {
        kind,
        after: order.0,
        reads: order.1,
        when: order.2,
        tolerant: care.0 && !smooth,
        retry: care.1,
        timeout: care.2.filter(|_| !smooth),
        secret: server.0,
        latency: server.1,
        trouble: server.2.filter(|_| !smooth),
    })
}

/// A `smooth` pipeline succeeds unless faults are added, and tolerates no failure.
pub(crate) fn pipeline(smooth: bool) -> impl Strategy<Value = Vec<Spec>> {
    let each = (0..4u32, 1..4u32, vec(spec(leaf(smooth), smooth), 1..4))
        .prop_map(|(items, concurrency, steps)| Kind::Each(items, concurrency, steps));
    vec(
        spec(prop_oneof![4 => leaf(smooth), 1 => each], smooth),
        1..7,
    )
}

/// The scenario that holds the pipeline and its servers.
pub(crate) fn scenario(specs: &[Spec]) -> Value {
    let mut writer = Writer::default();
    let steps = writer.steps(specs, "s", &[]);
    let flags = json!({"out": {"pipelineLocal": true}, "key": {"secret": true}, "on": {}});
    json!({
        "envelope": {
            "mcpServers": {"jobs": {"url": "https://jobs.example/mcp"}},
            "toolOverrides": {"job": {"cliName": "job", "flags": flags, "pipeline": steps}},
        },
        "argv": ["job", "--out", "out/", "--key", SECRET, "--on", "yes"],
        "tools": writer.tools,
        "tasks": writer.tasks,
        "resources": {"*": [{"text": "linked"}]},
        "downloads": writer.downloads,
        "expect": {"exit": 0},
    })
}

#[derive(Default)]
struct Writer {
    tools: Map<String, Value>,
    tasks: Map<String, Value>,
    downloads: Vec<Value>,
}

impl Writer {
    /// `outer` has the ids of the steps before the for-each, if these are nested in one.
    fn steps(&mut self, specs: &[Spec], prefix: &str, outer: &[String]) -> Vec<Value> {
        let mut readable = outer.to_vec();
        let mut steps = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let id = format!("{prefix}{index}");
            let nested = prefix != "s";
            let mut step = self.action(spec, &id, nested, &readable);
            step["id"] = json!(id);
            if let Some(after) = &spec.after {
                let picks = after.iter().filter(|_| index > 0);
                let ids = picks.map(|pick| format!("{prefix}{}", pick.index(index)));
                step["after"] = ids.collect();
            }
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
            steps.push(step);
            readable.push(id);
        }
        steps
    }

    fn action(&mut self, spec: &Spec, id: &str, nested: bool, readable: &[String]) -> Value {
        let source = spec.reads.filter(|_| !readable.is_empty());
        let source = source.map(|pick| pick.get(readable));
        let read = |path, fallback: Value| match source {
            Some(source) => json!({"$first": [format!("$step.{source}.{path}"), fallback]}),
            None => fallback,
        };
        let item = if nested { "item ${item}" } else { "top" };
        let mut args = json!({"item": item, "from": read("jobId", json!("none"))});
        if spec.secret {
            args["key"] = json!("$flag.key");
            args["query"] = json!("key=${flag.key|url}");
        }
        match &spec.kind {
            Kind::Each(items, concurrency, steps) => json!({
                "forEach": read("absent", (0..*items).collect()),
                "concurrency": concurrency,
                "steps": self.steps(steps, &format!("{id}n"), readable),
            }),
            Kind::Download { expired } => {
                let own = format!("https://files.example/{id}.csv");
                let url =
                    source.map_or(own.clone(), |id| format!("https://files.example/{id}.csv"));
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
            _ => {
                let (mut step, replies) = self.call(&spec.kind, id);
                let replies = spec
                    .trouble
                    .iter()
                    .cloned()
                    .chain(replies)
                    .map(|mut reply| {
                        reply["afterSec"] = json!(spec.latency);
                        reply["args"]["item"] = json!("*");
                        reply
                    });
                self.tools.insert(id.into(), replies.collect());
                step["tool"] = json!(id);
                step["args"] = args;
                step
            }
        }
    }

    /// The fields that are particular to a kind of call, and its replies.
    fn call(&mut self, kind: &Kind, id: &str) -> (Value, Vec<Value>) {
        let done = json!({"content": {
            "status": "done",
            "jobId": format!("{id} ${{args.item}}"),
            "url": format!("https://files.example/{id}.csv?sig=abc"),
            "echo": "${args.key} and ${args.query}",
        }});
        let then_done = |reply: Value, times: u32| {
            let mut replies = vec![reply; times as usize];
            replies.push(done.clone());
            replies
        };
        match kind {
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
            Kind::Task { looks, interval } => {
                let working = json!({"task": {"status": "working", "intervalSec": interval}});
                self.tasks
                    .insert("*".into(), then_done(working, *looks).into());
                let task = json!({"id": format!("{id} ${{args.item}}"), "intervalSec": interval});
                (json!({}), vec![json!({"task": task})])
            }
            Kind::Poll(polling) => {
                let running = json!({"content": {"status": "running ${args.key}"}});
                (poll(polling), then_done(running, polling.waits))
            }
            Kind::Pages { cursor, idempotent } => pages(*cursor, *idempotent),
            Kind::Download { .. } | Kind::Save(_) | Kind::Each(..) => unreachable!("not a call"),
        }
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
