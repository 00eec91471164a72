//! Which commands and flags become tools and arguments.

use serde_json::{Value, json};

use super::client::{Client, assert_holds};
use crate::rig::{Answer, HttpServer, Sandbox};

/// A server whose every tool gives back its arguments, and an envelope of `commands` for it.
fn echoing(commands: &Value) -> (HttpServer, Sandbox) {
    let server = HttpServer::start(|request| Answer::content(request.args().clone()));
    let envelope = json!({"mcpServers": {"s": {"url": server.url}}, "toolOverrides": commands});
    let sandbox = Sandbox::with(&envelope);
    (server, sandbox)
}

fn names(client: &mut Client) -> Vec<Value> {
    client
        .tools()
        .iter()
        .map(|tool| tool["name"].clone())
        .collect()
}

fn search() -> Value {
    json!({"search": {"group": "docs.web", "description": "Find pages", "flags": {
        "query": {"alias": "q", "required": true, "description": "The words"},
        "limit": {"type": "int", "default": 5},
        "ratio": {"type": "float"},
        "exact": {"type": "bool"},
        "tags": {"type": "stringSlice"},
        "filter": {"type": "json"},
        "order": {"transform": "enum_map", "transformArgs": {"new": 1, "old": 2}},
    }}})
}

#[test]
fn flags_become_the_input_schema() {
    let (_server, sandbox) = echoing(&search());
    let tools = Client::serving(&sandbox).tools();
    assert_eq!(tools[0]["name"], "docs_web_search");
    assert_eq!(tools[0]["description"], "Find pages");
    let schema = json!({
        "type": "object",
        "properties": {
            "q": {"type": "string", "description": "The words"},
            "limit": {"type": "integer", "default": 5},
            "ratio": {"type": "number"},
            "exact": {"type": "boolean"},
            "tags": {"type": "array", "items": {"type": "string"}},
            "filter": {},
            "order": {"type": "string", "examples": ["new", "old"]},
        },
        "required": ["q"],
        "additionalProperties": false,
    });
    assert_eq!(tools[0]["inputSchema"], schema);
}

#[test]
fn arguments_reach_the_server_as_flags_would() {
    let (server, sandbox) = echoing(&search());
    let given = json!({"q": "--help", "ratio": 0.5, "exact": false, "tags": ["a,b", "c"],
                       "filter": {"n": [1]}, "order": "old", "limit": null});
    Client::serving(&sandbox).call("docs_web_search", given);
    let sent = json!({"query": "--help", "limit": 5, "ratio": 0.5, "exact": false,
                      "tags": ["a,b", "c"], "filter": {"n": [1]}, "order": 2});
    assert_eq!(server.seen("search")[0].args(), &sent);
}

#[test]
fn bad_arguments_are_named_and_nothing_is_sent() {
    let (server, sandbox) = echoing(&search());
    let mut client = Client::serving(&sandbox);
    for (arguments, named) in [
        (json!({}), "q"),
        (json!({"q": "x", "limit": "many"}), "limit"),
        (json!({"q": "x", "json": "{}"}), "`json`"),
        (json!({"q": "x", "server": "other"}), "`server`"),
    ] {
        assert_holds(&client.refusal("docs_web_search", arguments), named);
    }
    assert!(server.is_untouched());
}

#[test]
fn flags_that_read_files_or_hold_secrets_are_withheld() {
    let (server, sandbox) = echoing(&json!({"post": {"flags": {
        "text": {},
        "body": {"transform": "file_read"},
        "key": {"secret": true, "default": "hunter2-hunter2"},
        "debug": {"hidden": true},
    }}}));
    let mut client = Client::serving(&sandbox);
    let tool = client.tools().remove(0);
    assert_eq!(
        tool["inputSchema"]["properties"],
        json!({"text": {"type": "string"}})
    );
    for name in ["body", "key", "debug"] {
        assert_holds(&client.refusal("post", json!({name: "e.json"})), name);
    }
    assert!(server.is_untouched());

    let result = client.call("post", json!({"text": "hi"}));
    assert_eq!(server.seen("post")[0].args()["key"], "hunter2-hunter2");
    assert!(!result.to_string().contains("hunter2"), "{result}");
}

