//! Bodies that are text, and bodies that are not.

use serde_json::json;
use stepgraph_engine::Cause;

use super::{Api, submit};
use crate::loopback::Loopback;
use crate::mcp::rig::assert_fault;

fn answering(status: u16, content_type: &'static str, body: &'static [u8]) -> Api {
    Api::at(&Loopback::start(move |_, wire| {
        wire.reply(status, &[("Content-Type", content_type)], body);
    }))
}

#[test]
fn a_body_is_decoded_by_its_charset() {
    for (content_type, body, text) in [
        (
            "text/plain; charset=\"ISO-8859-1\"",
            &b"caf\xe9"[..],
            "café",
        ),
        ("text/csv;Charset=utf-16le", b"a\0,\0", "a,"),
        ("application/json", b"\xef\xbb\xbf{}", "{}"),
        ("application/problem+json", b"\"\xff\"", "\"\u{fffd}\""),
        ("application/octet-stream", "é".as_bytes(), "é"),
        ("; = \"", b"x", "x"),
    ] {
        assert_eq!(
            answering(200, content_type, body).response(submit())["body"],
            text
        );
    }
}

#[test]
fn a_body_that_is_not_text_points_to_a_download_and_has_run() {
    for (content_type, body) in [
        ("image/png", &b"\x89PNG"[..]),
        ("text/plain", b"PK\x03\x04\0"),
    ] {
        let outcome = answering(200, content_type, body).send(submit());
        assert_fault(outcome, Cause::Failed, "type `download`");
        assert_eq!(
            answering(404, content_type, body).response(submit())["status"],
            404
        );
    }
}

#[test]
fn a_huge_body_is_refused_unread() {
    let api = |status| {
        Api::at(&Loopback::start(move |_, wire| {
            wire.stream(status, &[("Content-Length", "9000000000")]);
            wire.wait_for_hang_up();
        }))
    };
    assert_fault(
        api(200).send(submit()),
        Cause::Failed,
        "128 MiB; fetch a file with",
    );
    assert_eq!(api(400).response(submit())["status"], 400);
    let head = api(200).response(json!({"method": "HEAD", "url": "/f"}));
    assert_eq!(head["headers"]["content-length"], "9000000000");
}

#[test]
fn a_reply_that_breaks_off_may_have_run() {
    let cut = Loopback::start(|_, wire| wire.stream(200, &[("Content-Length", "9")]));
    assert_fault(Api::at(&cut).send(submit()), Cause::Lost, "broke off");
    let dropped = Loopback::start(|_, wire| wire.hang_up());
    assert_fault(
        Api::at(&dropped).send(submit()),
        Cause::Lost,
        "no HTTP reply",
    );
}
