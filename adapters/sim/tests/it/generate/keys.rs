//! The idempotency key and the lookup of a generated submit.

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(super) struct KeySpec {
    /// Where an HTTP call carries its idempotency key, and for how many seconds that is valid.
    key: Option<(&'static str, u32)>,
    lookup: Option<LookupSpec>,
}

#[derive(Clone, Debug)]
struct LookupSpec {
    settle: u32,
    resend: bool,
    /// After a scripted error, the scripted lookup finds the job.
    finds: bool,
}

pub(super) fn key_spec() -> impl Strategy<Value = KeySpec> {
    let key = (
        select(vec!["arg", "header", "query"]),
        select(vec![86_400, 86_400, 600, 4]),
    );
    let lookup = (select(vec![1, 5, 30]), any::<[bool; 2]>());
    let lookup = lookup.prop_map(|(settle, [resend, finds])| LookupSpec {
        settle,
        resend,
        finds,
    });
    (weighted(0.4, key), weighted(0.4, lookup)).prop_map(|(key, lookup)| KeySpec { key, lookup })
}

impl KeySpec {
    /// Adds the fields to a tool call, and returns the reply to its lookup, which may list `job`.
    pub(super) fn apply(
        &self,
        step: &mut Value,
        is_http: bool,
        job: Option<Value>,
    ) -> Option<Value> {
        if let Some((place, valid)) = self.key {
            let place = if is_http { place } else { "arg" };
            step["idempotencyKey"] = json!({place: "once", "validSec": valid});
        }
        let lookup = self.lookup.as_ref()?;
        step["lookup"] = json!({
            "keyArg": "tag",
            "tool": format!("{}-list", step["tool"].as_str().unwrap()),
            "args": {"tag": "$key", "item": step["args"]["item"]},
            "found": "$reply.jobs[?@.tag == $key].job",
            "settleSec": lookup.settle,
            "resend": lookup.resend,
        });
        let jobs = job.filter(|_| lookup.finds).into_iter();
        let jobs: Vec<_> = jobs
            .map(|job| json!({"tag": "${key}", "job": job}))
            .collect();
        Some(json!({"content": {"jobs": jobs}}))
    }
}
