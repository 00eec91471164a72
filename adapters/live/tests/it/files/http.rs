//! The HTTP client, as a download sees it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use smol::future::FutureExt;
use stepgraph_engine::{Cause, Fault, Reply, Request};

use super::{BODY, Folder, download, storage, target, whole};
use crate::loopback::Loopback;
use crate::mcp::rig::{assert_fault, finish, until};

fn with_header(url: String, name: &str, value: &str) -> Result<Reply, Fault> {
    let headers = vec![(name.to_owned(), value.to_owned())];
    Folder::new()
        .client
        .send(Request::download(url, headers, target("f"), None))
}

/// Answers with exactly these bytes, and closes.
fn raw(response: &'static str) -> (Folder, Result<Reply, Fault>) {
    let server = Loopback::start(move |_, wire| {
        wire.write(response);
        wire.hang_up();
    });
    let folder = Folder::new();
    let outcome = folder.get(&server.url("/"), "f");
    (folder, outcome)
}

#[test]
fn a_signed_url_arrives_as_written_also_after_a_redirect() {
    const SIGNED: &str = "/a/../b//%2e%2E/c?sig='x'%2f+%zz&=";
    let server = Loopback::start(|seen, wire| match seen.target.as_str() {
        "/start" => wire.reply(302, &[("Location", SIGNED)], "moved"),
        _ => wire.reply(200, &[], BODY),
    });
    for start in [SIGNED, "/start"] {
        assert_eq!(Folder::new().get(&server.url(start), "f"), whole("f"));
        assert_eq!(server.seen().pop().unwrap().target, SIGNED);
    }
}

#[test]
fn headers_follow_a_redirect_only_within_their_origin() {
    let other = storage(&[]);
    let away = other.url("/");
    let server = Loopback::start(move |seen, wire| match seen.target.as_str() {
        "/one" => wire.reply(301, &[("Location", "two")], ""),
        _ => wire.reply(307, &[("Location", &away)], ""),
    });
    let url = server.url("/one").replace("//", "//me:p%40ss@");
    assert_eq!(with_header(url, "X-Key", " secret\n"), whole("f"));
    let (second, last) = (&server.seen()[1], &other.seen()[0]);
    assert_eq!(second.header("x-key"), Some("secret"));
    assert_eq!(
        server.seen()[0].header("authorization"),
        Some("Basic bWU6cEBzcw==")
    );
    assert_eq!(
        (last.header("x-key"), last.header("authorization")),
        (None, None)
    );
}

#[test]
fn ten_redirects_are_followed_and_no_more() {
    let server = Loopback::start(|seen, wire| match seen.target[1..].parse::<u8>().unwrap() {
        0 => wire.reply(200, &[], BODY),
        left => wire.reply(302, &[("Location", &format!("/{}", left - 1))], ""),
    });
    assert_eq!(Folder::new().get(&server.url("/10"), "f"), whole("f"));
    let outcome = Folder::new().get(&server.url("/11"), "f");
    assert_fault(outcome, Cause::Unusable, "more than 10 times");
}

#[test]
fn only_http_and_https_are_fetched() {
    for url in ["file:///f", "ftp://127.0.0.1/f", "f.csv?sig=hidden", ""] {
        let fault = assert_fault(Folder::new().get(url, "f"), Cause::Unusable, "https://");
        assert!(!fault.message.contains("hidden"));
    }
    let (_, outcome) = raw("HTTP/1.1 302 Found\r\nLocation: file:///f\r\n\r\n");
    assert_fault(outcome, Cause::Unusable, "redirects to a bad address");
}

#[test]
fn a_header_that_cannot_be_sent_is_named_without_its_value() {
    let server = storage(&[]);
    for (name, value) in [
        ("X", "hidden\r\nY: 1"),
        ("X", "hidden é"),
        ("X é", ""),
        ("Content-Length", "9"),
    ] {
        let fault = assert_fault(
            with_header(server.url("/"), name, value),
            Cause::Unusable,
            name,
        );
        assert!(!fault.message.contains("hidden"));
    }
    assert!(server.seen().is_empty());
}

#[test]
fn any_status_is_reported_as_it_is_and_its_body_is_not_saved() {
    for status in [304, 404, 499, 520, 599, 999] {
        let server = Loopback::start(move |_, wire| wire.reply(status, &[("X", "é")], "error"));
        let folder = Folder::new();
        let outcome = folder.get(&server.url("/"), "out/");
        assert_fault(outcome, Cause::Http(status), &status.to_string());
        assert_eq!(folder.list(""), [""; 0]);
    }
}

