//! The journal's file.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::PermissionsExt;

use smol::block_on;
use stepgraph_engine::JournalSink;
use stepgraph_live::{JournalFile, JournalFileError};
use tempfile::TempDir;

use crate::mcp::rig::until;

#[test]
fn a_new_journal_is_private_even_in_an_empty_file_that_was_not() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    for name in ["empty", "new/folder/journal"] {
        let path = folder.path().join(name);
        let mut journal = JournalFile::create(&path).unwrap();
        journal.append(b"one\n", true).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"one\n");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        journal.remove().unwrap();
        assert!(!path.exists());
    }
}

#[test]
fn nothing_that_exists_is_overwritten() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("journal");
    fs::write(&path, "OLD").unwrap();
    let permissions = path.metadata().unwrap().permissions();
    assert!(matches!(
        JournalFile::create(&path),
        Err(JournalFileError::Exists { .. })
    ));
    assert_eq!(fs::read(&path).unwrap(), b"OLD");
    assert_eq!(path.metadata().unwrap().permissions(), permissions);
    let error = JournalFile::create(folder.path()).unwrap_err();
    assert!(error.to_string().contains("not a regular file"), "{error}");
}

#[test]
fn a_journal_in_use_is_locked() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("journal");
    let journal = JournalFile::create(&path).unwrap();
    let is_locked = |error| matches!(error, Some(JournalFileError::Locked { .. }));
    assert!(is_locked(JournalFile::create(&path).err()));
    assert!(is_locked(JournalFile::open(&path).err()));
    assert!(is_locked(JournalFile::read(&path).err()));
    drop(journal);
    // A child that another test is starting shares the lock for a moment.
    block_on(until(|| JournalFile::open(&path).is_ok()));
}

#[test]
fn a_torn_line_stays_until_it_is_cut() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("journal");
    fs::write(&path, "one\ntw").unwrap();
    let mut journal = JournalFile::open(&path).unwrap();
    assert_eq!(
        read_to_string(journal.reader().unwrap()).unwrap(),
        "one\ntw"
    );
    journal.truncate(4).unwrap();
    journal.append(b"two\n", false).unwrap();
    assert_eq!(
        read_to_string(journal.reader().unwrap()).unwrap(),
        "one\ntwo\n"
    );
}
