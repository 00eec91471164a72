//! Bodies that break off, and the attempts that follow.

use std::fs;

use smol::future::FutureExt;
use stepgraph_engine::{Cause, Update};
use tempfile::TempDir;

use super::{BODY, Folder, begin_body, download, whole};
use crate::loopback::{Loopback, ReceivedRequest, Wire};
use crate::mcp::rig::{assert_fault, finish, until};

const TAG: (&str, &str) = ("ETag", "\"v1\"");
const DATE: (&str, &str) = ("Last-Modified", "Wed, 21 Oct 2015 07:28:00 GMT");
const PARTIAL: &str = ".stepgraph-key.part";

/// `/cut` breaks off, `/stall` goes quiet, a request with a range goes to `ranged`.
fn server(ranged: impl Fn(&ReceivedRequest, &mut Wire) + Send + Sync + 'static) -> Loopback {
    Loopback::start(move |seen, wire| match seen.target.as_str() {
        "/cut" => begin_body(wire, &[TAG]),
        "/stall" => {
            begin_body(wire, &[TAG]);
            wire.wait_for_hang_up();
        }
        _ if seen.header("range").is_some() => ranged(seen, wire),
        _ => wire.reply(200, &[TAG], BODY),
    })
}

fn rest(_: &ReceivedRequest, wire: &mut Wire) {
    wire.reply(206, &[TAG, ("Content-Range", "bytes 4-9/10")], "456789");
}

fn cut(folder: &Folder, server: &Loopback) {
    assert_fault(
        folder.get(&server.url("/cut"), "f"),
        Cause::Lost,
        "broke off",
    );
}

fn assert_completes(folder: &Folder, server: &Loopback) {
    let again = download(&server.url("/f"), "f", Some(TAG.1));
    assert_eq!(folder.client.send(again), whole("f"));
    assert_eq!(
        (folder.read("f"), folder.list("")),
        (BODY.into(), vec!["f".into()])
    );
}

#[test]
fn a_cut_download_keeps_the_old_file_and_continues_where_it_stopped() {
    let (folder, server) = (Folder::new(), server(rest));
    fs::write(folder.path("f"), "OLD").unwrap();
    cut(&folder, &server);
    assert_eq!(folder.read("f"), "OLD");
    let (updates, total) = (folder.client.updates(), Some(10));
    assert_eq!(updates[0], Update::Validator(Some(TAG.1.into())));
    assert_eq!(updates.last(), Some(&Update::Bytes { received: 4, total }));

    assert_completes(&folder, &server);
    let [_, again] = &server.seen()[..] else {
        panic!("not two requests")
    };
    assert_eq!(again.header("range"), Some("bytes=4-"));
    assert_eq!(again.header("if-range"), Some(TAG.1));
}

#[test]
fn any_answer_to_a_range_ends_in_the_right_bytes() {
    for (status, range, tag, body) in [
        (200, "", TAG.1, BODY),
        (416, "bytes */10", TAG.1, "an error page"),
        (206, "bytes 0-9/10", TAG.1, BODY),
        (206, "bytes 2-9/10", TAG.1, "23456789"),
        (206, "bytes 6-9/10", TAG.1, "6789"),
        (206, "bytes 4-6/*", TAG.1, "456"),
        (206, "nonsense", TAG.1, "456789"),
        (206, "bytes 4-9/10", "\"v2\"", "NEWNEW"),
    ] {
        let headers = [("Content-Range", range), ("ETag", tag)];
        let server = server(move |_, wire| wire.reply(status, &headers, body));
        let folder = Folder::new();
        cut(&folder, &server);
        assert_completes(&folder, &server);
    }
}

#[test]
fn a_range_that_stops_short_is_not_the_end() {
    let server = server(|seen, wire| match seen.header("range") {
        Some("bytes=4-") => wire.reply(206, &[("Content-Range", "bytes 4-6/10")], "456"),
        _ => wire.reply(206, &[("Content-Range", "bytes 7-9/10")], "789"),
    });
    let folder = Folder::new();
    cut(&folder, &server);
    let again = download(&server.url("/f"), "f", Some(TAG.1));
    assert_fault(folder.client.send(again), Cause::Lost, "7 of 10 bytes");
    assert_completes(&folder, &server);
}

#[test]
fn an_expired_link_keeps_the_bytes_for_a_fresh_one() {
    let (folder, fresh) = (Folder::new(), server(rest));
    let expired = server(|_, wire| wire.reply(403, &[], "<Error>expired</Error>"));
    cut(&folder, &expired);
    let again = download(&expired.url("/f?sig=hidden"), "f", Some(TAG.1));
    let fault = assert_fault(folder.client.send(again), Cause::Http(403), "/f answered");
    assert!(!fault.message.contains("hidden"));
    assert_eq!(folder.read(PARTIAL), "0123");
    assert_completes(&folder, &fresh);
}

