use super::*;

#[test]
fn a_row_knows_the_line_that_it_starts_on() {
    let lines = |text: &str| Vec::from_iter(rows(text).iter().map(|row| row.line()));
    let text = "Report\n\nprompt,count\n\"a\nb\",1\n\n,\n  \nc,2";
    for end in ["\n", "\r\n", "\r"] {
        assert_eq!(lines(&text.replace('\n', end)), [4, 9]);
    }
    assert_eq!(lines("sep=;\nprompt;count\na,b;1\n"), [3]);
    assert_eq!(
        lines("\n{\"prompt\": \"a\"}\n\n{\"prompt\": \"b\"}\n"),
        [2, 4]
    );
    assert_eq!(
        lines("[\n{\n\"prompt\": \"a\"},\n{\"prompt\": \"b\"}]"),
        [2, 4]
    );
}

#[test]
fn the_delimiter_is_the_one_that_splits_the_header() {
    let rows = rows("prompt;note\na, b, c, d;e, f\n");
    assert_eq!(flags(&rows), json!([{"prompt": "a, b, c, d"}]));
}

#[test]
fn a_long_cell_is_read_whole() {
    for length in [1023, 1024, 1025, 2048, 5000] {
        let long = "x".repeat(length);
        for text in [format!("prompt\n{long}"), format!("prompt\n\"{long}\"\n")] {
            assert_eq!(flags(&rows(text)), json!([{"prompt": long}]));
        }
    }
}

#[test]
fn a_title_is_skipped_with_a_warning_even_if_it_names_a_flag() {
    let rows = rows("Prompt\nid,prompt\n1,cat\n");
    assert_eq!(flags(&rows), json!([{"prompt": "cat"}]));
    assert_has(&rows.warnings()[0], "the header is on line 2");
}

#[test]
fn other_columns_pass_through_with_their_text() {
    let rows = rows(",ID ,Prompt,note\n0,007,cat,\n1,12345678901234567890123,dog,#N/A\n");
    assert_eq!(
        Vec::from_iter(rows.columns()),
        ["column A", "ID", "Prompt", "note"]
    );
    assert_eq!(
        Value::from_iter(rows.iter().map(|row| row.input())),
        json!([
            {"column A": "0", "ID": "007", "Prompt": "cat", "note": ""},
            {"column A": "1", "ID": "12345678901234567890123", "Prompt": "dog", "note": "#N/A"},
        ])
    );
}

#[test]
fn json_cells_keep_their_type_their_padding_and_their_digits() {
    let text = r#"{"prompt": " a\n", "ar": 12345678901234567890123, "n": [1], "hd": null}"#;
    let rows = rows(text);
    let long = "12345678901234567890123";
    assert_eq!(
        flags(&rows),
        json!([{"prompt": " a\n", "aspect-ratio": long}])
    );
    let input = rows.get(0).unwrap().input();
    assert_eq!(input["n"], json!([1]));
    assert_eq!(input["ar"].to_string().trim_matches('"'), long);
}

#[test]
fn a_damaged_table_is_refused_with_its_line() {
    for (text, wanted) in [
        ("", "rows: it has no rows"),
        ("[]", "it has no rows"),
        ("a,b\n1,2\n", "no header names a flag; name a column one of"),
        (
            "prompt,count\na,1\nb, c,2\n",
            "line 3: it has 3 cells, and the header on line 1 has 2",
        ),
        ("prompt,note\na, b,\n", "line 2: it has 3 cells"),
        ("prompt,count\na,1\nb", "line 3: it has 1 cell, and"),
        (
            "prompt,count,\na,1,x\n",
            "line 2: column C has a cell, but no name",
        ),
        (
            "prompt\n\"a\nb\nc\n",
            "line 2: cell 1 starts with a quote and does not end",
        ),
        (
            "prompt\n\"Hi\" she said\n",
            "line 2: cell 1 starts with a quote",
        ),
        (
            "prompt,Prompt \na,b\n",
            "columns A and B are both called `Prompt`",
        ),
        (
            "prompt,id\na,1\n\u{feff}Prompt,ID\nb,2\n",
            "line 3: this repeats the header",
        ),
        (
            "a,1\nprompt,count\nz,2\n",
            "line 1 looks like a row, but is above the header",
        ),
        (
            "prompt,count\na,1\nb,2\nTotal,3\n",
            "line 4, column `prompt`: `Total` looks like a row of totals",
        ),
        (
            "{\"prompt\": \"a\"}\n{\"prompt\": }\n",
            "not valid JSON: expected value at line 2",
        ),
        (
            "{\"prompt\": \"a\"}\n5\n",
            "line 2 has a row that is not an object",
        ),
        (
            "[{\"prompt\": \"a\", \"Prompt\": \"b\"}]",
            "line 1 has `Prompt` twice",
        ),
        (
            "[{\"prompt\": \"a\"}, {\"prompt\": \"b\", \"count\": \"x\"}]",
            "line 1 (item 2), column `count`",
        ),
    ] {
        assert_sheet_refused(text, wanted);
    }
    assert_eq!(rows("prompt,count\na,1\nb,2\ntotal,7\n").len(), 3);
}