#[test]
fn a_success_that_brings_no_file_leaves_the_old_one() {
    for (status, body, cause) in [
        (202, "still working", Cause::NotSent),
        (204, "", Cause::Http(204)),
        (205, "", Cause::Http(205)),
    ] {
        let server =
            Loopback::start(move |_, wire| wire.reply(status, &[("Retry-After", "7")], body));
        let folder = Folder::new();
        std::fs::write(folder.path("f"), "OLD").unwrap();
        let fault = assert_fault(folder.get(&server.url("/"), "f"), cause, "file");
        assert_eq!(fault.retry_after, Some(Duration::from_secs(7)));
        assert_eq!(folder.read("f"), "OLD");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date_by_the_servers_clock() {
    for (value, seconds) in [
        ("7", Some(7)),
        ("Wed, 21 Oct 2015 07:29:30 GMT", Some(90)),
        ("Wed, 21 Oct 2015 07:00:00 GMT", Some(0)),
        ("-1", None),
        ("NaN", None),
        ("soon", None),
    ] {
        let headers = [
            ("Retry-After", value),
            ("Date", "Wed, 21 Oct 2015 07:28:00 GMT"),
        ];
        let server = Loopback::start(move |_, wire| wire.reply(429, &headers, ""));
        let fault = Folder::new().get(&server.url("/"), "f").unwrap_err();
        assert_eq!(
            fault.retry_after,
            seconds.map(Duration::from_secs),
            "{value}"
        );
    }
}

#[test]
fn every_framing_of_a_body_is_read() {
    for response in [
        "HTTP/1.0 200 OK\r\n\r\n0123456789",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n0123456789",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n0123\r\n6\r\n456789\r\n0\r\nX: y\r\n\r\n",
    ] {
        let (folder, outcome) = raw(response);
        assert_eq!((outcome, folder.read("f")), (whole("f"), BODY.into()));
    }
}

#[test]
fn a_broken_reply_saves_nothing() {
    for (response, cause) in [
        ("", Cause::Lost),
        ("HTTP/1.1 200 OK\r\nContent-", Cause::Lost),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n0123\r\n",
            Cause::Lost,
        ),
        ("SSH-2.0-OpenSSH\r\n", Cause::Protocol),
        (
            "HTTP/1.1 206 OK\r\nContent-Range: bytes 4-9/10\r\n\r\n456789",
            Cause::Protocol,
        ),
    ] {
        let (folder, outcome) = raw(response);
        assert_fault(outcome, cause, "127.0.0.1");
        assert_eq!(folder.list(""), [""; 0], "{response}");
    }
}

#[test]
fn a_compressed_body_is_saved_with_a_warning() {
    let (folder, server) = (Folder::new(), storage(&[("Content-Encoding", "gzip")]));
    assert_eq!(folder.get(&server.url("/"), "f"), whole("f"));
    assert!(folder.client.warnings()[0].contains("gzip"));
}

#[test]
fn connections_are_used_again() {
    let connections = Arc::new(Mutex::new(HashSet::new()));
    let noted = Arc::clone(&connections);
    let server = Loopback::start(move |seen, wire| {
        noted.lock().unwrap().insert(thread::current().id());
        match seen.target.as_str() {
            "/f" => wire.reply(200, &[], BODY),
            _ => wire.reply(302, &[("Location", "/f")], "moved"),
        }
    });
    let folder = Folder::new();
    for _ in 0..10 {
        assert_eq!(folder.get(&server.url("/"), "f"), whole("f"));
    }
    // A loaded machine may pause for longer than a connection is kept.
    assert!(connections.lock().unwrap().len() <= 3);
}

#[test]
fn a_connection_that_the_server_closed_while_idle_is_not_used() {
    let ((idle, is_idle), (closed, is_closed)) = (mpsc::channel(), mpsc::channel());
    let is_idle = Mutex::new(is_idle);
    let server = Loopback::start(move |_, wire| {
        wire.reply(200, &[], BODY);
        is_idle.lock().unwrap().recv().unwrap();
        wire.hang_up();
        closed.send(()).unwrap();
    });
    let folder = Folder::new();
    for _ in 0..3 {
        assert_eq!(folder.get(&server.url("/"), "f"), whole("f"));
        idle.send(()).unwrap();
        is_closed.recv().unwrap();
    }
}

#[test]
fn dropping_a_request_closes_its_socket() {
    let (closed, is_closed) = mpsc::channel();
    let server = Loopback::start(move |_, wire| {
        wire.wait_for_hang_up();
        closed.send(()).unwrap();
    });
    let folder = Folder::new();
    let quiet = folder.client.begin(download(&server.url("/"), "f", None));
    finish(async { panic!("{:?}", quiet.await) }.or(until(|| !server.seen().is_empty())));
    is_closed.recv_timeout(Duration::from_secs(120)).unwrap();
}
