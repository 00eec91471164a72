use clap::Parser;
use serde_json::json;

use super::*;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    options: OutputOptions,
}

fn shaped(options: &[&str], shape: Shape, value: &Value) -> Result<String, Error> {
    let line = Line::parse_from(["stepgraph"].iter().chain(options));
    Printer::new(&line.options, shape)?.render(value)
}

fn show(options: &[&str], value: &Value) -> String {
    shaped(options, Shape::default(), value).unwrap()
}

fn people() -> Value {
    json!({"total": 2, "page": {"people": [
        {"id": 1, "Name": "名前", "tags": ["a"]},
        {"id": 20, "Name": "b\nc", "extra": null},
    ]}})
}

#[test]
fn a_table_aligns_the_nearest_list_by_display_width() {
    let table = "id  Name  tags   extra\n1   名前  [\"a\"]\n20  b\\nc\n";
    assert_eq!(show(&["-f", "table"], &people()), table);
}

#[test]
fn a_result_without_a_list_is_one_record() {
    let record = json!({"id": 7, "tags": []});
    assert_eq!(show(&["-f", "table"], &record), "id    7\ntags  []\n");
    assert_eq!(show(&["-f", "csv"], &record), "id,tags\n7,[]\n");
    assert_eq!(show(&["-f", "ndjson"], &record), "{\"id\":7,\"tags\":[]}\n");
    assert_eq!(show(&["-f", "csv"], &json!("text")), "value\ntext\n");
}

#[test]
fn an_empty_list_has_no_rows() {
    for format in ["table", "csv", "ndjson"] {
        assert_eq!(show(&["-f", format], &json!({"items": [], "total": 0})), "");
    }
}

#[test]
fn csv_cells_stay_text() {
    let rows = json!([{"=h": "=1+1"}, {"=h": " @x"}, {"=h": -5}, {"=h": "-a"}, {"=h": "a,\"b\n"}]);
    let csv = "'=h\n'=1+1\n' @x\n-5\n'-a\n\"a,\"\"b\n\"\n";
    assert_eq!(show(&["-f", "csv"], &rows), csv);
}

#[test]
fn fields_apply_where_most_of_them_are_found() {
    let rows = show(&["-f", "csv", "--fields", "name, ID"], &people());
    assert_eq!(rows, "Name,id\n名前,1\n\"b\nc\",20\n");
    let top = show(&["-f", "raw", "--fields", "total"], &people());
    assert_eq!(top, "{\"total\":2}\n");
}

#[test]
fn a_pipeline_shows_its_downloads_or_else_its_content() {
    let csv = |options: &[&str], columns: &[&str], downloads: Value| {
        let shape = Shape {
            columns: columns.iter().map(|&name| name.into()).collect(),
            wrapped: true,
        };
        let result = json!({"response": {"content": {"a": 1, "b": 2}}, "downloads": downloads});
        shaped(&[&["-f", "csv"], options].concat(), shape, &result).unwrap()
    };
    let one = || json!([{"size": 3}]);
    assert_eq!(csv(&[], &[], one()), "size\n3\n");
    assert_eq!(csv(&[], &[], json!([])), "a,b\n1,2\n");
    assert_eq!(csv(&[], &["B", "a"], one()), "B,a\n2,1\n");
    assert_eq!(csv(&["--fields", "b"], &["a"], one()), "b\n2\n");
    assert_eq!(csv(&["--fields", "size"], &["a"], one()), "size\n3\n");
}

#[test]
fn json_escapes_terminal_control_characters() {
    let value = json!("\u{9b}\u{202e}é");
    assert_eq!(show(&[], &value), "\"\\u009b\\u202eé\"\n");
}
