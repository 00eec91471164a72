//! Pipelines that use every feature, with servers that answer them.
//!
//! A pipeline is drawn as a list of [`StepSpec`]s, any of which is valid at any position. That
//! lets proptest shrink a failure to the few steps that matter.

mod http;
mod keys;
mod scenario;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

pub(crate) use scenario::{SECRET_CORE, dependencies, scenario};

#[derive(Clone, Debug)]
pub(crate) struct StepSpec {
    kind: Kind,
    after: Option<Vec<Index>>,
    reads: Option<Index>,
    /// It reads the step just before, as the steps of one job do.
    reads_previous: bool,
    /// It has no fallback for a value that its source should give.
    is_strict: bool,
    when: Option<bool>,
    tolerant: bool,
    secret: bool,
    extra_fields: bool,
    retry: Option<(u32, f64)>,
    timeout: Option<f64>,
    latency: f64,
    first_error: Option<Value>,
    /// A call goes to an HTTP API, unless it becomes a task.
    is_http: bool,
    /// Used if the step is a submit.
    keys: keys::KeySpec,
}

#[derive(Clone, Debug)]
enum Kind {
    Call { idempotent: bool, refusals: u32 },
    Task { polls: u32, interval: f64 },
    Poll(Polling),
    Pages { cursor: bool, idempotent: bool },
    Download { expired: bool },
    Save(&'static str),
    ForEach(u32, u32, Vec<StepSpec>),
}

impl Kind {
    fn is_submit(&self) -> bool {
        match self {
            Self::Call { idempotent, .. } | Self::Pages { idempotent, .. } => !idempotent,
            other => matches!(other, Self::Task { .. }),
        }
    }
}

#[derive(Clone, Debug)]
struct Polling {
    waits: u32,
    until: bool,
    intervals: Vec<f64>,
    backoff: bool,
    timeout: f64,
}

fn leaf_kind(always_succeeds: bool) -> impl Strategy<Value = Kind> {
    let timeouts = if always_succeeds {
        vec![900.0]
    } else {
        vec![3.0, 4.0, 10.0, 60.0]
    };
    let intervals = vec(select(vec![0.5, 1.0, 2.0, 7.0]), 1..3);
    let polling = (0..6u32, any::<[bool; 2]>(), intervals, select(timeouts));
    let formats = vec!["json", "jsonl", "text", "base64", "block"];
    prop_oneof![
        4 => (prop::bool::weighted(0.35), select(vec![0, 0, 0, 1, 2]))
            .prop_map(|(idempotent, refusals)| Kind::Call { idempotent, refusals }),
        1 => (0..3u32, select(vec![0.5, 2.0]))
            .prop_map(|(polls, interval)| Kind::Task { polls, interval }),
        3 => polling.prop_map(|(waits, [until, backoff], intervals, timeout)| {
            Kind::Poll(Polling { waits, until, intervals, backoff, timeout })
        }),
        1 => any::<[bool; 2]>().prop_map(|[cursor, idempotent]| Kind::Pages { cursor, idempotent }),
        2 => prop::bool::weighted(0.3)
            .prop_map(move |expired| Kind::Download { expired: expired && !always_succeeds }),
        1 => select(formats).prop_map(Kind::Save),
    ]
}

fn step_spec(
    kind: impl Strategy<Value = Kind>,
    always_succeeds: bool,
) -> impl Strategy<Value = StepSpec> {
    let errors = vec![
        json!({"http": 503}),
        json!({"http": 429, "retryAfterSec": 3}),
        json!({"http": 403}),
        json!({"http": 424}),
        json!({"rpcError": -32601}),
        json!({"drop": true}),
        json!({"fault": "failed"}),
        json!({"fault": "protocol"}),
        json!({"content": {"status": "failed"}}),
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
        prop::bool::weighted(0.3),
        any::<[bool; 2]>(),
    );
    let error_handling = (
        prop::bool::weighted(0.2),
        weighted(0.2, (3..6u32, select(vec![0.1, 2.0]))),
        weighted(0.2, select(vec![5.0, 30.0])),
    );
    let server = (
        prop::bool::weighted(0.3),
        select(vec![0.0, 0.0, 0.5, 1.0, 2.0, 3.0]),
        weighted(0.15, select(errors)),
    );
    let call = (prop::bool::weighted(0.4), keys::key_spec());
    let parts = (kind, order, error_handling, server, call);
    parts.prop_map(
        move |(kind, order, error_handling, server, call)| StepSpec {
            kind,
            after: order.0,
            reads: order.1,
            reads_previous: order.4[0],
            is_strict: order.4[1] || always_succeeds,
            when: order.2,
            extra_fields: order.3,
            tolerant: error_handling.0 && !always_succeeds,
            retry: error_handling.1,
            timeout: error_handling.2.filter(|_| !always_succeeds),
            secret: server.0,
            is_http: call.0,
            keys: call.1,
            latency: server.1,
            first_error: server.2.filter(|_| !always_succeeds),
        },
    )
}

/// With `always_succeeds`, only an injected fault can fail a step, and no step has `onError`.
pub(crate) fn pipeline(always_succeeds: bool) -> impl Strategy<Value = Vec<StepSpec>> {
    let each = (
        0..4u32,
        1..4u32,
        vec(step_spec(leaf_kind(always_succeeds), always_succeeds), 1..4),
    )
        .prop_map(|(items, concurrency, steps)| Kind::ForEach(items, concurrency, steps));
    vec(
        step_spec(
            prop_oneof![4 => leaf_kind(always_succeeds), 1 => each],
            always_succeeds,
        ),
        1..7,
    )
}
