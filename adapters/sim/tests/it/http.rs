//! Scenarios and scripts with HTTP calls, keys, lookups and cancel calls.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stepgraph_engine::{Clock, Driver, Machine, Plan};
use stepgraph_schema::Envelope;
use stepgraph_sim::{Response, Scenario, Script, ScriptedTransport, VirtualClock};

use crate::{FIXTURES, assert_contains, assert_passes, parse, with_requests, with_steps};

pub(crate) fn submit() -> Value {
    json!({"id": "submit", "method": "POST", "url": "/jobs", "json": {"n": 1}})
}

pub(crate) fn submit_with_lookup() -> Value {
    let lookup = json!({"keyArg": "tag", "url": "/jobs", "query": {"tag": "$key"},
                        "found": "$reply.data[?@.tag == $key]"});
    with(submit(), "lookup", lookup)
}

/// A poll of the job of `submit`, which times out after 10 s.
pub(crate) fn wait() -> Value {
    json!({"id": "wait", "url": "/jobs/${step.submit.id}", "pollUntilField": "status",
           "pollUntilValue": "done", "pollTimeoutSec": 10,
           "cancel": {"method": "POST", "url": "/jobs/${step.submit.id}/cancel"}})
}

/// A job that never ends, but can be cancelled.
pub(crate) fn endless_job(expect: Value) -> Value {
    let requests = json!({
        "submit": {"content": {"id": "J1"}},
        "wait": {"content": {"status": "running"}},
        "wait.cancel": {"http": 204},
    });
    with_requests(json!([submit(), wait()]), requests, expect)
}

pub(crate) fn with(mut object: Value, field: &str, value: Value) -> Value {
    object[field] = value;
    object
}

fn verdict(scenario: &Value) -> String {
    parse(scenario).unwrap().check().to_string()
}

#[test]
fn the_second_release_of_the_format_still_passes() {
    let scenario = Scenario::load(format!("{FIXTURES}/scenario-v2.json"));
    let verdict = scenario.unwrap().check();
    assert!(verdict.passed(), "{verdict}");
}

#[test]
fn a_reply_has_a_status_headers_and_a_body() {
    let reply =
        json!({"http": 201, "text": "a,b", "headers": {"X-N": "${args.json.n}", "Via": ["a", 2]}});
    let raw = json!({"status": 201, "headers": {"x-n": "1", "via": "a, 2"}, "url": "https://api.invalid/jobs"});
    let expect = json!({"result": {"content": "a,b", "raw": raw}});
    let mut scenario = with_requests(json!([submit()]), json!({"submit": reply}), expect);
    scenario["envelope"]["toolOverrides"]["job"]["result"] =
        json!({"content": "$step.0.content", "raw": "$step.0.raw"});
    assert_passes(&scenario);
}

#[test]
fn the_engine_judges_each_kind_of_reply() {
    let refusal = json!({"error": {"message": "too long"}});
    for (reply, exit, words) in [
        (
            json!({"http": 422, "content": refusal}),
            1,
            "HTTP 422: too long",
        ),
        (json!({"http": 401, "message": "who?"}), 4, "HTTP 401: who?"),
        (json!({"http": 500}), 6, "HTTP 500"),
        (json!({"http": 404, "redirected": true}), 6, "redirected"),
        (json!({"drop": true}), 6, "may or may not"),
        (json!({"noConnection": true}), 3, "refused"),
        (json!({"fault": "upload"}), 5, "Put the file back"),
    ] {
        let expect = json!({"exit": exit, "errorContains": words});
        assert_passes(&with_requests(
            json!([submit()]),
            json!({"submit": reply}),
            expect,
        ));
    }
    let accepted = json!([{"url": "/jobs", "acceptStatus": [404]}]);
    assert_passes(&with_requests(
        accepted,
        json!({"0": {"http": 404}}),
        json!({"exit": 0}),
    ));
}

