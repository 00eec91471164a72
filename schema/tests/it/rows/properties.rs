use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::workbooks::{prompts, workbook};
use super::*;

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "prompt", "count", "token", "output", "spec", "id", "{id}", "{prompt}", "a", "é", "名", "\u{feff}", "\u{1b}",
    ",", ",", ";", "\t", "\n", "\n", "\r", " ", "\"", "{", "}", "[", "]", ":", "\\", "/", ".", "-", "sep=",
    "0", "1", "1.0", "E+", "999", "2024-01-31", "null", "Total",
];

#[rustfmt::skip]
const ATTRIBUTES: &[&str] = &[
    "", "", " s=\"1\"", " s=\"2\"", " s=\"3\"", " s=\"99\"", " t=\"s\"", " t=\"b\"", " t=\"e\"", " t=\"d\"",
    " r=\"A0\"", " r=\"A1\"", " r=\"ZZZZZZZZ9\"", " r=\"A4294967296\"", " r=\"B99999999999\"", " r=\"é\"",
];
const NUMBERS: &[&str] = &[
    "",
    "0",
    "-1",
    "60",
    "0.9999999999",
    "2958465.99999999999",
    "1e308",
    "1e-320",
    "inf",
    "NaN",
    "<",
];

fn text(max: usize) -> impl Strategy<Value = String> {
    vec(select(FRAGMENTS), 0..max).prop_map(|parts| parts.concat())
}

/// An accepted sheet has distinct keys that lead back to rows that bind.
fn check(sheet: Sheet, argv: &[&str]) {
    let Ok(rows) = invoke(sheet, argv) else {
        return;
    };
    for (index, row) in rows.iter().enumerate() {
        assert_eq!(rows.position(row.key()), Some(index));
        assert!(row.input().len() <= rows.columns().count());
        let prefix = row.inputs(&HOST).unwrap().file_prefix.unwrap();
        assert!(prefix.len() <= 64 && !prefix.contains('/') && !prefix.starts_with('.'));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_causes_a_panic(
        start in select(&["", "prompt\n", "prompt,id\na,", "prompt;count\n", "{\"prompt\":", "[{\"id\":1,\"prompt\":\""][..]),
        rest in text(12),
        flag in select(&["--ar", "--spec", "--output", "--script", "--tags", "--json"][..]),
        default in text(4),
    ) {
        let content = format!("{start}{rest}");
        check(sheet(&content), &[]);
        check(sheet(&content).key("prompt"), &[]);
        check(sheet(&content), &[flag, &default]);
    }

    #[test]
    fn no_workbook_causes_a_panic(cells in vec((select(ATTRIBUTES), select(NUMBERS)), 1..3)) {
        let cells: Vec<_> = cells.iter().map(|(attribute, value)| format!("<c{attribute}><v>{value}</v></c>")).collect();
        let cells: Vec<_> = cells.iter().map(String::as_str).collect();
        check(sheet(workbook(&[("A", &prompts(&cells))])), &[]);
    }

    #[test]
    fn any_cells_give_the_same_keys_as_csv_and_as_json_in_any_order(cells in vec(text(5), 1..5)) {
        let cells: Vec<_> = cells.iter().map(|cell| format!("x{cell}")).collect();
        let csv = cells.iter().map(|cell| format!("\"{}\"\r\n", cell.replace('"', "\"\"")));
        let csv = rows(format!("prompt\r\n{}", csv.collect::<String>()));
        let json = rows(Value::from_iter(cells.iter().rev().map(|cell| json!({"prompt": cell}))).to_string());
        prop_assert_eq!(csv.len(), cells.len());
        prop_assert_eq!(BTreeSet::from_iter(identities(&csv)), BTreeSet::from_iter(identities(&json)));
    }
}
