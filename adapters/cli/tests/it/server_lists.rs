//! A server list with many commands, from the command line to the wire.

use serde_json::{Value, json};

use crate::rig::{Answer, HttpServer, Sandbox};

fn listed(url: &str, id: &str, commands: &Value) -> Value {
    json!({
        "server": {"name": id, "remotes": [{"type": "streamable-http", "url": url}]},
        "_meta": {"com.dingtalk.mcp.registry/cli":
            {"id": id, "prefixes": [id], "toolOverrides": commands}},
    })
}

fn server_list(diary: &str, shop: &str) -> Value {
    let events = json!({
        "diary_add": {"group": "event", "bodyWrapper": "Event", "flags": {
            "startTime": {"alias": "start", "transform": "iso8601_to_millis"},
            "guests": {"transform": "csv_to_array"},
            "visible": {"alias": "private", "type": "bool", "transform": "invert_bool"},
            "room": {"mapsTo": "place.room"},
            "_trace": {"alias": "trace"},
        }},
        "diary_export": {"flags": {
            "format": {"transform": "enum_map", "transformArgs": {"ics": 1, "csv": 2}},
            "fields": {"transform": "csv_to_array"},
            "timeout": {"type": "int", "default": 30},
            "token": {},
        }},
    });
    let orders = json!({"shop_add": {"group": "order", "flags": {
        "sku": {"transform": "string_to_int64"},
        "extras": {"transform": "json_parse"},
        "note": {"transform": "file_read"},
    }}});
    json!({"servers": [listed(diary, "diary", &events), listed(shop, "shop", &orders)]})
}

#[test]
fn each_command_sends_its_arguments_to_its_own_server() {
    let [diary, shop] = [(); 2].map(|()| HttpServer::start(|_| Answer::content(json!({"n": 1}))));
    let sandbox = Sandbox::with(&server_list(&diary.url, &shop.url));
    sandbox.write("note.txt", "no onions");
    for (line, server, tool, sent) in [
        (
            "diary event add --start 2026-03-01T09:30:00+08:00 --guests a,b --private --room 4 --trace t",
            &diary,
            "diary_add",
            json!({"_trace": "t", "Event": {"startTime": 1_772_328_600_000_u64,
                   "guests": ["a", "b"], "visible": false, "place": {"room": "4"}}}),
        ),
        (
            "diary export --format csv --fields id,title --timeout 5 --token next",
            &diary,
            "diary_export",
            json!({"format": 2, "fields": ["id", "title"], "timeout": 5, "token": "next"}),
        ),
        (
            r#"shop order add --sku 9007199254740993 --extras {"gift":true} --note note.txt"#,
            &shop,
            "shop_add",
            json!({"sku": 9_007_199_254_740_993_u64, "extras": {"gift": true}, "note": "no onions"}),
        ),
    ] {
        let ran = sandbox.run(["run", "e.json"].into_iter().chain(line.split(' ')));
        assert_eq!(ran.exits(0).json(), json!({"n": 1}), "{line}");
        assert_eq!(diary.count(tool) + shop.count(tool), 1, "{line}");
        let call = &server.seen(tool)[0];
        assert_eq!((call.args(), call.header("authorization")), (&sent, None));
    }
}
