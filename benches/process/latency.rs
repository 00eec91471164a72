//! Short runs, where starting up is most of the time.

use std::process::Command;

use serde_json::json;
use stepgraph_benches::{api_envelope, envelope};

use crate::measure::{Scratch, compare, from_environment, print_verdict};
use crate::server::Server;
use crate::tools::Tools;

const ROUNDS: usize = 300;
/// A short run must also be faster than curl's three requests.
const MEMORY_TARGET_MIB: f64 = 16.0;
const RUN: &str = "run job.json job --output file";

const PYTHON_CLIENT: &str = "
import asyncio, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

async def main():
    async with streamable_http_client(sys.argv[1]) as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        print((await session.call_tool('submit', {'name': 'a'})).content[0].text)

asyncio.run(main())
";

/// One curl process on one connection, with no handshake and nothing parsed.
fn curl_three_requests(scratch: &Scratch, server: &Server) -> Command {
    let mut curl = scratch.command("curl", "");
    for (tool, arguments) in [
        ("submit", json!({"name": "a"})),
        ("status", json!({"jobId": "a"})),
    ] {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        curl.args(["-sSf", "--json", &call.to_string(), &server.url(), "--next"]);
    }
    curl.args([
        "-sSf",
        "-o",
        "file",
        &format!("{}/file/1024", server.origin),
    ]);
    curl
}

pub(crate) fn three_steps() {
    let server = Server::start(Tools::instant(1024), None);
    let cases = [
        ("in memory", Scratch::in_memory(), server.url()),
        (
            "in memory, handshake revision",
            Scratch::in_memory(),
            format!("{}/handshake", server.origin),
        ),
        ("on disk", Scratch::on_disk(), server.url()),
    ];
    for (place, scratch, url) in cases {
        scratch.write(
            "job.json",
            &envelope(&url, stepgraph_benches::three_steps("$flag.name")),
        );
        compare_with_curl(place, &scratch, curl_three_requests(&scratch, &server));
    }
}

pub(crate) fn three_requests() {
    let server = Server::start(Tools::instant(0), None);
    let origin = &server.origin;
    let requests = format!(
        r#"-sSf --json {{"name":"a"}} {origin}/jobs --next -sSf {origin}/jobs/a --next -sSf -o file {origin}/file/1024"#
    );
    let envelope = api_envelope(origin, stepgraph_benches::three_requests());
    for (place, scratch) in [
        ("in memory", Scratch::in_memory()),
        ("on disk", Scratch::on_disk()),
    ] {
        scratch.write("job.json", &envelope);
        compare_with_curl(place, &scratch, scratch.command("curl", &requests));
    }
}

/// Measures the `job.json` in `scratch`, and prints whether it meets the target.
fn compare_with_curl(place: &str, scratch: &Scratch, mut curl: Command) {
    let mut ours = scratch.stepgraph(RUN);
    let label = format!("{place}, against curl");
    let ratio = compare(&label, ROUNDS, &mut ours, &mut curl, || ());
    let peak = scratch.highest_peak_mib(&ours, 21);
    print_verdict(
        &format!("faster than curl, in at most {MEMORY_TARGET_MIB} MiB"),
        ratio < 1.0 && peak <= MEMORY_TARGET_MIB,
    );
}

pub(crate) fn catalogue() {
    let (server, scratch) = (
        Server::start(Tools::instant(1024), None),
        Scratch::in_memory(),
    );
    let lone = envelope(&server.url(), stepgraph_benches::three_steps("$flag.name"));
    scratch.write("job.json", &lone);
    scratch.write("all.json", &stepgraph_benches::catalogue(&lone, 300));
    let mut among_many = scratch.stepgraph(&RUN.replace("job.json", "all.json"));
    compare(
        "one of 300, against alone",
        ROUNDS,
        &mut among_many,
        &mut scratch.stepgraph(RUN),
        || (),
    );
}

pub(crate) fn one_call() {
    let (server, scratch) = (Server::start(Tools::instant(0), None), Scratch::in_memory());
    let url = format!("{}/handshake", server.origin);
    let peers = from_environment("STEPGRAPH_BENCH_PEERS");
    let npm = |program: &str, words: String| {
        scratch.command(peers.join("npm/node_modules/.bin").join(program), &words)
    };
    let mut python = scratch.command(peers.join("python/bin/python"), "-c");
    python.args([PYTHON_CLIENT, &url]);
    let others = [
        (
            "the MCP Inspector",
            npm(
                "mcp-inspector",
                format!(
                    "--cli {url} --transport http --method tools/call --tool-name submit --tool-arg name=a"
                ),
            ),
        ),
        (
            "mcporter",
            npm(
                "mcporter",
                format!(
                    r#"call --http-url {url} --allow-http --tool submit --args {{"name":"a"}}"#
                ),
            ),
        ),
        ("a Python SDK script", python),
    ];
    for (name, mut theirs) in others {
        let mut ours = scratch.stepgraph(&format!(r#"call {url} submit --json {{"name":"a"}}"#));
        compare(
            &format!("against {name}"),
            21,
            &mut ours,
            &mut theirs,
            || (),
        );
    }
}
