//! Files in a request's body.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Request, Update};

use super::{Api, accepting, merged};
use crate::loopback::Loopback;
use crate::mcp::rig::assert_fault;

/// More than the buffers of two sockets hold.
const LARGE: u64 = 64 << 20;

fn put() -> Value {
    json!({"method": "PUT", "url": "/up", "body": {"$file": "in"}})
}

/// Uploads a large file to a server that has read the request's head when `serve` takes over.
fn upload_to<T: Send + 'static>(
    serve: impl FnOnce(&mut BufReader<TcpStream>, File) -> T + Send + 'static,
) -> (Api, Value, JoinHandle<T>) {
    let api = Api::at(&accepting());
    let file = File::create(api.folder.path().join("in")).unwrap();
    file.set_len(LARGE).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/up", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        (&mut socket)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        serve(&mut socket, file)
    });
    (api, merged(put(), &json!({"url": url})), server)
}

fn answer(socket: &mut BufReader<TcpStream>, status: u16) {
    let response = format!("HTTP/1.1 {status} X\r\nContent-Length: 5\r\n\r\nwords");
    socket.get_mut().write_all(response.as_bytes()).unwrap();
}

fn drain(socket: &mut impl Read) -> u64 {
    io::copy(&mut socket.take(LARGE), &mut io::sink()).unwrap()
}

#[test]
fn files_arrive_whole_with_a_length_and_progress() {
    let server = accepting();
    let api = Api::at(&server);
    let content: Vec<u8> = (0..1_500_007_u32).map(|at| (at % 251) as u8).collect();
    fs::write(api.folder.path().join("in"), &content).unwrap();
    fs::write(api.folder.path().join("empty"), "").unwrap();
    api.response(put());
    let length = content.len() as u64;
    let whole = Update::Bytes {
        received: length,
        total: Some(length),
    };
    assert_eq!(api.client.updates().last(), Some(&whole));
    assert!(server.seen()[0].body == content);

    let form = json!({"a": {"$file": "empty"}, "b": {"$file": "in"}, "c": "last"});
    api.response(json!({"method": "POST", "url": "/up", "multipart": form}));
    let body = &server.seen()[1].body;
    let start = memchr::memmem::find(body, &content).unwrap();
    let rest = String::from_utf8_lossy(&body[start + content.len()..]);
    assert!(
        rest.contains("name=\"c\"\r\n\r\nlast") && rest.ends_with("--\r\n"),
        "{rest}"
    );

    api.response(merged(put(), &json!({"body": {"$file": "empty"}})));
    assert_eq!(server.seen()[2].header("content-length"), Some("0"));
}

#[test]
fn a_redirected_upload_starts_again() {
    let server = Loopback::start(|seen, wire| match seen.target.starts_with("/v1/up") {
        true => wire.reply(307, &[("Location", "/there")], ""),
        false => wire.reply(200, &[], &seen.body),
    });
    let api = Api::at(&server);
    fs::write(api.folder.path().join("in"), "content").unwrap();
    assert_eq!(api.response(put())["body"], "content");
}

#[test]
fn a_file_that_is_unreadable_or_has_changed_is_not_sent() {
    let server = accepting();
    let api = Api::at(&server);
    let path = api.folder.path().join("in");
    assert_fault(
        api.send(put()),
        Cause::Upload,
        "cannot upload in: No such file",
    );
    fs::write(&path, "one").unwrap();
    api.response(put());
    let Update::Validator(validator) = api.client.updates().remove(0) else {
        panic!("the validator comes first");
    };
    let mut again = api.request(&put());
    if let Request::Http(call) = &mut again {
        Arc::make_mut(call).validator = validator;
    }
    api.client.send(again.clone()).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_fault(api.client.send(again), Cause::Upload, "in has changed");
    assert_eq!(server.seen().len(), 2);
}

#[test]
fn a_file_that_changes_on_the_way_never_arrives_whole() {
    for length in [LARGE + 1, 1] {
        let (api, step, server) = upload_to(move |socket, file| {
            file.set_len(length).unwrap();
            drain(socket)
        });
        assert_fault(
            api.send(step),
            Cause::Lost,
            "changed while it was being sent",
        );
        assert!(server.join().unwrap() < LARGE);
    }
}

#[test]
fn an_early_refusal_shows_the_servers_answer() {
    for hangs_up in [true; 20].into_iter().chain([false]) {
        let (api, step, _server) = upload_to(move |socket, _| {
            io::copy(&mut socket.take(1 << 20), &mut io::sink()).unwrap();
            answer(socket, 413);
            (!hangs_up).then(|| socket.get_ref().try_clone())
        });
        let response = api.response(step);
        assert_eq!(
            (&response["status"], &response["body"]),
            (&json!(413), &json!("words"))
        );
    }
}

#[test]
fn an_early_success_still_gets_the_whole_file() {
    let (api, step, server) = upload_to(|socket, _| {
        answer(socket, 202);
        drain(socket)
    });
    assert_eq!(api.response(step)["status"], 202);
    assert!(api.client.warnings().is_empty());
    drop(api);
    assert_eq!(server.join().unwrap(), LARGE);

    let (api, step, _server) = upload_to(|socket, _| answer(socket, 202));
    api.response(step);
    assert!(api.client.warnings()[0].contains("without taking the whole request"));
}

#[test]
fn a_connection_that_breaks_in_an_upload_may_have_run() {
    let (api, step, _server) = upload_to(|_, _| ());
    assert_fault(api.send(step), Cause::Lost, "no HTTP reply");
}