#[test]
fn a_call_without_replies_is_named_as_a_scenario_must_name_it() {
    let unnamed = json!({"url": "/jobs"});
    for (step, requests, words) in [
        (
            submit(),
            json!({}),
            "the HTTP call `submit` (POST /jobs); add one under `requests`",
        ),
        (
            unnamed,
            json!({}),
            "`0` (GET /jobs), which is named by its index because its step has no `id`",
        ),
        (
            submit(),
            json!({"submit": {"args": {"json.n": 2}, "http": 200}}),
            "the arguments of the HTTP call `submit`",
        ),
        (
            submit_with_lookup(),
            json!({"submit": {"drop": true}}),
            "`submit.lookup`",
        ),
    ] {
        let scenario = with_requests(json!([step]), requests, json!({"exit": 0}));
        assert_contains(&verdict(&scenario), &["no outcome", words]);
    }
}

#[test]
fn mistakes_in_requests_are_refused() {
    for (requests, words) in [
        (json!({"sumbit": {"http": 200}}), "did you mean `submit`?"),
        (
            json!({"submit.cancel": {"http": 200}}),
            "no HTTP call of this name",
        ),
        (json!({"submit": {"http": 99}}), "not an HTTP status"),
        (
            json!({"submit": {"rpcError": 1}}),
            "`rpcError` is no reply for `requests`",
        ),
        (
            json!({"submit": {"drop": true, "headers": {"a": "b"}}}),
            "`headers` has no meaning",
        ),
        (
            json!({"submit": {"content": 1, "text": "1"}}),
            "cannot be both",
        ),
    ] {
        let scenario = with_requests(json!([submit()]), requests, json!({"exit": 0}));
        assert_contains(&parse(&scenario).unwrap_err(), &[words]);
    }
    let tools = json!({"t": {"http": 500, "content": {}}});
    let scenario = with_steps(json!([{"tool": "t"}]), tools, json!({"exit": 0}));
    assert_contains(&parse(&scenario).unwrap_err(), &["cannot be both"]);
}

#[test]
fn a_download_goes_by_its_path_and_passes_its_checksum() {
    let download = json!({"type": "download", "server": "api", "url": "/files/a.csv",
                          "md5": "0".repeat(32), "outputFlag": "out"});
    let expect = json!({"downloads": 2, "files": ["out/a.csv"]});
    let scenario = with_requests(json!([download]), json!({}), expect);
    let replies = json!([{"url": "/files/a.csv", "http": 503}, {"url": "/files/a.csv", "size": 9}]);
    assert_passes(&with(scenario, "downloads", replies));
}

#[test]
fn a_slow_upload_makes_progress_and_needs_no_file() {
    let step = json!({"method": "POST", "url": "/files", "timeoutSec": 5});
    for (body, exit) in [(json!({"$file": "absent.bin"}), 0), (json!("text"), 6)] {
        let steps = json!([with(step.clone(), "body", body)]);
        let requests = json!({"0": {"http": 201, "afterSec": 60}});
        assert_passes(&with_requests(steps, requests, json!({"exit": exit})));
    }
}

/// A list whose link has expired, beside another call that the download reads.
pub(crate) fn renewal() -> Value {
    let steps = json!([
        {"id": "other", "url": "/other"},
        {"id": "list", "url": "/files"},
        {"forEach": "$step.list.links", "type": "download", "outputFlag": "out",
         "url": {"$first": ["$step.other.link", "$item"]}},
    ]);
    let requests = json!({
        "other": {"content": {}},
        "list": [{"content": {"links": ["old.csv"]}}, {"content": {"links": ["new.csv"]}}],
    });
    let expect = json!({"calls": {"other": 1, "list": 2}, "files": ["out/0-new.csv"]});
    let downloads = json!([{"url": "https://api.invalid/old.csv", "http": 403}]);
    with(
        with_requests(steps, requests, expect),
        "downloads",
        downloads,
    )
}

#[test]
fn a_link_is_renewed_from_the_replies_of_the_call_that_gave_it() {
    assert_passes(&renewal());
}

