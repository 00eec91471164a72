//! A served call as a task, in both of MCP's forms.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{Client, assert_holds};
use super::slow_jobs::{SlowJobs, job_of};
use crate::rig::wait_until;

const EXTENSION: &str = "io.modelcontextprotocol/tasks";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Extension,
    Experimental,
}

fn stateless(mut params: Value, capabilities: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    params
}

impl Form {
    const ALL: [Self; 2] = [Self::Extension, Self::Experimental];

    fn request(self, client: &mut Client, method: &str, mut params: Value) -> Value {
        match self {
            Self::Extension => params = stateless(params, json!({"extensions": {EXTENSION: {}}})),
            Self::Experimental if method == "tools/call" => params["task"] = json!({"ttl": 60000}),
            Self::Experimental => {}
        }
        client.request(method, params)
    }

    /// Gives the parameters that name the task.
    fn start(self, client: &mut Client, node: &str) -> Value {
        let call = json!({"name": "export", "arguments": {"node": node}});
        let result = self.request(client, "tools/call", call)["result"].take();
        let (task, ttl) = match self {
            Self::Extension => (&result, "ttlMs"),
            Self::Experimental => (&result["task"], "ttl"),
        };
        assert_eq!(result["resultType"] == "task", self == Self::Extension);
        assert_eq!(task["status"], "working", "{result}");
        assert!(task[ttl].as_u64() >= Some(3_600_000) && task["createdAt"].is_string());
        json!({"taskId": task["taskId"]})
    }

    fn get(self, client: &mut Client, task: &Value) -> Value {
        self.request(client, "tasks/get", task.clone())["result"].take()
    }

    /// The final status and the call's result.
    fn collect(self, client: &mut Client, task: &Value) -> (Value, Value) {
        if self == Self::Experimental {
            let result = client.request("tasks/result", task.clone())["result"].take();
            assert_eq!(
                result["_meta"]["io.modelcontextprotocol/related-task"],
                *task
            );
            return (self.get(client, task)["status"].take(), result);
        }
        wait_until("the task", || self.get(client, task)["status"] != "working");
        let mut last = self.get(client, task);
        assert!(
            last["resultType"] == "complete" && last["ttlMs"] != 0,
            "{last}"
        );
        (last["status"].take(), last["result"].take())
    }
}

#[test]
fn each_revision_declares_its_own_form() {
    let jobs = SlowJobs::new();
    jobs.done.open();
    let mut client = jobs.serve_with_wait("e.json");
    let declared = client.initialize("2025-11-25")["capabilities"].take();
    assert_eq!(
        declared["tasks"],
        json!({"cancel": {}, "requests": {"tools": {"call": {}}}})
    );
    let tools = client.tools();
    assert_eq!(tools[0]["execution"]["taskSupport"], "optional");
    assert_eq!(tools[1].get("execution"), None);
    assert_eq!(
        client.request("tasks/list", json!({}))["error"]["code"],
        -32601
    );
    let found = client.request("server/discover", stateless(json!({}), json!({})));
    assert_eq!(
        found["result"]["capabilities"]["extensions"],
        json!({EXTENSION: {}})
    );

    let mut client = jobs.serve();
    let plain = client.request(
        "tools/call",
        stateless(json!({"name": "export"}), json!({})),
    );
    assert_eq!(job_of(&plain["result"]), "J0");
    let undeclared = client.request("tasks/get", stateless(json!({"taskId": "t"}), json!({})));
    assert_eq!(undeclared["error"]["code"], -32021);

    assert_eq!(
        client.initialize("2025-06-18")["capabilities"].get("tasks"),
        None
    );
    assert_eq!(client.tools()[0].get("execution"), None);
    let plain = client.request("tools/call", json!({"name": "export", "task": {}}));
    assert_eq!(job_of(&plain["result"]), "J1");
}

#[test]
fn a_task_gives_its_progress_and_its_result_also_after_a_kill() {
    for form in Form::ALL {
        let jobs = SlowJobs::new();
        let mut client = jobs.serve();
        let task = form.start(&mut client, "n1");
        wait_until("progress", || {
            let message = form.get(&mut client, &task)["statusMessage"].take();
            message
                .as_str()
                .is_some_and(|text| text.contains("RUNNING"))
        });
        client.stop(Signal::KILL);
        jobs.done.open();
        for _ in 0..2 {
            let (status, result) = form.collect(&mut jobs.serve(), &task);
            assert_eq!(
                (status, job_of(&result)),
                (json!("completed"), "J0"),
                "{form:?}"
            );
            assert_eq!(result["content"][1]["name"], "report.csv");
        }
        assert_eq!(job_of(&jobs.serve().call("export", json!({}))), "J1");
    }
}

#[test]
fn identical_tasks_are_two_jobs_until_their_client_leaves() {
    for form in Form::ALL {
        let jobs = SlowJobs::new();
        let mut client = jobs.serve();
        for job in ["J0", "J1"] {
            form.start(&mut client, "n1");
            jobs.await_poll(job);
        }
        client.close().0.exits(0);
        jobs.done.open();
        let mut client = jobs.serve();
        let task = form.start(&mut client, "n1");
        assert_eq!(job_of(&form.collect(&mut client, &task).1), "J0");
        assert_eq!(job_of(&client.call("export", json!({}))), "J1");
    }
}

#[test]
fn a_failed_job_and_a_refused_call_follow_their_form() {
    for (form, expected) in [
        (Form::Extension, "completed"),
        (Form::Experimental, "failed"),
    ] {
        let jobs = SlowJobs::new();
        jobs.done.open();
        let mut client = jobs.serve();
        let task = form.start(&mut client, "bad");
        let (status, result) = form.collect(&mut client, &task);
        assert_eq!(
            (status, &result["isError"]),
            (json!(expected), &json!(true))
        );

        let call = json!({"name": "export", "arguments": {"output": "../up"}});
        let refusal = form.request(&mut client, "tools/call", call);
        let text = match form {
            Form::Extension => &refusal["result"]["content"][0]["text"],
            Form::Experimental => &refusal["error"]["message"],
        };
        assert_holds(text.as_str().unwrap(), "inside the output directory");
        let unknown = form.request(&mut client, "tasks/get", json!({"taskId": "../lock"}));
        assert_eq!(
            (&unknown["error"]["code"], jobs.submits()),
            (&json!(-32602), 1)
        );
    }
}

#[test]
fn cancelling_a_task_cancels_its_job() {
    for form in Form::ALL {
        let jobs = SlowJobs::new();
        let mut client = jobs.serve();
        let task = form.start(&mut client, "n1");
        jobs.await_poll("J0");
        let answer = form.request(&mut client, "tasks/cancel", task.clone());
        assert_eq!(form.get(&mut client, &task)["status"], "cancelled");
        let again = form.request(&mut client, "tasks/cancel", task);
        match form {
            Form::Extension => assert_eq!(again["result"], answer["result"]),
            Form::Experimental => {
                assert_eq!(answer["result"]["status"], "cancelled");
                assert_eq!(again["error"]["code"], -32602);
            }
        }
        assert_eq!(jobs.stopped(), ["J0"]);
    }
}
