use super::workbooks::{text_cell, workbook};
use super::*;

const CLEAN: &str = "prompt,count,hd,tags,spec\n\
                     \"a café,\nat night\",5,true,\"a,b\",\n\
                     dog,,,,\"{\"\"b\"\": 0.5, \"\"a\"\": null}\"\n";

/// Worked out from the definition in `docs/rows.md`, by another program. Ledgers hold such values.
const PINNED: [(&str, &str); 2] = [
    ("6aeac0ccc2c3f443", "9e076d09253ea787"),
    ("0ef2a0b3781d8551", "1d21cb5ff521b09f"),
];

#[test]
fn every_form_of_a_sheet_gives_the_pinned_keys_and_digests() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes))
    };
    let spec = r#"{"a":null,"b":0.50}"#;
    let table = format!(
        "Hd|note|  PROMPT |tags|Count|spec\nTRUE|x| \"a cafe\u{301},\nat night\"|a, b|5.0|\n\
         |||||\n|y| dog |||{spec}\n"
    );
    let first =
        r#"{"tags": ["a", "b"], "hd": true, "count": 5.0, "prompt": "a caf\u00e9,\r\nat night"}"#;
    let second = format!(r#"{{"spec": {spec}, "Prompt": "dog", "count": null}}"#);
    let header = ["prompt", "count", "hd", "tags", "spec"]
        .map(text_cell)
        .concat();
    let cells = format!(
        "<row>{header}</row><row>{}<c><v>5</v></c><c t=\"b\"><v>1</v></c>{}</row>\
         <row>{}<c/><c/><c/>{}</row>",
        text_cell("a café,\nat night"),
        text_cell("a,b"),
        text_cell("dog"),
        text_cell(spec),
    );
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(",5,true", ",5E+00,yes"),
        format!("Orders,,,,\n,,,,\n{CLEAN},,,,\n"),
        table.replace('|', ";"),
        table.replace('|', "\t"),
        table,
        format!("{first}\n{second}\n"),
        format!("[{},\n{second}]", first.replace("5.0", "\"5\"")),
    ];
    let others = [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        workbook(&[("Jobs", &cells)]),
    ];
    for form in texts.map(String::into_bytes).into_iter().chain(others) {
        let rows = rows(&form);
        assert_eq!(
            identities(&rows),
            PINNED,
            "{}",
            String::from_utf8_lossy(&form)
        );
        assert_eq!(
            rows.identity_columns(),
            ["count", "hd", "prompt", "spec", "tags"]
        );
    }
}

#[test]
fn a_key_ignores_position_defaults_and_other_columns() {
    let before = rows("prompt,note\na,1\nb,2\n");
    let after = invoke(sheet("prompt,count\nc,\nb,\na,\n"), &["--hd"]).unwrap();
    let positions = before.iter().map(|row| after.position(row.key()));
    assert_eq!(Vec::from_iter(positions), [Some(2), Some(1)]);
    assert_ne!(
        before.get(0).unwrap().digest(),
        after.get(2).unwrap().digest()
    );
    assert_eq!(before.position(keys(&after)[0]), None);
}

#[test]
fn cells_do_not_run_together_in_a_key() {
    let rows = rows("prompt,ar,count\nab,c,\na,bc,\na,1,\na,,1\n007,,\n7,,\n");
    assert!(keys(&rows).iter().all(|key| key.len() == 16));
}

#[test]
fn a_respelt_cell_keeps_its_key() {
    for (one, other, is_changed) in [
        ("true", "TRUE", false),
        ("5", "5.0", false),
        ("a cat", "a\u{a0}cat", false),
        ("2024-01-31T09:30:00", "2024-01-31 09:30", false),
        ("2024-01-31", "2024-01-31 00:00:00", false),
        ("0.5", "0.50", true),
        ("0.5", "0,5", true),
        ("0.5", "5E-01", true),
    ] {
        let [one, other] = [one, other].map(|cell| rows(format!("prompt;id\n{cell};1\n")));
        assert_eq!(keys(&one), keys(&other));
        assert_eq!(identities(&one) != identities(&other), is_changed);
    }
    let [one, other] = ["2024-01-31T09:30:00Z", "2024-01-31T10:30:00+01:00"]
        .map(|time| rows(format!("prompt,at\na,{time}\n")));
    assert_eq!(identities(&one), identities(&other));
}

#[test]
fn equal_rows_are_numbered_with_a_warning() {
    let rows = rows("prompt,note\na,1\nb,2\na,3\na,4\n");
    let key = keys(&rows)[0];
    assert_eq!(keys(&rows)[2..], [format!("{key}-2"), format!("{key}-3")]);
    assert_has(
        &rows.warnings()[0],
        "line 4 sets the same flags as line 2 (2 such rows in all)",
    );
}

#[test]
fn rows_that_sorting_would_mix_up_need_a_key() {
    assert_sheet_refused(
        "prompt,token\na,one\na,two\n",
        "line 3: it differs from line 2 only in a secret cell",
    );
    assert_sheet_refused(
        "prompt\n3.1\n3.10\n",
        "only in how a value is written; give --key",
    );
    assert_eq!(rows("prompt,token\na,one\na,one\n").len(), 2);
    let keyed = invoke(sheet("prompt\n3.1\n3.10\n").key("prompt"), &[]).unwrap();
    assert_eq!(keys(&keyed), ["3.1", "3.10"]);
}

#[test]
fn a_key_column_gives_the_keys() {
    let keyed = |text: &str| sheet(text).key("job-id");
    let rows = invoke(keyed("Job ID,prompt\n007,a\n 7.0 ,a\n"), &[]).unwrap();
    assert_eq!(keys(&rows), ["007", "7"]);
    assert_eq!(
        (rows.key_column(), rows.position("7.0")),
        (Some("jobid"), Some(1))
    );
    assert!(rows.identity_columns().is_empty() && rows.warnings().is_empty());
    for (text, wanted) in [
        (
            "job_id,prompt\n1,a\n2,b\n1,c\n",
            "line 4, column `job_id`: line 2 has the key `1` too",
        ),
        (
            "job_id,prompt\n,a\n",
            "line 2, column `job_id`: the key is empty",
        ),
        (
            "jobids,prompt\n1,a\n",
            "no column `job-id` for --key; did you mean `jobids`?",
        ),
    ] {
        assert_has(refused(keyed(text), &[]), wanted);
    }
}

#[test]
fn the_clock_and_timing_are_no_part_of_a_digest() {
    struct Later;
    impl stepgraph_schema::Host for Later {
        fn now(&self) -> Option<(std::time::SystemTime, i32)> {
            let since = std::time::Duration::from_secs(1_900_000_000);
            Some((std::time::UNIX_EPOCH + since, 0))
        }
    }
    let flags = json!({"q": {}, "day": {}, "today": {"runtimeDefault": "$today", "mapsTo": "day"}});
    let envelope = with_command(json!({"flags": flags, "pipeline": [{"tool": "t"}]}));
    let first = envelope
        .invoke_rows(["go"], sheet("q\na\n"), &HOST)
        .unwrap();
    let later = envelope
        .invoke_rows(["--timeout", "5"], sheet("q\na\n"), &Later)
        .unwrap();
    assert_eq!(identities(&first), identities(&later));
    assert_eq!(super::flags(&later)[0]["day"], "2026-03-02");
}
