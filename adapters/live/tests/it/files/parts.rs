//! Downloads over several connections. A body trickles until its test lets it go, so it is slow
//! however fast the machine is.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use smol::future::{FutureExt, zip};
use stepgraph_engine::{Cause, Checksum, Download, Fault, PartMap, Reply, Request, Update};
use stepgraph_live::LiveTransport;
use stepgraph_schema::Server;
use tempfile::TempDir;

use super::{Folder, download};
use crate::loopback::{Loopback, ReceivedRequest, Wire};
use crate::mcp::rig::{Client, assert_fault, finish, until};

const SIZE: usize = 5 << 20;
const TAG: (&str, &str) = ("ETag", "\"v1\"");
const RANGES: (&str, &str) = ("Accept-Ranges", "bytes");
const PARTIAL: &str = ".stepgraph-key.part";

/// No two of its words are the same.
static FILE: LazyLock<Vec<u8>> =
    LazyLock::new(|| (1..=SIZE as u32 / 4).flat_map(u32::to_le_bytes).collect());

#[derive(Clone, Default)]
struct Throttle(Arc<AtomicBool>);

impl Throttle {
    fn lift(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn send(&self, wire: &mut Wire, mut body: &[u8]) {
        while !self.0.load(Ordering::Relaxed) && body.len() > 100 && wire.write(&body[..100]) {
            body = &body[100..];
            std::thread::sleep(Duration::from_millis(10));
        }
        wire.write(body);
    }

    /// Answers as a file server does.
    fn serve(&self, seen: &ReceivedRequest, wire: &mut Wire) {
        let range = range_of(seen).filter(|_| seen.header("if-range") == Some(TAG.1));
        match &range {
            Some(range) => begin_part(wire, range, TAG),
            None => begin_whole(wire, SIZE, &[TAG, RANGES]),
        }
        self.send(wire, &FILE[range.unwrap_or(0..SIZE)]);
    }

    fn server(&self) -> Loopback {
        let throttle = self.clone();
        Loopback::start(move |seen, wire| throttle.serve(seen, wire))
    }
}

fn range_of(seen: &ReceivedRequest) -> Option<Range<usize>> {
    let (first, last) = seen.header("range")?["bytes=".len()..].split_once('-')?;
    Some(first.parse().ok()?..last.parse().map_or(SIZE, |last: usize| last + 1))
}

fn begin_whole(wire: &mut Wire, size: usize, headers: &[(&str, &str)]) {
    let length = size.to_string();
    wire.stream(200, &[headers, &[("Content-Length", &length)]].concat());
}

fn begin_part(wire: &mut Wire, range: &Range<usize>, tag: (&str, &str)) {
    let bytes = format!("bytes {}-{}/{SIZE}", range.start, range.end - 1);
    let length = range.len().to_string();
    wire.stream(
        206,
        &[tag, ("Content-Range", &bytes), ("Content-Length", &length)],
    );
}

fn folder_with(transport: LiveTransport) -> Folder {
    let root = TempDir::new().unwrap();
    let client = Client::with(transport.base_dir(root.path()).keep_partial_files(true));
    Folder { client, root }
}

fn request(server: &Loopback, change: impl FnOnce(&mut Download)) -> Request {
    let mut request = download(&server.url("/f"), "f", None);
    if let Request::Download(download) = &mut request {
        change(download);
    }
    request
}

/// Lifts the throttle once `condition` holds.
fn get(
    folder: &Folder,
    request: Request,
    throttle: &Throttle,
    condition: impl Fn() -> bool,
) -> Result<Reply, Fault> {
    let lift = async {
        until(condition).await;
        throttle.lift();
    };
    finish(zip(folder.client.begin(request), lift)).0
}

#[track_caller]
fn assert_saved(folder: &Folder, outcome: Result<Reply, Fault>) {
    assert_eq!(outcome, Ok(Reply::file("f", SIZE as u64)));
    assert!(fs::read(folder.path("f")).unwrap() == *FILE);
    assert_eq!(folder.list(""), ["f"]);
}

/// True once downloads have reported their progress `times` times.
fn has_reported(folder: &Folder, times: usize) -> impl Fn() -> bool {
    let count = std::cell::Cell::new(0);
    move || {
        let updates = folder.client.updates().into_iter();
        let reports = updates.filter(|update| matches!(update, Update::Bytes { .. }));
        count.set(count.get() + reports.count());
        count.get() >= times
    }
}

fn stored_map(folder: &Folder) -> Option<PartMap> {
    let mut record = [0; PartMap::RECORD_BYTES];
    let file = fs::File::open(folder.path(PARTIAL)).ok()?;
    file.read_exact_at(&mut record, SIZE as u64).ok()?;
    PartMap::decode(&record, SIZE as u64, TAG.1)
}

#[test]
fn a_slow_file_comes_in_parts_and_its_checksum_is_checked() {
    let digest = ring::digest::digest(&ring::digest::SHA256, &FILE);
    for (digest, is_right) in [
        (digest.as_ref().try_into().unwrap(), true),
        ([0; 32], false),
    ] {
        let (folder, throttle) = (Folder::new(), Throttle::default());
        let server = throttle.server();
        let checked = request(&server, |it| it.checksum = Some(Checksum::Sha256(digest)));
        let outcome = get(&folder, checked, &throttle, || {
            stored_map(&folder).is_some()
        });
        if is_right {
            assert_saved(&folder, outcome);
        } else {
            assert_fault(outcome, Cause::Failed, "checksum");
            assert_eq!(folder.list(""), [""; 0]);
        }
    }
}

#[test]
fn a_second_connection_that_brings_no_part_of_the_same_file_is_no_failure() {
    let answers: [fn(&Range<usize>, &mut Wire); 6] = [
        |_, wire| wire.reply(403, &[], "this link was used"),
        |_, wire| wire.reply(429, &[("Retry-After", "60")], ""),
        |_, wire| wire.hang_up(),
        |_, wire| wire.reply(200, &[("ETag", "\"v2\"")], vec![0; SIZE]),
        |range, wire| {
            begin_part(wire, range, ("ETag", "\"v2\""));
            wire.write(vec![0; range.len()]);
        },
        |range, wire| {
            begin_part(wire, &(range.start - 1..range.end), TAG);
            wire.write(&FILE[range.start - 1..range.end]);
        },
    ];
    for answer in answers {
        let (folder, throttle) = (Folder::new(), Throttle::default());
        let slow = throttle.clone();
        let server = Loopback::start(move |seen, wire| match range_of(seen) {
            Some(range) => answer(&range, wire),
            None => slow.serve(seen, wire),
        });
        let (plain, goes_on) = (request(&server, |_| ()), has_reported(&folder, 4));
        let outcome = get(&folder, plain, &throttle, || {
            server.seen().len() > 1 && goes_on()
        });
        assert_saved(&folder, outcome);
        assert_eq!(server.seen().len(), 2);
    }
}

#[test]
fn a_second_connection_that_is_never_answered_holds_nothing_up() {
    let (folder, throttle) = (Folder::new(), Throttle::default());
    let server = Loopback::start(move |seen, wire| match range_of(seen) {
        Some(_) => {
            throttle.lift();
            wire.wait_for_hang_up();
        }
        None => throttle.serve(seen, wire),
    });
    assert_saved(&folder, folder.get(&server.url("/f"), "f"));
}

/// A server that cuts the first range after 1,000 bytes, and leaves the others to `later`.
fn cutting_server(
    throttle: &Throttle,
    later: fn(&Throttle, &ReceivedRequest, &mut Wire),
) -> Loopback {
    let (throttle, has_cut) = (throttle.clone(), AtomicBool::new(false));
    Loopback::start(move |seen, wire| match range_of(seen) {
        Some(range) if !has_cut.swap(true, Ordering::Relaxed) => {
            begin_part(wire, &range, TAG);
            wire.write(&FILE[range.start..][..1000]);
        }
        Some(_) => later(&throttle, seen, wire),
        None => throttle.serve(seen, wire),
    })
}

#[test]
fn the_rest_of_a_cut_part_is_fetched_within_the_attempt() {
    let (folder, throttle) = (
        folder_with(LiveTransport::new().download_connections(2)),
        Throttle::default(),
    );
    let server = cutting_server(&throttle, Throttle::serve);
    let (plain, goes_on) = (request(&server, |_| ()), has_reported(&folder, 6));
    let outcome = get(&folder, plain, &throttle, || {
        stored_map(&folder).is_some() && goes_on()
    });
    assert_saved(&folder, outcome);
    let starts: Vec<_> = server
        .seen()
        .iter()
        .filter_map(range_of)
        .map(|range| range.start)
        .collect();
    assert!(starts.contains(&(starts[0] + 1000)), "{starts:?}");
}

#[test]
fn an_attempt_that_loses_its_last_connection_leaves_the_rest_to_the_next() {
    let (folder, throttle) = (Folder::new(), Throttle::default());
    let server = cutting_server(&throttle, |_, _, wire| wire.reply(403, &[], ""));
    let plain = request(&server, |_| ());
    let outcome = get(&folder, plain, &throttle, || stored_map(&folder).is_some());
    assert_fault(outcome, Cause::Lost, &server.url("/f"));

    let fresh = throttle.server();
    assert_saved(
        &folder,
        folder
            .client
            .send(download(&fresh.url("/f"), "f", Some(TAG.1))),
    );
    let rest = range_of(&server.seen()[1]).unwrap().start + 1000..SIZE;
    assert_eq!(
        fresh.seen().iter().map(range_of).collect::<Vec<_>>(),
        [Some(rest)]
    );
}

/// Drops an attempt whose map shows bytes in two parts, and gives a new process for its folder.
fn killed() -> Folder {
    let (folder, throttle) = (
        folder_with(LiveTransport::new().download_connections(2)),
        Throttle::default(),
    );
    let (server, first_map) = (throttle.server(), std::cell::OnceCell::new());
    let is_updated =
        || stored_map(&folder).is_some_and(|map| *first_map.get_or_init(|| map.clone()) != map);
    let attempt = async { panic!("{:?}", folder.client.begin(request(&server, |_| ())).await) };
    finish(attempt.or(until(is_updated)));
    let transport = LiveTransport::new().base_dir(folder.path(""));
    Folder {
        client: Client::with(transport.download_connections(1)),
        root: folder.root,
    }
}

fn resume(folder: &Folder, validator: &str) -> Vec<Option<Range<usize>>> {
    let throttle = Throttle::default();
    throttle.lift();
    let server = throttle.server();
    assert_saved(
        folder,
        folder
            .client
            .send(download(&server.url("/f"), "f", Some(validator))),
    );
    server.seen().iter().map(range_of).collect()
}

#[test]
fn a_killed_download_asks_only_for_what_each_part_lacks() {
    let folder = killed();
    let ranges = resume(&folder, TAG.1);
    let [Some(first), Some(second)] = &ranges[..] else {
        panic!("{ranges:?}")
    };
    assert!(first.start > 0 && second.start > SIZE / 2, "{ranges:?}");
}

#[test]
fn a_file_with_gaps_starts_again_unless_its_map_can_be_trusted() {
    let folder = killed();
    let file = fs::OpenOptions::new()
        .write(true)
        .open(folder.path(PARTIAL));
    file.unwrap()
        .write_all_at(&[0xff; 4], SIZE as u64 + 20)
        .unwrap();
    assert_eq!(resume(&folder, TAG.1), [None]);
    assert_eq!(resume(&killed(), "\"v0\""), [None]);
}

#[test]
fn the_start_of_a_file_without_a_map_is_continued_in_parts() {
    let (folder, throttle) = (Folder::new(), Throttle::default());
    fs::write(folder.path(PARTIAL), &FILE[..5000]).unwrap();
    let server = throttle.server();
    let again = download(&server.url("/f"), "f", Some(TAG.1));
    let outcome = get(&folder, again, &throttle, || stored_map(&folder).is_some());
    assert_saved(&folder, outcome);
    assert_eq!(range_of(&server.seen()[0]), Some(5000..SIZE));
}

#[test]
fn one_connection_is_all_unless_parts_are_possible_and_allowed() {
    let cases: [(&[_], usize, usize, bool); 5] = [
        (&[TAG], SIZE, 8, false),
        (&[("ETag", "W/\"v1\""), RANGES], SIZE, 8, false),
        (&[TAG, RANGES], 3 << 20, 8, false),
        (&[TAG, RANGES], SIZE, 1, false),
        (&[TAG, RANGES], SIZE, 8, true),
    ];
    for (headers, size, connections, names_api) in cases {
        let throttle = Throttle::default();
        let slow = throttle.clone();
        let server = Loopback::start(move |_, wire| {
            begin_whole(wire, size, headers);
            slow.send(wire, &FILE[..size]);
        });
        let transport = LiveTransport::new().server("api", Server::api(server.url("")));
        let folder = folder_with(transport.download_connections(connections));
        let request = request(&server, |it| {
            (it.server, it.sends_credentials) = (Some("api".into()), names_api);
        });
        let outcome = get(&folder, request, &throttle, has_reported(&folder, 4));
        assert_eq!(outcome, Ok(Reply::file("f", size as u64)));
        assert_eq!(server.seen().len(), 1, "{headers:?} {size} {connections}");
    }
}

#[test]
fn parts_go_where_the_redirects_led_with_the_credentials_of_that_origin() {
    for is_redirected in [false, true] {
        let throttle = Throttle::default();
        let storage = throttle.server();
        let location = storage.url("/f");
        let api = Loopback::start(move |_, wire| wire.reply(302, &[("Location", &location)], ""));
        let folder = folder_with(LiveTransport::new().server("api", Server::api(api.url(""))));
        let request = request(if is_redirected { &api } else { &storage }, |it| {
            (it.server, it.sends_credentials) = (Some("api".into()), true);
            it.headers.push(("X-Key".into(), "secret".into()));
        });
        let outcome = get(&folder, request, &throttle, || {
            stored_map(&folder).is_some()
        });
        assert_saved(&folder, outcome);
        assert_eq!(api.seen().len(), usize::from(is_redirected));
        for seen in storage.seen() {
            assert_eq!(seen.header("x-key").is_none(), is_redirected);
        }
    }
}

#[test]
fn all_downloads_of_a_process_share_sixteen_extra_connections() {
    let throttle = Throttle::default();
    let server = Loopback::start(move |seen, wire| match range_of(seen) {
        Some(_) => wire.wait_for_hang_up(),
        None => throttle.serve(seen, wire),
    });
    let folders: Vec<_> = (0..20).map(|_| Folder::new()).collect();
    let attempts = (folders.iter()).map(|folder| folder.client.begin(request(&server, |_| ())));
    let attempts = async { panic!("{:?}", join_all(attempts).await) };
    let reported: Vec<_> = folders
        .iter()
        .map(|folder| has_reported(folder, 5))
        .collect();
    let is_settled = || server.seen().len() >= 20 + 16 && reported.iter().all(|it| it());
    finish(attempts.or(until(is_settled)));
    assert_eq!(server.seen().len(), 20 + 16);
}
