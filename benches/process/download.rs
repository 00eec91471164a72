//! One large file into a memory file system.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;
use stepgraph_benches::{api_envelope, envelope, three_steps};

use crate::measure::{Scratch, compare, from_environment, print_verdict};
use crate::nginx::Nginx;
use crate::server::{Server, self_signed};
use crate::tools::Tools;

pub(crate) const BARE_COPY: &str = "bare-copy";
const SIZE: usize = 1 << 30;
const CAPPED_SIZE: usize = 256 << 20;
const ROUNDS: usize = 15;

pub(crate) fn gibibyte() {
    let scratch = Scratch::in_memory();
    let (tls, certificate) = self_signed();
    fs::write(scratch.path("ca.pem"), certificate).unwrap();
    let tidy = || {
        assert_eq!(
            fs::metadata(scratch.path("file")).unwrap().len(),
            SIZE as u64
        );
        fs::remove_file(scratch.path("file")).unwrap();
    };
    let (plain, secure) = (
        Server::start(Tools::instant(SIZE), None),
        Server::start(Tools::instant(SIZE), Some(tls)),
    );
    let copy = scratch.command(
        std::env::current_exe().unwrap(),
        &format!("{BARE_COPY} {} file", plain.address),
    );
    let curl = scratch.command(
        "curl",
        &format!("-sSf --cacert ca.pem -o file {}/file/{SIZE}", secure.origin),
    );
    for (label, server, mut theirs) in [
        ("against a bare copy", plain, copy),
        ("over TLS, against curl", secure, curl),
    ] {
        scratch.write("job.json", &envelope(&server.url(), three_steps("a")));
        let mut ours = scratch.stepgraph("run job.json job --output file");
        ours.env("SSL_CERT_FILE", "ca.pem");
        compare(label, ROUNDS, &mut ours, &mut theirs, tidy);
        println!("    peak {:.1} MiB", scratch.peak_mib(&ours));
        tidy();
    }
}

/// With no option given: from a server that caps each connection, and from one that does not.
pub(crate) fn from_nginx() {
    let scratch = &Scratch::in_memory();
    let nginx = Nginx::start(scratch, &[CAPPED_SIZE, SIZE]);
    let tidy = |size: usize| {
        move || {
            assert_eq!(
                fs::metadata(scratch.path("file")).unwrap().len(),
                size as u64
            );
            fs::remove_file(scratch.path("file")).unwrap();
        }
    };
    let ours = |url: &str| {
        let steps = json!([{"type": "download", "url": url, "outputFlag": "output"}]);
        scratch.write("job.json", &api_envelope(url, steps));
        scratch.stepgraph("run job.json job --output file")
    };

    let url = format!("http://{}/capped/{CAPPED_SIZE}", nginx.address);
    let mut aria2c = scratch.command(
        from_environment("STEPGRAPH_DOWNLOAD_PEERS").join("bin/aria2c"),
        &format!("--quiet --no-conf -x8 -s8 -k1M -o file {url}"),
    );
    // The cap sets both times, so they hardly vary and one round will do.
    let label = "256 MiB at 4 MiB/s a connection, against aria2c";
    let ratio = compare(label, 1, &mut ours(&url), &mut aria2c, tidy(CAPPED_SIZE));
    print_verdict("≤ 1.1×", ratio <= 1.1);

    let mut ours = ours(&format!("http://{}/file/{SIZE}", nginx.address));
    let mut copy = scratch.command(
        std::env::current_exe().unwrap(),
        &format!("{BARE_COPY} {} file", nginx.address),
    );
    let label = "1 GiB with no cap, against a bare copy";
    let ratio = compare(label, ROUNDS, &mut ours, &mut copy, tidy(SIZE));
    let peak = scratch.peak_mib(&ours);
    println!("    peak {peak:.1} MiB");
    print_verdict("≤ 1.05×, in 32 MiB", ratio <= 1.05 && peak <= 32.0);
}

/// Blocking reads of up to 256 KiB from the socket, each written to the file.
pub(crate) fn bare_copy(address: &str, file: &str) {
    let mut socket = TcpStream::connect(address).unwrap();
    socket
        .write_all(format!("GET /file/{SIZE} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())
        .unwrap();
    let mut reader = BufReader::with_capacity(256 << 10, socket);
    while reader.skip_until(b'\n').unwrap() > 2 {}
    let mut file = File::create(file).unwrap();
    let mut left = SIZE;
    while left > 0 {
        let bytes = reader.fill_buf().unwrap();
        let length = bytes.len();
        assert!(length > 0, "the body was cut");
        file.write_all(bytes).unwrap();
        reader.consume(length);
        left -= length;
    }
}