#[test]
fn a_reply_quotes_the_key_wherever_it_was_sent() {
    for (field, body, place) in [
        ("json", json!({}), json!({"header": "Idempotency-Key"})),
        ("json", json!({}), json!({"query": "key"})),
        ("json", json!({}), json!({"arg": "meta.key"})),
        ("form", json!({"a": 1}), json!({"arg": "key"})),
        ("multipart", json!({"a": 1}), json!({"arg": "key"})),
    ] {
        let step = json!({"method": "POST", "url": "/jobs", field: body, "idempotencyKey": place,
                          "retry": {"attempts": 2},
                          "lookup": {"url": "/jobs", "found": "$reply.data[?@.key == $key]"}});
        let requests =
            json!({"0": {"drop": true}, "0.lookup": {"content": {"data": [{"key": "${key}"}]}}});
        let expect = json!({"exit": 0, "calls": {"0": 2, "0.lookup": 1}});
        assert_passes(&with_requests(json!([step]), requests, expect));
    }
}

#[test]
fn a_lookup_that_is_a_tool_stands_under_tools_and_each_item_has_its_own_key() {
    let lookup = json!({"keyArg": "tag", "tool": "list", "found": "$reply.jobs[?@.tag == $key]"});
    let steps = json!([{"forEach": [1, 2], "tool": "start", "lookup": lookup}]);
    let tools =
        json!({"start": {"drop": true}, "list": {"content": {"jobs": [{"tag": "${key}"}]}}});
    let expect =
        json!({"exit": 0, "calls": {"start": 2, "list": 2}, "args": {"start": {"tag": "${key}"}}});
    assert_passes(&with_steps(steps, tools, expect));
}

#[test]
fn the_key_placeholder_stays_text_for_a_step_without_a_key() {
    let steps = json!([{"tool": "a"}, {"tool": "b", "args": {"x": "$step.0.text"}}]);
    let tools = json!({"a": {"text": "${key}"}, "b": {"args": {"x": "${key}"}, "text": "ok"}});
    assert_passes(&with_steps(steps, tools, json!({"exit": 0})));
}

#[test]
fn jobs_are_cancelled_only_for_the_causes_given() {
    let left = json!({"exit": 124, "jobs": ["J1"], "cancelled": [], "calls": {"wait.cancel": 0}});
    assert_passes(&with(
        endless_job(left.clone()),
        "cancelOn",
        json!("failure"),
    ));
    let cancelled =
        json!({"exit": 124, "jobs": [], "cancelled": ["J1"], "calls": {"wait.cancel": 1}});
    assert_passes(&with(endless_job(cancelled), "cancelOn", json!("timeout")));
    let wrong = verdict(&with(endless_job(left), "cancelOn", json!("timeout")));
    assert_contains(
        &wrong,
        &[
            r#"jobs[0]: expected "J1""#,
            r#"cancelled[0]: expected nothing"#,
        ],
    );

    let interrupted = endless_job(json!({"exit": 130, "cancelled": ["J1"]}));
    let interrupted = with(interrupted, "interruptAtSec", json!(3));
    assert_passes(&with(interrupted, "cancelOn", json!(["interrupt"])));
}

#[test]
fn a_cancel_call_is_told_from_a_poll_with_the_same_method() {
    let job = "/jobs/${step.submit.id}";
    for (poll, cancel) in [
        (json!({"url": job}), json!({"url": format!("{job}/cancel")})),
        (json!({"url": format!("{job}/status")}), json!({"url": job})),
        (
            json!({"url": job, "json": {"do": "status"}}),
            json!({"url": job, "json": {"do": "stop"}}),
        ),
        (
            json!({"url": job}),
            json!({"url": job, "query": {"force": 1}}),
        ),
    ] {
        let mut step = with(wait(), "cancel", with(cancel, "method", json!("POST")));
        step["method"] = json!("POST");
        step.as_object_mut()
            .unwrap()
            .extend(poll.as_object().unwrap().clone());
        let mut scenario = endless_job(json!({"calls": {"wait": 6, "wait.cancel": 1}}));
        scenario["envelope"]["toolOverrides"]["job"]["pipeline"][1] = step;
        assert_passes(&with(scenario, "cancelOn", json!("timeout")));
    }
}

