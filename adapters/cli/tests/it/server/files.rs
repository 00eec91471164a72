//! Where a served call may write, and what a client may read.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::client::{Client, assert_holds};
use crate::rig::{Answer, FILE, HttpServer, Sandbox, export_command, export_envelope, job};

fn read(client: &mut Client, uri: &Value) -> Value {
    client.request("resources/read", json!({"uri": uri}))
}

#[test]
fn a_saved_file_comes_back_as_a_link_that_can_be_read() {
    let server = HttpServer::start(job);
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::serving(&sandbox);
    let link = client.call("export", json!({"output": "q 3/"}))["content"][1].take();
    assert_eq!(link["type"], "resource_link");
    assert_eq!(link["name"], "report.csv");
    assert_eq!(link["size"], FILE.len());
    assert_holds(link["uri"].as_str().unwrap(), "/files/q%203/report.csv");
    let contents = read(&mut client, &link["uri"])["result"]["contents"].take();
    assert_eq!(
        contents,
        json!([{"uri": link["uri"], "mimeType": "text/csv", "text": FILE}])
    );
    let listed = client.request("resources/list", json!({}));
    assert_eq!(listed["result"]["resources"][0]["uri"], link["uri"]);

    fs::write(sandbox.path("files/q 3/report.csv"), b"\xff\0").unwrap();
    assert_eq!(
        read(&mut client, &link["uri"])["result"]["contents"][0]["blob"],
        "/wA="
    );
}

#[test]
fn a_client_from_before_links_gets_the_uri_as_text() {
    let server = HttpServer::start(job);
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::start(&sandbox, &["serve", "--output-dir", "files", "e.json"]);
    client.initialize("2024-11-05");
    let block = client.call("export", json!({}))["content"][1].take();
    assert_eq!(block["type"], "text");
    assert_eq!(
        read(&mut client, &block["text"])["result"]["contents"][0]["text"],
        FILE
    );
}

#[test]
fn only_what_a_call_saved_can_be_read() {
    let server = HttpServer::start(job);
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    sandbox.write("files/older.txt", "private");
    let mut client = Client::serving(&sandbox);
    let uri = client.call("export", json!({}))["content"][1]["uri"].take();
    for name in ["older.txt", "../e.json"] {
        let other = uri.as_str().unwrap().replace("report.csv", name);
        assert_eq!(read(&mut client, &other.into())["error"]["code"], -32002);
    }

    let saved = sandbox.path("files/report.csv");
    fs::File::create(&saved).unwrap().set_len(33 << 20).unwrap();
    assert_holds(&read(&mut client, &uri)["error"].to_string(), "32 MiB");
    fs::remove_file(&saved).unwrap();
    symlink(sandbox.path("e.json"), &saved).unwrap();
    assert_holds(
        &read(&mut client, &uri)["error"].to_string(),
        "symbolic link",
    );
}

#[test]
fn an_output_that_leaves_the_directory_is_refused_before_anything_is_sent() {
    let server = HttpServer::start(job);
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    sandbox.write("outside/kept.txt", "OLD");
    fs::create_dir(sandbox.path("files")).unwrap();
    for (link, target) in [
        ("folder", ""),
        ("file", "kept.txt"),
        ("dangling", "new.txt"),
    ] {
        symlink(
            sandbox.path("outside").join(target),
            sandbox.path("files").join(link),
        )
        .unwrap();
    }
    let absolute = sandbox.path("outside/kept.txt");
    let mut client = Client::serving(&sandbox);
    for output in [
        absolute.to_str().unwrap(),
        "../outside/",
        "a/../../outside/kept.txt",
        "folder",
        "folder/",
        "./folder/deeper/x.csv",
        "file",
        "dangling",
    ] {
        assert_holds(
            &client.refusal("export", json!({"output": output})),
            "output directory",
        );
    }
    assert!(server.is_untouched());
    assert_eq!(sandbox.list("outside"), ["kept.txt"]);
    assert_eq!(sandbox.read("outside/kept.txt"), "OLD");
}

#[test]
fn a_file_name_from_the_caller_stays_inside() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["pipeline"][2]["filename"] = "$flag.node".into();
    let sandbox = Sandbox::with(&envelope);
    sandbox.write("kept.txt", "OLD");
    let mut client = Client::serving(&sandbox);
    symlink(sandbox.path("kept.txt"), sandbox.path("files/link.txt")).unwrap();
    client.call("export", json!({"node": "../kept.txt"}));
    assert_eq!(sandbox.list("files").len(), 2);
    assert_holds(
        &client.refusal("export", json!({"node": "link.txt"})),
        "symbolic link",
    );
    assert_eq!(sandbox.read("kept.txt"), "OLD");
}

#[test]
fn a_link_that_appears_during_the_job_is_not_followed() {
    let sandbox = Sandbox::new();
    sandbox.write("outside/kept.txt", "OLD");
    let (outside, folder) = (sandbox.path("outside"), sandbox.path("files/late"));
    let server = HttpServer::start(move |request| {
        if request.name == "status" {
            let _ = fs::remove_dir(&folder);
            symlink(&outside, &folder).unwrap();
        }
        job(request)
    });
    sandbox.write("e.json", export_envelope(&server.url).to_string());
    let text = Client::serving(&sandbox).refusal("export", json!({"output": "late/"}));
    assert_holds(&text, "symbolic link");
    assert_eq!(sandbox.list("outside"), ["kept.txt"]);
}

#[test]
fn without_an_output_directory_nothing_is_written() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "GET" => Answer::DROP,
        _ => job(request),
    });
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["flags"]["output"]["default"] = "out/".into();
    let sandbox = Sandbox::with(&envelope);
    let mut client = Client::connect(&sandbox, &["serve", "e.json"]);
    assert_holds(
        &client.refusal("export", json!({"output": "x"})),
        "`output`",
    );
    let result = client.call("export", json!({}))["structuredContent"].take();
    assert_holds(
        &result["downloads"][0]["downloadUrl"].to_string(),
        "/report.csv",
    );
    assert_eq!(server.count("GET"), 0);
    assert_eq!(sandbox.list(""), ["e.json"]);
}
