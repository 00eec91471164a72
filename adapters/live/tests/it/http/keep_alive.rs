//! Which connection a call that is not safe to repeat takes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use super::{JSON, client_of, response_to, submit, success};
use crate::loopback::Loopback;
use crate::mcp::rig::finish;

/// A server that notes the connection of each call.
fn counting_server(headers: &'static [(&str, &str)]) -> (Loopback, Arc<Mutex<HashSet<u16>>>) {
    let ports = Arc::<Mutex<HashSet<u16>>>::default();
    let noted = Arc::clone(&ports);
    let server = Loopback::start(move |call, wire| {
        noted.lock().unwrap().insert(wire.client_port());
        wire.reply(200, &[headers, &[JSON]].concat(), response_to(call));
    });
    (server, ports)
}

#[test]
fn a_submit_takes_no_connection_whose_close_is_on_its_way() {
    const DISTANCE: Duration = Duration::from_millis(100);
    for keep_alive in [0, 20, 150].map(Duration::from_millis) {
        let server = Loopback::start(move |call, wire| {
            wire.reply(200, &[JSON], response_to(call));
            // It reads no more, and the client learns of that late.
            thread::sleep(keep_alive + DISTANCE);
            wire.hang_up();
        });
        let client = client_of(&server);
        assert_eq!(client.send(submit()), success());
        thread::sleep(keep_alive);
        assert_eq!(client.send(submit()), success(), "{keep_alive:?}");
    }
}

#[test]
fn a_submit_takes_no_connection_that_a_gateway_has_dropped_in_silence() {
    const KEEP_ALIVE: Duration = Duration::from_millis(400);
    let last_use = Mutex::new(HashMap::new());
    let server = Loopback::start(move |call, wire| {
        let port = wire.client_port();
        match last_use.lock().unwrap().insert(port, Instant::now()) {
            Some(time) if time.elapsed() > KEEP_ALIVE => wire.hang_up(),
            _ => wire.reply(200, &[JSON], response_to(call)),
        }
    });
    let client = client_of(&server);
    for _ in 0..5 {
        assert_eq!(client.send(submit()), success());
        thread::sleep(KEEP_ALIVE);
    }
}

#[test]
fn many_submits_share_their_connections() {
    for concurrency in [1, 16] {
        let (server, ports) = counting_server(&[("Keep-Alive", "timeout=5, max=1000")]);
        let client = client_of(&server);
        let calls = stream::iter(0..1000).map(|_| client.begin(submit()));
        let replies: Vec<_> = finish(calls.buffer_unordered(concurrency).collect());
        assert!(replies.iter().all(|reply| *reply == success()));
        // A loaded machine may pause for longer than a connection is kept.
        let connections = ports.lock().unwrap().len();
        assert!(connections <= 15 * concurrency, "{connections}");
    }
}

#[test]
fn an_announced_timeout_is_respected() {
    let (server, ports) = counting_server(&[("Keep-Alive", "max=9, Timeout = 0")]);
    let client = client_of(&server);
    for _ in 0..20 {
        assert_eq!(client.send(submit()), success());
    }
    assert_eq!(ports.lock().unwrap().len(), 20);
}
