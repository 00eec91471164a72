//! `login`, `logout`, and runs that use a login.

mod clients;
mod provider;
mod quirks;
mod renewal;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::json;
use url::{Position, Url};

use crate::rig::{Answer, Exited, HttpServer, ReceivedRequest, Running, Sandbox, wait_until};
use provider::OAuthServer;

fn done(_: &ReceivedRequest) -> Answer {
    Answer::content(json!({"done": true}))
}

/// Where a page redirects to, or else its status line.
fn visit(url: &str) -> String {
    let url = Url::parse(url).unwrap();
    let mut stream = TcpStream::connect(url.authority()).unwrap();
    let (target, host) = (&url[Position::BeforePath..], url.authority());
    write!(stream, "GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let location = head.iter().find_map(|line| line.strip_prefix("Location: "));
    location.unwrap_or(&head[0]).to_owned()
}

/// Starts a login, with a "browser" that only notes the address, and gives that address.
fn start_login(sandbox: &Sandbox, args: &[&str], stdin: Stdio) -> (Running, String) {
    let _ = fs::remove_file(sandbox.path("opened"));
    sandbox.write("browser.sh", r#"printf %s "$1" >noted && mv noted opened"#);
    let mut command = sandbox.command(["login"].iter().chain(args));
    let running = Running::start(command.env("BROWSER", "sh browser.sh").stdin(stdin));
    wait_until("the browser", || sandbox.path("opened").exists());
    (running, sandbox.read("opened"))
}

fn log_in(sandbox: &Sandbox, args: &[&str]) -> Exited {
    let (running, page) = start_login(sandbox, args, Stdio::null());
    assert_eq!(visit(&visit(&page)), "HTTP/1.1 200 OK");
    running.finish()
}

fn logged_in(server: &OAuthServer) -> Sandbox {
    let sandbox = Sandbox::new();
    log_in(&sandbox, &[&server.mcp.url]).exits(0);
    sandbox
}

fn call(sandbox: &Sandbox, server: &OAuthServer) -> Exited {
    sandbox.run(["call", &server.mcp.url, "work"])
}

fn login_files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let folder = sandbox.state().join("stepgraph/logins");
    let names = sandbox.list(&folder).into_iter();
    let logins = names.filter(|name| name.ends_with(".json"));
    logins.map(|name| folder.join(name)).collect()
}

#[test]
fn a_call_names_the_command_and_works_after_it() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    let url = &server.mcp.url;
    let refused = sandbox.run(["call", &format!("{url}?key=hidden"), "work"]);
    let refused = refused.exits(4).says(&format!("`stepgraph login {url}`"));
    assert!(!refused.stderr.contains("hidden") && server.provider.is_untouched());

    let ran = log_in(&sandbox, &[url]).exits(0).says("Logged in");
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("-token-"));
    assert_eq!(server.state().authorization["scope"], "read");
    assert_eq!(&server.state().authorization["resource"], url);
    call(&sandbox, &server).exits(0).prints("done");
    assert_eq!(server.grants(), ["authorization_code"]);

    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let file = &login_files(&sandbox)[0];
    assert_eq!((mode(file), mode(file.parent().unwrap())), (0o600, 0o700));
}

#[test]
fn the_redirect_can_be_pasted() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    let (reader, mut keyboard) = std::io::pipe().unwrap();
    let (running, page) = start_login(&sandbox, &[&server.mcp.url], reader.into());
    write!(keyboard, "the-code\n {} \r\n", visit(&page)).unwrap();
    running
        .finish()
        .exits(0)
        .says(&page)
        .says("Paste the whole");
    call(&sandbox, &server).exits(0);
}

#[test]
fn other_visitors_do_not_end_or_block_the_login() {
    let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
    let (running, page) = start_login(&sandbox, &[&server.mcp.url], Stdio::null());
    let redirect = visit(&page);
    let _silent = TcpStream::connect(Url::parse(&redirect).unwrap().authority()).unwrap();
    let stale = redirect.replace("state=", "state=old");
    assert_eq!(visit(&stale), "HTTP/1.1 404 Not Found");
    visit(&redirect);
    running.finish().exits(0);
}

#[test]
fn a_denial_or_a_foreign_answer_gets_no_token() {
    for (field, words) in [
        (("error", "access_denied"), "access_denied"),
        (("iss", "https://other.test"), "not trusted"),
    ] {
        let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
        server.state().redirect.push(field);
        log_in(&sandbox, &[&server.mcp.url]).exits(4).says(words);
        assert!(server.grants().is_empty() && login_files(&sandbox).is_empty());
    }
}

