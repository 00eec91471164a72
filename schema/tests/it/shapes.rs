use serde_json::{Value, json};
use stepgraph_schema::{Envelope, Server};

use crate::support::*;

fn listed(url: &str, metadata: Value, overlay: Value) -> Value {
    json!({
        "server": {"name": "Some name", "remotes": [{"type": "streamable-http", "url": url}]},
        "_meta": {"com.dingtalk.mcp.registry/metadata": metadata, "com.dingtalk.mcp.registry/cli": overlay},
    })
}

fn sheet() -> Value {
    json!({"id": "sheet", "prefixes": ["sheet"], "toolOverrides": {"sheet_list_rows": {"group": "a.b"}}})
}

fn all_words(envelope: &Envelope) -> Vec<String> {
    let commands = envelope.commands().into_iter();
    commands
        .map(|command| command.unwrap().words().join(" "))
        .collect()
}

#[test]
fn each_shape_gives_the_same_call() {
    let url = "https://example.com/mcp?key=1";
    let mut bare = sheet();
    bare["mcpServers"] = json!({"other": {"command": "x"}, "sheet": {"url": url}});
    let manifest = json!({"name": "p", "mcpServers": {"sheet": {"type": "streamable-http", "endpoint": url, "cli": sheet()}}});
    let one = listed(url, json!({}), sheet());
    for (file, words) in [
        (json!({"servers": [one]}), "sheet a b list-rows"),
        (manifest, "sheet a b list-rows"),
        (one, "a b list-rows"),
        (bare, "a b list-rows"),
    ] {
        let envelope = parse(file).unwrap();
        assert!(envelope.check().is_empty(), "{}", envelope.check());
        assert_eq!(all_words(&envelope), [words]);
        let command = envelope.command(&["sheet", "a", "b", "list-rows"]).unwrap();
        let call = call(&command.pipeline().steps[0]);
        assert_eq!(&*call.tool().unwrap().name, "sheet_list_rows");
        assert_eq!(
            envelope.server(&call.tool().unwrap().server, &()).unwrap(),
            Server::http(url)
        );
    }
}

#[test]
fn a_list_keeps_the_newest_active_version_of_each_overlay() {
    let envelope = parse(json!({"servers": [
        listed("http://old", json!({"updatedAt": "2026-01-01T09:00:00+08:00"}), sheet()),
        listed("http://new", json!({"updatedAt": "2026-01-01T02:00:00Z"}), sheet()),
        listed("http://gone", json!({"updatedAt": "2027-01-01T00:00:00Z", "status": "deleted"}), sheet()),
        listed("http://skipped", json!({}), json!({"id": "x", "skip": true, "toolOverrides": {"t": {}}})),
    ]}))
    .unwrap();
    assert_eq!(all_words(&envelope), ["sheet a b list-rows"]);
    assert_eq!(
        envelope.server("sheet", &()).unwrap(),
        Server::http("http://new")
    );
}

#[test]
fn overlays_merge_nest_hide_and_redirect() {
    let overlays = [
        json!({"id": "a", "command": "doc", "aliases": ["d"], "toolOverrides": {
            "read": {"cliAliases": ["cat"]}, "gone": {"hidden": true}, "old": {"redirectTo": "doc read"},
            "far": {"serverOverride": "c"}},
            "hintCommands": {"show": {"target": "doc read"}}}),
        json!({"id": "b", "command": "doc", "toolOverrides": {"write": {}}}),
        json!({"id": "c", "parent": "doc", "hidden": true, "toolOverrides": {"add": {}}}),
        json!({"id": "wiki", "redirectTo": "doc"}),
    ];
    let envelope =
        parse(json!({"servers": overlays.map(|overlay| listed("http://h", json!({}), overlay))}))
            .unwrap();
    for (words, server) in [
        ("d cat", "a"),
        ("doc write", "b"),
        ("doc c add", "c"),
        ("doc far", "c"),
    ] {
        assert_eq!(
            envelope
                .invoke(words.split(' '), &())
                .unwrap()
                .command
                .server(),
            server
        );
    }
    assert!(!all_words(&envelope).contains(&"doc c add".to_owned()));
    for (words, code, text) in [
        ("doc gone", 2, "there is no command `doc gone`"),
        ("doc raed", 2, "did you mean `read`?"),
        ("doc show --x", 2, "Please use: doc read"),
        (
            "doc old --x",
            0,
            "This command has moved. Please use: doc read",
        ),
        ("wiki any words", 0, "Please use: doc"),
        ("doc", 2, "name a command"),
        ("doc --help", 0, "write"),
    ] {
        let error = envelope.invoke(words.split(' '), &()).unwrap_err();
        assert_eq!(error.exit_code(), code, "{words}");
        assert_has(error, text);
    }
}

