//! Pipelines that use every feature, with servers that answer them.
//!
//! A pipeline is drawn as a list of [`Spec`]s, any of which is valid at any position. That lets
//! proptest shrink a failure to the few steps that matter.

mod write;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

pub(crate) use write::{SECRET_CORE, scenario};

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    kind: Kind,
    after: Option<Vec<Index>>,
    reads: Option<Index>,
    when: Option<bool>,
    tolerant: bool,
    secret: bool,
    ornate: bool,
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
        2 => prop::bool::weighted(0.3)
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
        ornate: order.3,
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
