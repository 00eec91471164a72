//! Links that answer with an error or a page in the place of their file.

use std::fs;

use stepgraph_engine::{Cause, Request};

use super::{Folder, target};
use crate::loopback::Loopback;
use crate::mcp::rig::assert_fault;

const HTML: (&str, &str) = ("Content-Type", "text/html; charset=utf-8");
const PAGE: &str = "\n<!DOCTYPE html><html><body>Sign in</body></html>";

/// Every path redirects to `/login`, which answers like this.
fn redirecting(headers: &'static [(&str, &str)], body: &'static str) -> Loopback {
    Loopback::start(move |seen, wire| match seen.target.as_str() {
        "/login" => wire.reply(200, headers, body),
        _ => wire.reply(302, &[("Location", "/login")], ""),
    })
}

#[test]
fn a_sign_in_page_does_not_take_the_place_of_a_file() {
    let server = redirecting(&[HTML], PAGE);
    for (link, output) in [
        ("/q3.xlsx?sig=hidden", "old.xlsx"),
        ("/result", "old.xlsx"),
        ("/view.html?file=1", "old.xlsx"),
        ("/get.php", "new.CSV"),
        ("/result", "new.xml"),
        ("/q3.xlsx", "out/"),
        ("/model.safetensors", "out/"),
        ("/q3.xlsx", "untyped"),
        ("/q3.xlsx", "/dev/null"),
    ] {
        let folder = Folder::new();
        fs::write(folder.path("old.xlsx"), "OLD").unwrap();
        let outcome = folder.get(&server.url(link), output);
        let fault = assert_fault(outcome, Cause::Auth, "/login, which sent a web page");
        assert!(!fault.message.contains("hidden"));
        assert_eq!(folder.list(""), ["old.xlsx"]);
        assert_eq!(folder.read("old.xlsx"), "OLD");
    }
    let direct = Folder::new().get(&server.url("/login"), "a.pdf");
    assert_fault(direct, Cause::Auth, "not a .pdf file");
}

#[test]
fn a_page_that_may_be_wanted_and_a_mislabelled_file_are_saved() {
    const ATTACHMENT: (&str, &str) = ("Content-Disposition", "attachment");
    for (link, output, headers, body) in [
        ("/q3.xlsx", "page.html", &[HTML][..], PAGE),
        ("/report.html", "page.txt", &[HTML], PAGE),
        ("/view.php", "report", &[HTML], PAGE),
        ("/v1.2", "report", &[HTML], PAGE),
        ("/export", "table.xls", &[HTML, ATTACHMENT], PAGE),
        ("/export", "a.csv", &[HTML], "id,total\n"),
        ("/export", "a.csv", &[HTML], ""),
        ("/export", "a.xml", &[HTML], "<?xml version='1.0'?><a/>"),
        ("/export", "a.txt", &[("Content-Type", "text/plain")], PAGE),
    ] {
        let (folder, server) = (Folder::new(), redirecting(headers, body));
        folder.get(&server.url(link), output).unwrap();
        assert_eq!(folder.read(output), body);
    }
}

#[test]
fn an_error_shows_the_reason_in_its_body_without_credentials() {
    let long = "x".repeat(700);
    let cut = format!(": {}…", &long[..600]);
    for (body, ending) in [
        (
            "<?xml version=\"1.0\"?>\n<Error><Code>ExpiredToken</Code><Message>The token &amp; \
             more</Message><Token-0>other</Token-0></Error>",
            ": ExpiredToken: The token & more",
        ),
        (
            r#"{"error": {"code": 400, "message": "expired", "errors": [{"message": "expired"}]}}"#,
            ": expired",
        ),
        (r#"{"why": "expired"}"#, r#": {"why": "expired"}"#),
        (
            "bad\r\n\u{1b}s1g/nature s1g%2Fnature f1rst-sig passw0rd t0ken-t0ken",
            ": bad *** *** *** *** ***",
        ),
        (&long, &cut),
        ("<html><title>Error</title></html>", ": Error"),
        (&"<a>".repeat(20_000), ""),
        ("", ""),
    ] {
        let body = body.to_owned();
        let server = Loopback::start(move |seen, wire| match seen.target.starts_with("/f?") {
            true => wire.reply(302, &[("Location", "/store?sig=s1g%2Fnature")], ""),
            false => wire.reply(400, &[], &body),
        });
        let url = server.url("/f?s=f1rst-sig").replace("//", "//me:passw0rd@");
        let headers = vec![("X-Key".to_owned(), "Bearer t0ken-t0ken".to_owned())];
        let request = Request::download(url, headers, target("f"), None);
        let fault = assert_fault(Folder::new().client.send(request), Cause::Http(400), "");
        let expected = format!("/store answered HTTP 400 Bad Request{ending}");
        assert!(fault.message.ends_with(&expected), "{fault}");
    }
}

#[test]
fn an_error_whose_body_never_ends_is_still_reported() {
    let server = Loopback::start(|_, wire| {
        wire.stream(403, &[]);
        wire.wait_for_hang_up();
    });
    let outcome = Folder::new().get(&server.url("/"), "f");
    assert_fault(outcome, Cause::Http(403), "403");
}