#[test]
fn no_encoding_is_guessed() {
    assert_sheet_refused(b"\xff\xfep\0r", "its UTF-16 text is damaged or cut off");
    assert_sheet_refused(
        b"prompt\ra\rcaf\xe9\r",
        "line 3 has bytes that are not UTF-8",
    );
    assert_sheet_refused(
        b"p\0r\0",
        "line 1 has a NUL; remove it, or if the file is UTF-16",
    );
    assert_sheet_refused(
        b"\xd0\xcf\x11\xe0",
        "it is an .xls workbook, or has a password",
    );
}

#[test]
fn a_damaged_or_ambiguous_cell_is_refused_with_its_value_and_a_fix() {
    for (column, cell, wanted) in [
        (
            "ar",
            "1.23457E+15",
            "is a long number that a spreadsheet has rounded",
        ),
        (
            "count",
            "1,23457E+11",
            "is a long number that a spreadsheet has rounded",
        ),
        (
            "count",
            "1.000",
            "has a point that may mark decimals or thousands",
        ),
        (
            "scale",
            "1.234",
            "has a point that may mark decimals or thousands",
        ),
        (
            "scale",
            "1,5",
            "has a comma, which may mark decimals or thousands",
        ),
        (
            "ar",
            "01/02/2024",
            "is a date whose spelling depends on who saves",
        ),
        (
            "ar",
            "31.01.2024 9:30",
            "is a date whose spelling depends on who saves",
        ),
        ("ar", "01-Feb-24", "is a date whose spelling depends"),
        ("ar", "Feb 1, 2024", "is a date whose spelling depends"),
        ("ar", "#DIV/0!", "is a spreadsheet's error"),
    ] {
        let wanted = format!("line 2, column `{column}`: `{cell}` {wanted}");
        assert_sheet_refused(format!("prompt;{column}\na;{cell}\n"), &wanted);
    }
    let id = sheet("prompt,id\na,1.23457E+15\n").key("id");
    assert_has(
        refused(id, &[]),
        "column `id`: `1.23457E+15` is a long number",
    );
}

#[test]
fn a_cell_that_only_looks_ambiguous_is_accepted() {
    for text in [
        "prompt,scale\na,1.234\n",
        "prompt;scale\na;1.234\nb;0.125\n",
        "{\"prompt\": \"a\", \"scale\": 1.234}",
    ] {
        assert_eq!(flags(&rows(text))[0]["scale"], json!(1.234));
    }
    assert_eq!(rows("prompt\n1.2.24\n16/9\n1/2/3 go\n").len(), 3);
    let dated = invoke(sheet("id,prompt\n1,01/02/2024\n").key("id"), &[]).unwrap();
    assert_eq!(flags(&dated), json!([{"prompt": "01/02/2024"}]));
}

#[test]
fn a_sheet_past_a_limit_is_refused() {
    assert_sheet_refused(
        format!("prompt\n{}", "a\n".repeat(1_000_001)),
        "more than the limit of 1,000,000 rows",
    );
    assert_sheet_refused(
        format!("prompt\n{}", ",".repeat(20_000)),
        "more than the limit of 16,384 columns",
    );
    let large = Sheet::new("rows", vec![0; Sheet::MAX_BYTES as usize + 1]);
    assert_has(refused(large, &[]), "more than the limit of 256 MiB");
}

#[test]
fn a_header_alone_gives_no_rows_and_a_warning() {
    let rows = rows("prompt\n");
    assert!(rows.is_empty() && rows.get(0).is_none());
    assert_has(&rows.warnings()[0], "no row below the header");
}
