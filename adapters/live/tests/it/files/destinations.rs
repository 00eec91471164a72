//! Names, and what may already be at an output.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Command;
use std::thread;

use futures_util::future::join_all;
use stepgraph_engine::{Cause, FileName, Request, Target};

use super::{BODY, Folder, begin_body, download, named, storage, target, whole};
use crate::loopback::Loopback;
use crate::mcp::rig::{assert_fault, finish};

#[test]
fn the_name_comes_from_content_disposition_or_else_the_url() {
    for (disposition, name) in [
        (r#"attachment; filename="a; b.csv""#, "a; b.csv"),
        ("attachment; FILENAME=plain.csv", "plain.csv"),
        (
            r#"inline; filename="?.csv"; filename*=UTF-8''%E6%8A%A5%25.csv"#,
            "报%.csv",
        ),
        ("attachment; filename*=iso-8859-1'fr'%E9.csv", "é.csv"),
        (r#"attachment; filename="报告.csv""#, "报告.csv"),
        ("attachment; filename=..%2F..%2F.bashrc", "bashrc"),
        (r#"attachment; filename="..""#, "from url.pdf"),
        ("attachment; filename*=; *0*=*; filename", "from url.pdf"),
    ] {
        let headers = [("Content-Disposition", disposition)];
        let server = Loopback::start(move |_, wire| wire.reply(200, &headers, BODY));
        let (folder, url) = (Folder::new(), server.url("/x/from%20url.pdf?sig=a/b"));
        assert_eq!(folder.get(&url, "out/"), whole(&format!("out/{name}")));
        assert_eq!(folder.list("out"), [name]);
    }
}

#[test]
fn a_link_without_a_name_takes_the_one_it_redirects_to() {
    let server = Loopback::start(|seen, wire| match seen.target.as_str() {
        "/store/report.pdf" => wire.reply(200, &[], BODY),
        _ => wire.reply(302, &[("Location", "/store/report.pdf")], ""),
    });
    let folder = Folder::new();
    assert_eq!(
        folder.get(&server.url("/jobs/1/result"), "a/"),
        whole("a/report.pdf")
    );
    assert_eq!(folder.get(&server.url("/q3.pdf"), "a/"), whole("a/q3.pdf"));
}

#[test]
fn only_a_chosen_name_replaces_a_file() {
    let folder = Folder::new();
    fs::write(folder.path("a.txt"), "OLD").unwrap();
    symlink("nowhere", folder.path("a-1.txt")).unwrap();
    let supplied = named(".", FileName::Supplied("../a.txt".into()));
    assert_eq!(folder.save(supplied), whole("./a-2.txt"));
    assert_eq!(folder.read("a.txt"), "OLD");
    assert_eq!(
        folder.save(named(".", FileName::Chosen("a.txt".into()))),
        whole("./a.txt")
    );
    assert_eq!(folder.read("a.txt"), BODY);
    assert_eq!(folder.list(""), ["a-1.txt", "a-2.txt", "a.txt"]);
}

#[test]
fn downloads_of_one_name_at_once_each_get_a_file() {
    let server = Loopback::start(|seen, wire| wire.reply(200, &[], &seen.target));
    let folder = Folder::new();
    let attempts = (0..128).map(|item| {
        let name = FileName::Supplied("same.txt".into());
        let target = Target::new("out".into(), name, Some(item), format!("key-{item}"));
        let url = server.url(&format!("/{item}"));
        folder
            .client
            .begin(Request::download(url, Vec::new(), target, None))
    });
    for (item, reply) in finish(join_all(attempts)).into_iter().enumerate() {
        let Ok(stepgraph_engine::Reply::File { path, .. }) = reply else {
            panic!("{reply:?}")
        };
        assert_eq!(folder.read(&path), format!("/{item}"));
    }
    assert_eq!(folder.list("out").len(), 128);
}

#[test]
fn a_new_file_has_the_usual_permissions_and_a_replaced_one_keeps_its_own() {
    let folder = Folder::new();
    let mode = |name| folder.path(name).metadata().unwrap().permissions().mode();
    fs::write(folder.path("usual"), "").unwrap();
    folder.save(target("new/deep/file")).unwrap();
    assert_eq!(mode("new/deep/file"), mode("usual"));
    fs::set_permissions(folder.path("usual"), Permissions::from_mode(0o640)).unwrap();
    folder.save(target("usual")).unwrap();
    assert_eq!(mode("usual") & 0o777, 0o640);
}

#[test]
fn a_link_stays_a_link_and_its_file_is_written() {
    let folder = Folder::new();
    fs::create_dir(folder.path("store")).unwrap();
    symlink("store/real", folder.path("link")).unwrap();
    for _dangling_then_not in 0..2 {
        assert_eq!(folder.save(target("link")), whole("link"));
        assert!(folder.path("link").is_symlink());
        assert_eq!(folder.read("store/real"), BODY);
    }
}

#[test]
fn a_link_in_the_place_of_the_partial_file_is_not_followed() {
    let (folder, server) = (Folder::new(), storage(&[]));
    fs::write(folder.path("precious"), "OLD").unwrap();
    symlink("precious", folder.path(".stepgraph-key.part")).unwrap();
    let request = download(&server.url("/"), "f", Some("\"v1\""));
    assert_eq!(folder.client.send(request), whole("f"));
    assert_eq!(folder.read("precious"), "OLD");
}

/// A named pipe `pipe`, and all that is then written to it.
fn pipe(folder: &Folder) -> thread::JoinHandle<String> {
    let path = folder.path("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    thread::spawn(move || fs::read_to_string(path).unwrap())
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let (folder, server) = (Folder::new(), storage(&[]));
    let reader = pipe(&folder);
    folder
        .client
        .transport
        .check_output(&target("pipe"))
        .unwrap();
    assert_eq!(folder.get(&server.url("/"), "pipe"), whole("pipe"));
    assert_eq!(reader.join().unwrap(), BODY);
    assert!(
        folder
            .path("pipe")
            .metadata()
            .unwrap()
            .file_type()
            .is_fifo()
    );
}

#[test]
fn a_pipe_is_not_given_the_same_bytes_twice() {
    let (folder, server) = (
        Folder::new(),
        Loopback::start(|_, wire| begin_body(wire, &[])),
    );
    let _reader = pipe(&folder);
    assert_fault(
        folder.get(&server.url("/"), "pipe"),
        Cause::Lost,
        "broke off",
    );
    assert_fault(
        folder.get(&server.url("/"), "pipe"),
        Cause::File,
        "cannot take back",
    );
}

#[test]
fn the_check_agrees_with_writing_and_leaves_nothing() {
    let folder = Folder::new();
    fs::write(folder.path("file"), "OLD").unwrap();
    fs::create_dir(folder.path("dir")).unwrap();
    symlink("loop", folder.path("loop")).unwrap();
    let check = |target: &Target| folder.client.transport.check_output(target);
    for output in ["file", "dir", "new", "new/deep/", "new/deep/file"] {
        assert_eq!(check(&target(output)), Ok(()), "{output}");
    }
    let long = "x".repeat(300);
    let outputs = ["file/", "file/below", "loop", "nul\0", &long].map(target);
    for target in outputs
        .into_iter()
        .chain([named(".", FileName::Chosen("dir".into()))])
    {
        assert_eq!(check(&target).unwrap_err().cause, Cause::File, "{target:?}");
        assert_fault(folder.save(target), Cause::File, "cannot write");
    }
    assert_eq!(folder.list(""), ["dir", "file", "loop"]);
}

#[test]
fn the_check_gives_the_systems_own_words() {
    let folder = Folder::new();
    symlink("gone", folder.path("link")).unwrap();
    let outcome = folder.client.transport.check_output(&target("link/f"));
    let expected = "cannot write link/f: No such file or directory (os error 2)";
    assert_eq!(outcome.unwrap_err().message, expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_device_is_a_local_fault() {
    let (folder, server) = (Folder::new(), storage(&[]));
    let download = folder.get(&server.url("/"), "/dev/full");
    assert_fault(download, Cause::File, "No space left");
    assert_fault(
        Folder::new().save(target("/dev/full")),
        Cause::File,
        "No space left",
    );
}