#[test]
fn unsafe_metadata_stops_the_login_before_the_browser() {
    for (field, value, code, words) in [
        ("issuer", json!("https://other.test"), 4, "not trusted"),
        (
            "code_challenge_methods_supported",
            json!(["plain"]),
            4,
            "PKCE",
        ),
        (
            "token_endpoint",
            json!("http://other.test/"),
            3,
            "needs https",
        ),
        ("authorization_endpoint", json!("file:///x"), 3, "`file:`"),
        ("registration_endpoint", json!(null), 4, "--client-id"),
    ] {
        let server = OAuthServer::start(done);
        server.state().metadata.push((field, value));
        let ran = Sandbox::new().run(["login", "--no-browser", &server.mcp.url]);
        ran.exits(code).says(words);
    }
}

#[test]
fn a_server_cannot_ask_for_another_servers_token() {
    let server = OAuthServer::start(done);
    server.state().resource = Some("https://other.test/mcp");
    let ran = Sandbox::new().run(["login", "--no-browser", &server.mcp.url]);
    ran.exits(4).says("https://other.test/mcp");
    assert!(server.provider.is_untouched());
}

#[test]
fn a_server_without_oauth_says_so() {
    let server = HttpServer::start(|_| Answer::http(404, &[], ""));
    let ran = Sandbox::new().run(["login", "--no-browser", &server.url]);
    ran.exits(4).says("offers no OAuth login");
}

#[test]
fn a_missing_scope_is_named_and_added_to_the_others() {
    let server = OAuthServer::start(done);
    let (sandbox, url) = (logged_in(&server), &server.mcp.url);
    server.state().needed_scope = Some("write;$x");
    let command = format!("`stepgraph login {url} --scope 'write;$x'`");
    call(&sandbox, &server).exits(4).says(&command);
    log_in(&sandbox, &[url, "--scope", "write;$x"]).exits(0);
    assert_eq!(server.state().authorization["scope"], "read write;$x");
    call(&sandbox, &server).exits(0);
}

#[test]
fn the_token_does_not_follow_a_redirect_to_another_origin() {
    let other = HttpServer::start(done);
    let location = format!("Location: {}", other.url);
    let server = OAuthServer::start(move |_| Answer::http(307, &[&location], ""));
    call(&logged_in(&server), &server).exits(3).says(&other.url);
    assert!(other.seen("work").is_empty());
}

#[test]
fn an_echoed_token_is_masked() {
    let server =
        OAuthServer::start(|call| Answer::http(400, &[], call.header("authorization").unwrap()));
    let ran = call(&logged_in(&server), &server).says("Bearer ***");
    assert!(!ran.stderr.contains("access-token"));
}

#[test]
fn a_token_on_the_command_line_beats_the_login() {
    let server = OAuthServer::start(done);
    let ran = logged_in(&server).run(["call", "--token", "mine", &server.mcp.url, "work"]);
    ran.exits(4);
    assert_eq!(server.grants(), ["authorization_code"]);
}

#[test]
fn logout_revokes_and_forgets() {
    let server = OAuthServer::start(done);
    let (sandbox, logout) = (logged_in(&server), ["logout", &server.mcp.url]);
    sandbox.run(logout).exits(0).says("Logged out");
    assert!(server.state().refresh.is_none() && login_files(&sandbox).is_empty());
    call(&sandbox, &server).exits(4).says("needs a login");
    sandbox.run(logout).exits(0).says("no login");
}

#[test]
fn a_damaged_login_is_replaced_and_a_newer_one_is_left_alone() {
    let server = OAuthServer::start(done);
    let sandbox = logged_in(&server);
    let file = &login_files(&sandbox)[0];
    fs::write(file, "{").unwrap();
    call(&sandbox, &server).exits(4).says("is damaged");
    log_in(&sandbox, &[&server.mcp.url]).exits(0);
    call(&sandbox, &server).exits(0);

    fs::write(file, r#"{"version": 2}"#).unwrap();
    let ran = sandbox.run(["login", "--no-browser", &server.mcp.url]);
    ran.exits(5).says("newer stepgraph");
    assert_eq!(sandbox.read(file), r#"{"version": 2}"#);
}