#[test]
fn only_a_strong_validator_is_reported() {
    let weak = ("ETag", "W/\"v1\"");
    for (headers, validator) in [
        (vec![DATE], Some(DATE.1)),
        (vec![TAG, DATE], Some(TAG.1)),
        (vec![weak, DATE], None),
        (vec![], None),
    ] {
        let server = Loopback::start(move |_, wire| begin_body(wire, &headers));
        let folder = Folder::new();
        let request = download(&server.url("/"), "f", Some("\"earlier\""));
        assert_fault(folder.client.send(request), Cause::Lost, "broke off");
        let reported = Update::Validator(validator.map(str::to_owned));
        assert_eq!(folder.client.updates()[0], reported);
        assert_eq!(folder.path(PARTIAL).exists(), validator.is_some());
    }
}

#[test]
fn bytes_without_a_validator_are_not_built_on() {
    let (folder, server) = (Folder::new(), server(rest));
    fs::write(folder.path(PARTIAL), "stale bytes of some other version").unwrap();
    assert_eq!(folder.get(&server.url("/f"), "f"), whole("f"));
    assert_eq!(folder.read("f"), BODY);
}

#[test]
fn a_partial_file_outlives_the_transport_only_on_request() {
    for (keep, stalls) in [(false, false), (false, true), (true, false), (true, true)] {
        let (folder, server) = (Folder::over(TempDir::new().unwrap(), keep), server(rest));
        if stalls {
            let stalled = folder
                .client
                .begin(download(&server.url("/stall"), "f", None));
            let has_begun = || fs::read(folder.path(PARTIAL)).is_ok_and(|bytes| bytes.len() == 4);
            finish(async { panic!("{:?}", stalled.await) }.or(until(has_begun)));
        } else {
            cut(&folder, &server);
        }
        drop(folder.client);
        let folder = Folder::over(folder.root, keep);
        assert_eq!(folder.path(PARTIAL).exists(), keep);
        assert_completes(&folder, &server);
        assert_eq!(server.seen()[1].header("range").is_some(), keep);
    }
}

#[test]
fn kept_partial_files_can_be_discarded() {
    let folder = Folder::over(TempDir::new().unwrap(), true);
    let server = server(rest);
    let stalled = folder
        .client
        .begin(download(&server.url("/stall"), "f", None));
    finish(async { panic!("{:?}", stalled.await) }.or(until(|| folder.path(PARTIAL).exists())));
    folder.client.transport.discard_partial_files();
    assert_eq!(folder.list(""), [""; 0]);
}

/// A file dated [`DATE`] whose first reply is cut. It is then rewritten, and keeps its date.
fn rewritten_file(first_date: &'static str) -> Loopback {
    Loopback::start(move |seen, wire| {
        let headers = [DATE, ("Date", "Wed, 21 Oct 2015 09:00:00 GMT")];
        let range = [headers[0], headers[1], ("Content-Range", "bytes 4-9/10")];
        match (seen.target.as_str(), seen.header("range")) {
            ("/cut", _) => begin_body(wire, &[DATE, ("Date", first_date)]),
            (_, Some(_)) => wire.reply(206, &range, "efghij"),
            (_, None) => wire.reply(200, &headers, "abcdefghij"),
        }
    })
}

#[test]
fn a_date_is_a_validator_only_once_its_second_is_over() {
    for (first_date, validator, content) in [
        (DATE.1, None, "abcdefghij"),
        ("Wed, 21 Oct 2015 07:27:00 GMT", None, "abcdefghij"),
        ("Thu, 01 Jan 1970 00:00:00 GMT", None, "abcdefghij"),
        ("Wed, 21 Oct 2015 07:28:01 GMT", Some(DATE.1), "0123efghij"),
    ] {
        let folder = Folder::over(TempDir::new().unwrap(), true);
        let server = rewritten_file(first_date);
        cut(&folder, &server);
        let reported = Update::Validator(Some(DATE.1.into()));
        let is_reported = folder.client.updates().contains(&reported);
        assert_eq!(is_reported, validator.is_some(), "{first_date}");

        let folder = Folder::over(folder.root, true);
        let again = download(&server.url("/f"), "f", validator);
        assert_eq!(folder.client.send(again), whole("f"));
        assert_eq!(folder.read("f"), content);
        assert_eq!(folder.list(""), ["f"]);
    }
}

#[test]
fn a_partial_file_of_an_older_release_is_continued_by_tag_but_not_by_date() {
    for (validator, content) in [(DATE.1, "abcdefghij"), (TAG.1, "old-456789")] {
        let server = match validator == TAG.1 {
            true => server(rest),
            false => rewritten_file(DATE.1),
        };
        let folder = Folder::new();
        fs::write(folder.path(PARTIAL), "old-").unwrap();
        let again = download(&server.url("/f"), "f", Some(validator));
        assert_eq!(folder.client.send(again), whole("f"));
        assert_eq!(folder.read("f"), content);
    }
}

#[test]
fn a_validator_that_the_journal_lost_does_not_splice_two_versions() {
    let (folder, server) = (Folder::new(), server(rest));
    let second_version = Loopback::start(|_, wire| {
        wire.stream(200, &[("ETag", "\"v2\""), ("Content-Length", "10")]);
        wire.write("abcd");
    });
    cut(&folder, &server);
    let replaced = download(&second_version.url("/f"), "f", Some(TAG.1));
    assert_fault(folder.client.send(replaced), Cause::Lost, "broke off");
    assert_completes(&folder, &server);
}