#[test]
fn a_manifest_may_keep_its_overlay_in_a_file() {
    let manifest =
        json!({"mcpServers": {"tool": {"type": "stdio", "command": "bin/run", "cli": "cli.json"}}})
            .to_string();
    let world = FakeHost(&[("plug/cli.json", r#"{"toolOverrides": {"ping": {}}}"#)]);
    let envelope = Envelope::parse_with("plug/plugin.json", manifest.as_bytes(), &world).unwrap();
    assert_eq!(all_words(&envelope), ["tool ping"]);
    assert_eq!(
        envelope.server("tool", &()).unwrap(),
        Server::stdio("plug/bin/run", [""; 0])
    );
    assert_has(parse(manifest).unwrap_err(), "cannot read `./cli.json`");
}

#[test]
fn a_broken_command_or_overlay_leaves_its_neighbours_usable() {
    let envelope = parse(json!({"servers": [
        7,
        listed("http://h", json!({}), json!({"id": "bad", "toolOverrides": []})),
        listed("http://h", json!({}), json!({"id": "worse", "toolOverrides": "x"})),
        listed("http://h", json!({}), json!({"id": "ok", "toolOverrides": {"a": {"flags": 3}, "b": {}, "c": null}})),
    ]}))
    .unwrap();
    assert_eq!(sent(&envelope, "ok b"), json!({}));
    assert_has(
        refusal(&envelope, "ok a"),
        "expected an object, found a number",
    );
    assert_has(
        refusal(&envelope, "worse x"),
        "an object with a member for each command",
    );
    assert_eq!(envelope.check().errors(), 4);
}

#[test]
fn a_file_as_editors_save_it_reads_like_a_clean_one() {
    let clean = r#"{"toolOverrides":{"go":{"pipeline":[{"tool":"é//","pollUntilField":"s","pollUntilValue":1,"pollIntervalSec":3}]}}}"#;
    let saved = "// note\r\n{\"TOOLOVERRIDES\": {\"go\": {/* a\r\nb */ \"Pipeline\": [\r\n{\"Tool\": \"\\u00e9//\", \
                 \"polluntilfield\": \"s\", \"pollUntilValue\": 1, \"pollIntervalSec\": \"3\",},],},},}\r\n";
    let utf8 = format!("\u{feff}{saved}");
    let utf16: Vec<u8> = utf8.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = format!("{:?}", only_command(&parse(clean).unwrap()).pipeline());
    for bytes in [saved.as_bytes(), utf8.as_bytes(), &utf16] {
        let command = only_command(&Envelope::parse("e.json", bytes).unwrap());
        assert_eq!(format!("{:?}", command.pipeline()), expected);
    }
}

#[test]
fn a_file_without_commands_says_what_it_lacks() {
    assert_has(
        parse(json!({"mcpServers": {"a": {"url": "http://h"}}})).unwrap_err(),
        "--mcp-config",
    );
    assert_has(
        parse(json!({"toolOverides": {"a": {}}})).unwrap_err(),
        "did you mean `toolOverrides`?",
    );
    assert_has(parse("null").unwrap_err(), "expected an object");
}

#[test]
fn the_server_is_the_steps_then_the_override_then_the_id_then_the_only_one() {
    let server_of = |mut overlay: Value, names: &[&str], command: Value| {
        overlay["mcpServers"] = names
            .iter()
            .map(|name| (*name, json!({"command": "x"})))
            .collect();
        overlay["toolOverrides"] = json!({"go": command});
        let command = parse(overlay).unwrap().command(&[]);
        command.map(|command| {
            call(&command.pipeline().steps[0])
                .tool()
                .unwrap()
                .server
                .to_string()
        })
    };
    let step = json!({"serverOverride": "b", "pipeline": [{"tool": "t", "server": "c"}]});
    assert_eq!(
        server_of(json!({"id": "a"}), &["a", "b", "c"], step).unwrap(),
        "c"
    );
    assert_eq!(
        server_of(
            json!({"id": "a"}),
            &["a", "b"],
            json!({"serverOverride": "b"})
        )
        .unwrap(),
        "b"
    );
    assert_eq!(
        server_of(json!({"id": "b"}), &["a", "b"], json!({})).unwrap(),
        "b"
    );
    assert_eq!(
        server_of(json!({"id": "x"}), &["a"], json!({})).unwrap(),
        "a"
    );
    assert_eq!(server_of(json!({}), &[], json!({})).unwrap(), "default");
    assert_has(
        server_of(json!({}), &["a", "b"], json!({})).unwrap_err(),
        "does not say which to use",
    );
}
