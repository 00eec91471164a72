//! A tool can start its job and then raise or relay any JSON-RPC error. None proves "not run".

use serde_json::json;
use stepgraph_engine::{Cause, Update};

use super::rig::*;
use super::stdio::ShellServer;

const CODES: [i64; 10] = [
    -32700, -32600, -32601, -32602, -32603, -32000, -32001, -32020, -32021, -32022,
];

#[test]
fn over_http_the_call_is_sent_once_and_may_have_run() {
    let protocols: [fn(&mut Exchange<'_>); 2] = [|x| x.stateless(), |x| x.handshake()];
    for respond in protocols {
        for (status, code) in [200, 400, 404]
            .into_iter()
            .flat_map(|status| CODES.map(|code| (status, code)))
        {
            let server = serve(move |x| match x.method.as_str() {
                "tools/call" => x.fail(status, code, "Bad Request: No valid session ID provided"),
                _ => respond(x),
            });
            let client = Client::at(&server);
            assert_fault(client.call("a"), Cause::Rpc(code), "No valid");
            assert_eq!(received(&server, "tools/call").len(), 1, "{status} {code}");
            assert_eq!(client.updates().pop(), Some(Update::Sending));
        }
    }
}

#[test]
fn over_stdio_the_call_may_have_run_and_the_process_is_kept() {
    for code in CODES {
        let server = ShellServer::new(&format!("call() {{ refuse {code}; }}; serve"));
        for _ in 0..2 {
            assert_fault(server.client.call("a"), Cause::Rpc(code), "no");
        }
        assert_eq!(server.count("tools/call"), 2);
        assert_eq!(server.lines("pids").len(), 1);
    }
}

#[test]
fn a_failure_to_list_tools_after_a_header_mismatch_does_not_clear_the_call() {
    for status in [401, 503] {
        let first = First::default();
        let server = serve(move |x| match x.method.as_str() {
            "tools/call" => x.fail(400, -32020, "mismatch"),
            "tools/list" if !first.time() => x.status(status),
            _ => x.stateless(),
        });
        let client = Client::at(&server);
        assert_fault(client.call("a"), Cause::Rpc(-32020), "mismatch");
        assert_eq!(client.updates().pop(), Some(Update::Sending));
    }
}

#[test]
fn a_poll_that_finds_another_revision_goes_on_after_a_new_detection() {
    let first = First::default();
    let server = serve_calls(move |x| match first.time() {
        true => x.fail(400, -32022, "unsupported"),
        false => x.result(&done()),
    });
    let client = Client::at(&server);
    assert_fault(
        client.send(repeatable_call("a")),
        Cause::Lost,
        "unsupported",
    );
    assert_done(client.send(repeatable_call("a")));
    assert_eq!(received(&server, "server/discover").len(), 2);
}

#[test]
fn a_tools_result_is_no_refusal_under_any_status() {
    for status in [403, 429] {
        let server = serve_calls(move |x| {
            let body = x.response(&json!({"isError": true})).to_string();
            x.wire.reply(status, &[], body);
        });
        assert_fault(Client::at(&server).call("a"), Cause::Protocol, "isError");
    }
}

#[test]
fn an_error_whose_body_is_cut_may_be_the_tools() {
    let server = serve(|x| match x.method.as_str() {
        "tools/call" => {
            x.wire.stream(
                404,
                &[
                    ("Content-Type", "application/json"),
                    ("Content-Length", "90"),
                ],
            );
            x.wire.write("{");
        }
        _ => x.handshake(),
    });
    assert_fault(Client::at(&server).call("a"), Cause::Protocol, "404");
}
