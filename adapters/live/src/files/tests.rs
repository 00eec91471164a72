//! What the public API does not show: syncs, markers, and the removal of work files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use stepgraph_engine::{FileName, Progress, Reply, Request, Target};
use tempfile::TempDir;

use super::{Files, sync};
use crate::api::Route;
use crate::http::Client;

fn target(output: &str, key: &str) -> Target {
    let name = FileName::Supplied("a.txt".into());
    Target::new(output.into(), name, None, key.into())
}

/// What a new process would have, for a run whose keys start with `run`.
fn process(root: &TempDir) -> Files {
    let files = Files::new(Some(root.path().into()), true);
    files.enable_markers(&target("", "run-0"));
    files
}

fn send(files: &Files, request: Request) -> Reply {
    let (client, progress) = (Client::default(), Progress::new(|_| ()));
    let reply = match request {
        Request::Save(save) => smol::block_on(files.save(&save)),
        Request::Download(link) => {
            let route = Route {
                client: &client,
                api: None,
                sends_credentials: false,
            };
            smol::block_on(files.download(route, &link, 1, &progress))
        }
        _ => unreachable!(),
    };
    reply.unwrap()
}

fn save(files: &Files, output: &str, key: &str) -> Reply {
    send(files, Request::save((*b"new").into(), target(output, key)))
}

fn list(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_new_file_and_the_entries_that_lead_to_it_are_synced() {
    let root = TempDir::new().unwrap();
    let earlier = sync::SYNCED.lock().unwrap().len();
    save(
        &Files::new(Some(root.path().into()), false),
        "new/deep/",
        "k",
    );
    let synced = sync::SYNCED.lock().unwrap()[earlier..].to_vec();
    let position = |path| {
        let inode = root.path().join(path).metadata().unwrap().ino();
        synced.iter().rposition(|synced| *synced == inode)
    };
    assert!(position(".").is_some() && position("new").is_some());
    assert!(position("new/deep/a.txt").unwrap() < position("new/deep").unwrap());
}

#[test]
fn a_file_that_was_renamed_before_a_kill_is_found_without_its_link() {
    for (output, path) in [("./", "./a-1.txt"), ("b.txt", "b.txt"), ("a.txt", "a.txt")] {
        let root = TempDir::new().unwrap();
        fs::write(root.path().join("a.txt"), "old").unwrap();
        assert_eq!(save(&process(&root), output, "run-1"), Reply::file(path, 3));
        let after_kill = list(root.path());

        assert_eq!(save(&process(&root), output, "run-1"), Reply::file(path, 3));
        let download =
            Request::download("expired".into(), Vec::new(), target(output, "run-1"), None);
        let resumed = process(&root);
        assert_eq!(send(&resumed, download), Reply::file(path, 3));
        assert_eq!(list(root.path()), after_kill);

        resumed.remove_reported_markers(&target("", "run-0"));
        assert_eq!(after_kill[0], ".stepgraph-run-1.saved");
        assert_eq!(list(root.path()), after_kill[1..]);
    }
}

#[test]
fn a_marker_claims_neither_another_file_nor_a_partial_one() {
    let root = TempDir::new().unwrap();
    let path = |name| root.path().join(name);
    save(&process(&root), "./", "run-1");
    fs::remove_file(path("a.txt")).unwrap();
    fs::write(path("a.txt"), "foo").unwrap();
    let reply = save(&process(&root), "./", "run-1");
    assert_eq!(reply, Reply::file("./a-1.txt", 3));

    // As after a kill between the marker and the rename.
    fs::rename(path("a-1.txt"), path(".stepgraph-run-1.part")).unwrap();
    assert_eq!(save(&process(&root), "./", "run-1"), reply);
    assert_eq!(fs::read(path("a-1.txt")).unwrap(), b"new");
}

#[test]
fn the_work_files_of_one_run_are_removed_by_another_process() {
    for output in ["out/", "out", "out/a.txt", "link"] {
        let root = TempDir::new().unwrap();
        let out = root.path().join("out");
        save(&process(&root), "out/", "run-1");
        std::os::unix::fs::symlink("out/a.txt", root.path().join("link")).unwrap();
        for name in ["run-2-7-0.part", "run-2-7-0.validator", "runner-2.part"] {
            fs::write(out.join(format!(".stepgraph-{name}")), "").unwrap();
        }
        process(&root).remove_work_files(&[target(output, "run-0")], true);
        assert_eq!(
            list(&out),
            [".stepgraph-runner-2.part", "a.txt"],
            "{output}"
        );
    }
}

#[test]
fn a_process_removes_its_own_work_files_without_a_search() {
    let root = TempDir::new().unwrap();
    let files = process(&root);
    save(&files, "./", "run-1");
    save(&files, "/dev/null", "run-2");
    // As after an attempt that was dropped while its whole file was being synced.
    let partial = root.path().join(".stepgraph-run-3.part");
    fs::write(&partial, "").unwrap();
    files.state().partials.insert(partial);
    files.create_marker(&target("./", "run-3"), root.path());
    fs::write(root.path().join(".stepgraph-run-4.part"), "").unwrap();

    files.remove_work_files(&[target("./", "run-0")], false);
    assert_eq!(list(root.path()), [".stepgraph-run-4.part", "a.txt"]);
    let state = files.state();
    assert!(state.partials.is_empty() && state.piped.is_empty());
    assert!(state.reported_markers.is_empty() && state.unreported_markers.is_empty());
}
