//! Replies that come compressed.

use std::io::Write;

use async_compression::futures::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::AsyncReadExt;
use stepgraph_engine::{Cause, Fault, Reply};

use super::{JSON, client_of, response_to, submit, success};
use crate::files::Folder;
use crate::loopback::Loopback;
use crate::mcp::rig::assert_fault;

fn compress(encoding: &str, plain: &[u8]) -> Vec<u8> {
    let mut encoder = match encoding {
        "deflate" => Box::new(ZlibEncoder::new(plain)) as Box<dyn futures_util::AsyncRead + Unpin>,
        "br" => Box::new(BrotliEncoder::new(plain)),
        "identity" | "utf-8" => Box::new(plain),
        _ => Box::new(GzipEncoder::new(plain)),
    };
    let mut bytes = Vec::new();
    smol::block_on(encoder.read_to_end(&mut bytes)).unwrap();
    bytes
}

/// The outcome of a call whose response is put through `encode`.
fn call(
    status: u16,
    encoding: &'static str,
    encode: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static,
) -> Result<Reply, Fault> {
    let server = Loopback::start(move |seen, wire| {
        let body = encode(response_to(seen).as_bytes());
        wire.reply(status, &[JSON, ("Content-Encoding", encoding)], body);
    });
    let outcome = client_of(&server).send(submit());
    assert_eq!(server.seen()[0].header("accept-encoding"), Some("identity"));
    outcome
}

#[test]
fn a_reply_is_decompressed() {
    for encoding in ["gzip", "X-GZIP", "deflate", "br", "identity", "utf-8"] {
        let outcome = call(200, encoding, move |plain| compress(encoding, plain));
        assert_eq!(outcome, success(), "{encoding}");
    }
    let twice = |plain: &[u8]| compress("br", &compress("gzip", plain));
    assert_eq!(call(200, "gzip, br", twice), success());
}

#[test]
fn an_error_is_decompressed() {
    let outcome = call(503, "gzip", |_| compress("gzip", b"try later"));
    assert_fault(outcome, Cause::Http(503), "try later");
}

#[test]
fn a_reply_that_cannot_be_decompressed_may_have_run() {
    let cut = |plain: &[u8]| compress("gzip", plain)[..20].to_vec();
    assert_fault(call(200, "gzip", cut), Cause::Lost, "broke off");
    for encoding in ["gzip", "zstd"] {
        let outcome = call(200, encoding, <[u8]>::to_vec);
        assert_fault(outcome, Cause::Protocol, "cannot be decompressed");
    }
}

#[test]
fn the_reply_limit_counts_decompressed_bytes() {
    let huge = compress("gzip", &vec![b' '; 1 << 20]).repeat(129);
    let outcome = call(200, "gzip", move |_| huge.clone());
    assert_fault(outcome, Cause::Failed, "128 MiB");
}

#[test]
fn a_compressed_event_is_read_while_its_stream_stays_open() {
    let server = Loopback::start(|seen, wire| {
        let events = ("Content-Type", "text/event-stream");
        wire.stream(200, &[events, ("Content-Encoding", "gzip")]);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        write!(encoder, "data: {}\n\n", response_to(seen)).unwrap();
        encoder.flush().unwrap();
        wire.write(encoder.get_ref());
        wire.wait_for_hang_up();
    });
    assert_eq!(client_of(&server).send(submit()), success());
}

#[test]
fn a_download_stays_as_it_was_sent() {
    let sent = compress("gzip", b"an archive");
    let body = sent.clone();
    let headers = [("Content-Encoding", "gzip")];
    let server = Loopback::start(move |_, wire| wire.reply(200, &headers, &body));
    let folder = Folder::new();
    folder.get(&server.url("/"), "f").unwrap();
    assert_eq!(std::fs::read(folder.path("f")).unwrap(), sent);
}
