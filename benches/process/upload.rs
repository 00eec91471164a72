//! One large file from a memory file system, to a server that discards it.

use std::fs::{self, File};
use std::io::{self, Read};

use serde_json::json;
use stepgraph_benches::api_envelope;

use crate::measure::{Scratch, compare, print_verdict};
use crate::server::{Server, self_signed};
use crate::tools::Tools;

const SIZE: u64 = 1 << 30;
const ROUNDS: usize = 15;
const TIME_TARGET: f64 = 1.1;
const MEMORY_TARGET_MIB: f64 = 16.0;

pub(crate) fn gibibyte() {
    let scratch = Scratch::in_memory();
    let (tls, certificate) = self_signed();
    fs::write(scratch.path("ca.pem"), certificate).unwrap();
    let mut file = File::create(scratch.path("file")).unwrap();
    io::copy(&mut io::repeat(b'x').take(SIZE), &mut file).unwrap();

    let path = format!("/upload/{SIZE}");
    let steps = json!([{"method": "PUT", "url": path, "body": {"$file": "$flag.input"}}]);
    for (label, tls) in [
        ("against curl", None),
        ("over TLS, against curl", Some(tls)),
    ] {
        let origin = &Server::start(Tools::instant(0), tls).origin;
        scratch.write("job.json", &api_envelope(origin, steps.clone()));
        let mut ours = scratch.stepgraph("run job.json job --input file");
        ours.env("SSL_CERT_FILE", "ca.pem");
        // With `Expect`, curl would first wait a second for a 100 that this server does not send.
        let words = format!("-sSf --cacert ca.pem -H Expect: -T file {origin}{path}");
        let mut curl = scratch.command("curl", &words);
        let ratio = compare(label, ROUNDS, &mut ours, &mut curl, || ());
        let peak = scratch.highest_peak_mib(&ours, 3);
        println!("    curl's peak {:.1} MiB", scratch.peak_mib(&curl));
        print_verdict(
            &format!("at most {TIME_TARGET}× curl's time, in at most {MEMORY_TARGET_MIB} MiB"),
            ratio <= TIME_TARGET && peak <= MEMORY_TARGET_MIB,
        );
    }
}
