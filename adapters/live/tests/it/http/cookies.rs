//! Cookies and URL passwords, across redirects and between requests.

use super::{JSON, client_of, response_to, submit, success};
use crate::files::{BODY, Folder, download, whole};
use crate::loopback::Loopback;

#[test]
fn a_cookie_from_a_redirect_reaches_the_next_hop_and_no_other_origin() {
    let storage = Loopback::start(|_, wire| wire.reply(200, &[], BODY));
    let away = storage.url("/f");
    let server = Loopback::start(
        move |seen, wire| match (&*seen.target, seen.header("cookie")) {
            ("/start", _) => {
                let (first, second) = (("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2"));
                wire.reply(302, &[first, second, ("Location", "/gate")], "");
            }
            (_, Some("a=1; b=2")) => wire.reply(302, &[("Location", &away)], ""),
            _ => wire.reply(403, &[], ""),
        },
    );
    assert_eq!(Folder::new().get(&server.url("/start"), "f"), whole("f"));
    assert_eq!(storage.seen()[0].header("cookie"), None);
    assert!(Folder::new().get(&server.url("/gate"), "f").is_err());
}

#[test]
fn a_cookie_from_a_call_goes_with_later_calls_and_downloads() {
    let server = Loopback::start(|seen, wire| match &*seen.method {
        "POST" => wire.reply(200, &[JSON, ("Set-Cookie", "node=7")], response_to(seen)),
        _ => wire.reply(200, &[], BODY),
    });
    let client = client_of(&server);
    for _ in 0..2 {
        assert_eq!(client.send(submit()), success());
    }
    let fetched = client.send(download(&server.url("/f"), "/dev/null", None));
    assert_eq!(fetched, whole("/dev/null"));
    let seen = server.seen();
    let cookies: Vec<_> = seen.iter().map(|seen| seen.header("cookie")).collect();
    assert_eq!(cookies, [None, Some("node=7"), Some("node=7")]);
}

#[test]
fn a_password_follows_an_absolute_redirect_within_its_origin() {
    let server =
        Loopback::start(
            |seen, wire| match (&*seen.target, seen.header("authorization")) {
                ("/a", _) => {
                    let location = format!("http://{}/b", seen.header("host").unwrap());
                    wire.reply(302, &[("Location", &location)], "");
                }
                (_, Some("Basic bWU6cHc=")) => wire.reply(200, &[], BODY),
                _ => wire.reply(401, &[], ""),
            },
        );
    let url = server.url("/a").replace("//", "//me:pw@");
    assert_eq!(Folder::new().get(&url, "f"), whole("f"));
}