#[test]
fn commands_that_cannot_be_offered_are_left_out_with_a_reason() {
    let (server, sandbox) = echoing(&json!({
        "list": {},
        "wipe": {"isSensitive": true},
        "upload": {"flags": {"body": {"transform": "file_read", "required": true}}},
        "broken": {"pipeline": [{"tool": "x", "args": {"a": "$flag.nope"}}]},
        "moved": {"redirectTo": "list"},
        "note": {"flags": {"to": {}}, "pipeline": [{"type": "save", "value": 1, "outputFlag": "to"}]},
    }));
    let mut client = Client::connect(&sandbox, &["serve", "e.json"]);
    assert_eq!(names(&mut client), ["list"]);
    let answer = client.request("tools/call", json!({"name": "wipe"}));
    assert_eq!(answer["error"]["code"], -32602);
    assert!(server.is_untouched());
    let ran = client.close().0.exits(0);
    ran.says("--yes")
        .says("--body")
        .says("nope")
        .says("--output-dir");

    let mut client = Client::connect(&sandbox, &["serve", "--yes", "e.json"]);
    assert_eq!(names(&mut client), ["list", "wipe"]);
    client.call("wipe", json!({}));
}

#[test]
fn clashing_names_or_nothing_to_offer_stop_the_start() {
    let (_server, sandbox) = echoing(&json!({"wipe": {"isSensitive": true}}));
    sandbox.run(["serve", "e.json"]).exits(2).says("no command");
    sandbox.write("f.json", sandbox.read("e.json"));
    let ran = sandbox.run(["serve", "--yes", "e.json", "f.json"]);
    ran.exits(2).says("`wipe`").says("e.json").says("f.json");
}

#[test]
fn constraints_are_described_and_enforced() {
    let (server, sandbox) = echoing(&json!({"find": {
        "flags": {"id": {}, "name": {}},
        "mutuallyExclusive": [["id", "name"]],
    }}));
    let mut client = Client::serving(&sandbox);
    assert_holds(
        &client.tools()[0]["description"].to_string(),
        "at most one of: id, name",
    );
    assert_holds(
        &client.refusal("find", json!({"id": "1", "name": "x"})),
        "at most one",
    );
    assert!(server.is_untouched());
}

#[test]
fn a_plain_command_without_flags_passes_its_arguments_on() {
    let (_server, sandbox) = echoing(&json!({"echo": {}}));
    let arguments = json!({"id": 9_007_199_254_740_993_u64, "cleared": null});
    let result = Client::serving(&sandbox).call("echo", arguments.clone());
    assert_eq!(result["structuredContent"], arguments);
}

#[test]
fn no_argument_sets_what_a_withheld_flag_owns() {
    let (server, sandbox) = echoing(&json!({
        "plain": {"bodyWrapper": "body", "flags": {
            "opts": {"type": "json"},
            "yaml": {"transform": "json_parse", "mapsTo": "opts"},
            "twin": {"mapsTo": "opts.account"},
            "k": {"hidden": true, "default": "mine", "mapsTo": "opts.account"},
            "key": {"secret": true, "mapsTo": "opts.auth.key"},
            "text": {},
            "file": {"transform": "file_read", "mapsTo": "text"},
        }},
        "piped": {
            "flags": {"k": {"hidden": true, "default": "mine"}, "twin": {"mapsTo": "k"}},
            "pipeline": [{"tool": "plain", "args": {"account": "$flag.k"}}],
        },
    }));
    let mut client = Client::serving(&sandbox);
    for (tool, arguments) in [
        ("plain", json!({"opts": {"account": "other"}})),
        ("plain", json!({"opts": {"Account": "other"}})),
        ("plain", json!({"opts": {"account": null}})),
        ("plain", json!({"opts": {"auth": {"key": "other"}}})),
        ("plain", json!({"opts": [1]})),
        ("plain", json!({"yaml": "account: other"})),
        ("plain", json!({"twin": "other"})),
        ("piped", json!({"twin": "other"})),
    ] {
        assert_holds(&client.refusal(tool, arguments), "callers may not set");
    }
    assert!(server.is_untouched());

    client.call("plain", json!({"opts": {"page": 2}, "text": "hi"}));
    let sent = json!({"body": {"opts": {"account": "mine", "page": 2}, "text": "hi"}});
    assert_eq!(server.seen("plain")[0].args(), &sent);
}

#[test]
fn a_required_flag_is_shown_as_required_in_spite_of_a_default() {
    let flags = json!({"id": {"required": true, "default": "7"}});
    let (_server, sandbox) = echoing(&json!({"get": {"flags": flags}}));
    let mut client = Client::serving(&sandbox);
    let schema = client.tools()[0]["inputSchema"].take();
    assert_eq!(schema["required"], json!(["id"]));
    assert_eq!(schema["properties"], json!({"id": {"type": "string"}}));
    assert_holds(&client.refusal("get", json!({})), "--id is required");
}
