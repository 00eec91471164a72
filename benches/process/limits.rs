//! Each stated limit from just below and just past, under a cap on memory and time.

use std::fs;
use std::time::Instant;

use serde_json::{Value, json};
use stepgraph_benches::{chain, envelope};

use crate::measure::{Scratch, last_number};
use crate::server::Server;
use crate::tools::Tools;

const MIB: usize = 1 << 20;
const CAP: &str = "--format %M --output peak timeout 60 prlimit --data=2147483648";

pub(crate) fn all() {
    let (server, scratch) = (Server::start(Tools::instant(0), None), Scratch::in_memory());
    let job = |steps: Value| envelope(&server.url(), steps).to_string();
    let padded = |size: usize| {
        let text = job(chain(1));
        format!("{text}{}", " ".repeat(size - text.len()))
    };
    let items = |count: usize| {
        job(json!([{"tool": "submit", "forEach": vec![0; count], "args": {"name": "${index}"}}]))
    };
    let reply = |tool: &str, amount: usize| {
        job(json!([{"tool": tool, "args": {"amount": amount}, "idempotent": true}]))
    };
    let nested = |depth: usize| {
        job(json!([{"tool": "sized", "args": {"x": "HERE"}}])).replace(
            "\"HERE\"",
            &("[".repeat(depth - 6) + &"]".repeat(depth - 6)),
        )
    };
    let path = |path: &str| {
        job(
            json!([{"tool": "nested", "args": {"amount": 100}}, {"tool": "sized", "args": {"x": {"$first": [path, 0]}}}]),
        )
    };
    let endless_line = json!({"mcpServers": {"s": {"command": "sh", "args": ["-c", "printf '{\"a\":\"'; tr '\\0' x </dev/zero"]}},
        "toolOverrides": {"job": {}}});
    let redirects = json!([{"type": "download", "downloadURLField": format!("{}/file/loop", server.origin), "outputFlag": "output"}]);
    let cases = [
        ("an envelope of 32 MiB", padded(32 * MIB), None),
        ("a byte more", padded(32 * MIB + 1), Some("32 MiB")),
        ("100,000 steps", job(chain(100_000)), None),
        ("a step more", job(chain(100_001)), Some("100000")),
        ("100,000 items", items(100_000), None),
        ("an item more", items(100_001), Some("100000")),
        ("an envelope 128 deep", nested(128), None),
        ("a level more", nested(129), Some("128")),
        ("a reply 127 deep", reply("nested", 125), None),
        ("a reply 129 deep", reply("nested", 127), Some("128")),
        (
            "a reply just under 128 MiB",
            reply("sized", 128 * MIB - 200),
            None,
        ),
        (
            "a reply just over",
            reply("sized", 128 * MIB),
            Some("128 MiB"),
        ),
        ("two `..`", path("$step.0.content..*..a"), None),
        ("three `..`", path("$step.0.content..*..*..a"), Some("`..`")),
        (
            "a nested filter",
            path("$step.0.content[?@[?@>1]]"),
            Some("filter"),
        ),
        ("an endless SSE event", reply("endless", 0), Some("128 MiB")),
        (
            "an endless stdio line",
            endless_line.to_string(),
            Some("128 MiB"),
        ),
        ("a redirect loop", job(redirects), Some("more than 10")),
    ];
    let wrong = cases
        .into_iter()
        .filter(|(label, text, named)| !ends_as_expected(&scratch, label, text, *named))
        .count();
    assert_eq!(wrong, 0, "some limits do not behave as documented");
}

/// A run has to succeed, or else end with an error that holds `named`.
fn ends_as_expected(scratch: &Scratch, label: &str, envelope: &str, named: Option<&str>) -> bool {
    fs::write(scratch.path("job.json"), envelope).unwrap();
    let start = Instant::now();
    let output = scratch
        .under("time", CAP, &scratch.stepgraph("run job.json job"))
        .output()
        .unwrap();
    let (seconds, peak) = (
        start.elapsed().as_secs_f64(),
        last_number(&scratch.path("peak")) / 1024.0,
    );
    let (exit, stderr) = (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&output.stderr),
    );
    println!("  {label}: exit {exit} after {seconds:.2} s, peak {peak:.0} MiB");
    let right = named.map_or(exit == 0, |named| {
        (1..=5).contains(&exit) && stderr.replace(',', "").contains(named)
    });
    if !right {
        println!("    WRONG: {stderr:.600}");
    }
    right
}
