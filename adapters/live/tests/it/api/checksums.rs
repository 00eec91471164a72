//! A download's `sha256` and `md5`.

use std::process::Command;
use std::{fs, thread};

use serde_json::json;
use stepgraph_engine::{Cause, Request};

use super::{Api, download};
use crate::loopback::Loopback;
use crate::mcp::rig::assert_fault;

// Of `abc`, from the algorithms' standards.
const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const MD5: &str = "900150983cd24fb0d6963f7d28e17f72";
const TAG: (&str, &str) = ("ETag", "\"1\"");

/// `/cut/X` breaks off after X, a range gets `c`, and any other path is its own content.
fn storage() -> Api {
    Api::at(&Loopback::start(|seen, wire| {
        let name = seen.target.rsplit('/').next().unwrap();
        if seen.target.contains("/cut/") {
            wire.stream(200, &[TAG, ("Content-Length", "3")]);
            wire.write(name);
        } else if seen.header("range").is_some() {
            wire.reply(206, &[TAG, ("Content-Range", "bytes 2-2/3")], "c");
        } else {
            wire.reply(200, &[TAG], name);
        }
    }))
}

fn file_count(api: &Api) -> usize {
    fs::read_dir(&api.folder).unwrap().count()
}

#[test]
fn a_mismatch_leaves_the_output_as_it_was() {
    for checksum in [json!({"sha256": SHA256}), json!({"md5": MD5})] {
        let api = storage();
        api.send(download("/abc", checksum.clone())).unwrap();
        assert_fault(
            api.send(download("/abd", checksum)),
            Cause::Failed,
            "checksum is",
        );
        assert_eq!(fs::read(api.folder.path().join("out")).unwrap(), b"abc");
        assert_eq!(file_count(&api), 1);
    }
}

#[test]
fn the_bytes_of_an_earlier_attempt_count() {
    for (start, matches) in [("ab", true), ("xx", false)] {
        let api = storage();
        let cut = api.send(download(&format!("/cut/{start}"), json!({})));
        assert_fault(cut, Cause::Lost, "broke off");
        let mut rest = api.request(&download("/rest", json!({"sha256": SHA256})));
        if let Request::Download(download) = &mut rest {
            download.validator = Some(TAG.1.into());
        }
        assert_eq!(api.client.send(rest).is_ok(), matches);
        assert_eq!(file_count(&api), usize::from(matches));
    }
}

#[test]
fn a_pipe_gets_only_bytes_that_have_been_checked() {
    let api = storage();
    let pipe = api.folder.path().join("out");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let reader = thread::spawn(|| fs::read(pipe).unwrap());
    assert_fault(
        api.send(download("/abd", json!({"md5": MD5}))),
        Cause::Failed,
        "MD5",
    );
    api.send(download("/abc", json!({"md5": MD5}))).unwrap();
    assert_eq!(reader.join().unwrap(), b"abc");
}