/// A call that becomes a task which never ends, and is cancelled after a signal.
pub(crate) fn cancelled_task() -> Value {
    let tools = json!({"t": {"task": {"id": "t1"}}});
    let expect = json!({"exit": 130, "jobs": [], "cancelled": ["t1"]});
    let mut scenario = with_steps(json!([{"tool": "t"}]), tools, expect);
    scenario["tasks"] = json!({"t1": {"task": {"status": "working"}}});
    with(
        with(scenario, "interruptAtSec", json!(5)),
        "cancelOn",
        json!("interrupt"),
    )
}

#[test]
fn a_task_is_cancelled() {
    assert_passes(&cancelled_task());
}

#[test]
fn a_detached_run_stops_where_only_waiting_is_left() {
    let expect = json!({"exit": 75, "elapsedSec": 0, "jobs": ["J1"], "calls": {"wait": 1}});
    assert_passes(&with(endless_job(expect), "detach", json!(true)));
}

#[test]
fn a_timeline_shows_calls_lookups_and_cancellations() {
    let scenario = Scenario::load(format!("{FIXTURES}/scenario-v2.json")).unwrap();
    let mut timeline = String::new();
    let _ = scenario.trace(|line| timeline.extend([line, "\n"]));
    let lines = [
        r#"> POST /jobs {"name":"a","tag":""#,
        r#"< HTTP 201 {"id":"job-a"}"#,
        r#"< HTTP 404 "no such page""#,
        "> lookup: GET /jobs?tag=",
        r#"< HTTP 200, Location a.csv {"status":"done"}"#,
        "> cancel: DELETE /jobs/job-b\n",
        "< HTTP 202\n",
        "its job is cancelled",
    ];
    assert_contains(&timeline, &lines);
}

#[test]
fn a_script_answers_http_calls_under_a_hosts_own_driver() {
    let mut envelope = endless_job(Value::Null)["envelope"].take();
    envelope["toolOverrides"]["job"]["result"] = json!("$step.submit.raw.status");
    let envelope = Envelope::parse("e.json", envelope.to_string().as_bytes()).unwrap();
    let call = envelope.invoke(["job"], &()).unwrap();
    let busy = Response::http(429, Some(Duration::from_secs(3)));
    let running = Response::content(json!({"status": "running"})).header("Retry-After", "5");
    let script = Script::new()
        .request(
            "submit",
            [busy, Response::content(json!({"id": "J1"})).status(201)],
        )
        .request(
            "wait",
            [running, Response::content(json!({"status": "done"}))],
        );
    let clock = VirtualClock::new();
    let transport = ScriptedTransport::new(&clock, &script).command(&call.command);
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs.clone(), 0).unwrap();

    let report = clock
        .block_on(Driver::new(&clock, &transport).run(machine))
        .unwrap();

    assert_eq!((report.result, report.elapsed.as_secs()), (json!(201), 8));
    assert_eq!(transport.traffic().unwrap().calls("submit"), 2);
    let start_of_2030 = SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000);
    assert_eq!(clock.system_time(), Some(start_of_2030 + report.elapsed));
}

#[test]
fn a_doubt_is_dated_by_the_scenarios_now() {
    let scenario = with_requests(
        json!([submit()]),
        json!({"submit": {"drop": true}}),
        json!({"exit": 6}),
    );
    let scenario = parse(&with(scenario, "now", json!("1970-01-02T00:00:00Z"))).unwrap();
    let run = scenario
        .simulation()
        .unwrap()
        .run(scenario.script())
        .unwrap();
    let day = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400);
    assert_eq!(run.report.doubts[0].sent, Some(day));
}
