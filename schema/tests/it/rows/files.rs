use std::cell::RefCell;
use std::io;

use stepgraph_schema::Host;

use super::*;

#[test]
fn a_cell_is_one_safe_name_in_an_output_path() {
    let long = "é".repeat(200);
    let text =
        format!("prompt,id\na,../../etc/x\nb,..\nc,NUL\nd,\"a\n:b\"\ne,{long}1\nf,{long}2\n");
    let rows = invoke(sheet(text), &["--output", "out/{id}"]).unwrap();
    let flags = flags(&rows);
    let path = |row: usize| flags[row]["output"].as_str().unwrap();
    assert_eq!(
        [0, 1, 2, 3].map(path),
        ["out/_._.._etc_x", "out/__", "out/_NUL", "out/a__b"]
    );
    assert!(path(4) != path(5) && path(4).len() <= 124);
    assert_has(
        refused(sheet("prompt,id\na,\n"), &["--output", "out/{id}.png"]),
        "line 2, column `id`: --output needs a cell that is not empty for {id}",
    );
}

#[test]
fn two_rows_never_write_one_file() {
    for (text, argv) in [
        ("prompt\na\nb\n", &["--output", "a.png"][..]),
        ("prompt\na/b\na:b\n", &["--output", "out/{prompt}.png"]),
        ("prompt\nCat\ncat\n", &["--output", "out/{prompt}.png"]),
        ("prompt,output\na,out/a.png\nb,./out//x/../a.png\n", &[]),
    ] {
        let error = refused(sheet(text), argv);
        assert_has(&error, "rows: line 3");
        assert_has(&error, "which line 2 writes too");
    }
    assert_eq!(
        rows("prompt,output\na,/a.png\nb,a.png\nc,../a.png\n").len(),
        3
    );
}

#[test]
fn rows_share_a_folder_in_which_their_names_start_with_the_key() {
    struct WithFolder;
    impl Host for WithFolder {
        fn is_folder(&self, path: &str) -> bool {
            path == "there"
        }
    }
    for output in ["out/", ".", "there", "/dev/null"] {
        let sheet = sheet("prompt\na_b\na/b\n").key("prompt");
        let rows = envelope()
            .invoke_rows(["--output", output], sheet, &WithFolder)
            .unwrap();
        let prefixes = rows
            .iter()
            .map(|row| row.inputs(&()).unwrap().file_prefix.unwrap());
        assert_eq!(Vec::from_iter(prefixes), ["a_b", "a_b-c14cddc033f64b9d"]);
    }
    let for_each = with_steps(
        json!([{"type": "save", "forEach": [1], "value": "$item", "outputFlag": "out"}]),
    );
    assert!(
        for_each
            .invoke_rows(["--out", "new"], sheet("node\na\nb\n"), &())
            .is_ok()
    );
}

#[test]
fn a_file_that_all_rows_share_is_read_once() {
    struct Counting(RefCell<Vec<String>>);
    impl Host for Counting {
        fn read(&self, path: &str) -> io::Result<Vec<u8>> {
            self.0.borrow_mut().push(path.to_owned());
            Ok(format!("from {path}").into_bytes())
        }
    }
    let host = Counting(RefCell::default());
    let text = "prompt,script\na,\nb,own.txt\nc,\n";
    let rows = envelope()
        .invoke_rows(["--script", "-"], sheet(text), &host)
        .unwrap();
    let scripts = rows
        .iter()
        .map(|row| row.inputs(&host).unwrap().flags["script"].clone());
    assert_eq!(
        Vec::from_iter(scripts),
        ["from -", "from own.txt", "from -"]
    );
    assert_eq!(*host.0.borrow(), ["-", "own.txt", "own.txt"]);

    assert_sheet_refused("prompt,script\na,-\n", "a row cannot read standard input");
    let used_up = envelope().invoke_rows(["--script", "-"], sheet(text), &FakeHost(&[("-", "")]));
    assert_has(used_up.unwrap_err(), "standard input is empty");
}

#[test]
fn a_changed_file_changes_the_digest_and_not_the_key() {
    let with = |content, text: &str, argv: &[&str]| {
        let rows = envelope().invoke_rows(argv, sheet(text), &FakeHost(&[("a.txt", content)]));
        rows.unwrap()
    };
    let old = with("old", "prompt,script\na,a.txt\n", &[]);
    let new = with("new", "prompt,script\na,a.txt\n", &[]);
    let shared = with("new", "prompt\na\n", &["--script", "a.txt"]);
    assert_eq!(keys(&old), keys(&new));
    assert_ne!(identities(&old)[0].1, identities(&new)[0].1);
    assert_eq!(identities(&shared)[0].1, identities(&new)[0].1);
    let gone = old.get(0).unwrap().inputs(&()).unwrap_err();
    assert_has(gone, "line 2: --script takes a file that can be read");
}

#[test]
fn a_cell_cannot_leave_the_folder_of_an_input_path() {
    let argv = ["--script", "in/{file}"];
    let rows = invoke(sheet("prompt,file\na,a.txt\n"), &argv).unwrap();
    assert_eq!(flags(&rows)[0]["script"], "in A");
    assert_has(
        refused(sheet("prompt,file\na,../b.txt\n"), &argv),
        "column `file`: --script needs one file name, without a folder, for {file}",
    );
}
