use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
/// Style 1 is a date, 2 pads a number to three digits, and 3 is a duration.
const STYLES: &str = r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="000"/></numFmts>
    <cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="164"/><xf numFmtId="46"/></cellXfs></styleSheet>"#;

pub(super) fn text_cell(text: &str) -> String {
    format!("<c t=\"inlineStr\"><is><t>{text}</t></is></c>")
}

/// An XLSX file with these names and rows for its worksheets.
pub(super) fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    with_parts(sheets, "shared", STYLES)
}

fn with_parts(sheets: &[(&str, &str)], shared: &str, styles: &str) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, content: &str| {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    };
    let link = |id: &str, kind: &str| {
        format!(r#"<Relationship Id="{id}" Type="{RELATIONSHIPS}/{kind}" Target="{id}.xml"/>"#)
    };
    let (mut names, mut links) = (String::new(), String::new());
    for (index, (name, rows)) in sheets.iter().enumerate() {
        let id = format!("worksheets/sheet{index}");
        names += &format!(r#"<sheet name="{name}" sheetId="{index}" r:id="{id}"/>"#);
        links += &link(&id, "worksheet");
        add(
            &format!("xl/{id}.xml"),
            &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
    }
    let root = link("xl/workbook", "officeDocument");
    add(
        "_rels/.rels",
        &format!("<Relationships>{root}</Relationships>"),
    );
    add(
        "xl/_rels/workbook.xml.rels",
        &format!("<Relationships>{links}</Relationships>"),
    );
    add(
        "xl/workbook.xml",
        &format!(r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{names}</sheets></workbook>"#),
    );
    add("xl/styles.xml", styles);
    add(
        "xl/sharedStrings.xml",
        &format!("<sst><si><t>{shared}</t></si></sst>"),
    );
    zip.finish().unwrap().into_inner()
}

/// The column `prompt` with these cells.
pub(super) fn prompts(cells: &[&str]) -> String {
    let rows = cells.iter().map(|cell| format!("<row>{cell}</row>"));
    format!(
        "<row>{}</row>{}",
        text_cell("prompt"),
        rows.collect::<String>()
    )
}

#[test]
fn numbers_and_dates_become_the_text_that_a_person_would_write() {
    let cases = [
        ("<c><v>5</v></c>", "5"),
        ("<c><v>123456789012345</v></c>", "123456789012345"),
        ("<c><f>0.1+0.2</f><v>0.30000000000000004</v></c>", "0.3"),
        ("<c s=\"2\"><v>7</v></c>", "007"),
        ("<c s=\"1\"><v>45322</v></c>", "2024-01-31"),
        (
            "<c s=\"1\"><v>45322.3958333333</v></c>",
            "2024-01-31T09:30:00",
        ),
        ("<c s=\"3\"><v>1.5</v></c>", "36:00:00"),
        ("<c t=\"s\"><v>0</v></c>", "shared"),
    ];
    let rows = rows(workbook(&[("A", &prompts(&cases.map(|(cell, _)| cell)))]));
    assert_eq!(
        flags(&rows),
        json!(cases.map(|(_, text)| json!({"prompt": text})))
    );
    assert_eq!(rows.get(7).unwrap().line(), 9);
}

#[test]
fn a_cell_that_has_lost_its_value_is_refused() {
    for (cell, wanted) in [
        (
            "<c><v>1234567890123456789</v></c>",
            "is a long number that a spreadsheet has rounded",
        ),
        (
            "<c t=\"e\"><v>#REF!</v></c>",
            "line 2, column `prompt`: `#REF!` is a spreadsheet's error",
        ),
        (
            "<c><f>A1</f><v></v></c>",
            "line 2, column A: the formula has no stored result",
        ),
    ] {
        assert_sheet_refused(workbook(&[("A", &prompts(&[cell]))]), wanted);
    }
}

#[test]
fn the_worksheet_is_the_only_one_that_fits_or_the_one_that_is_named() {
    let notes = format!("<row>{}</row>", text_cell("Read me"));
    let (cats, dogs) = (prompts(&[&text_cell("cat")]), prompts(&[&text_cell("dog")]));
    let one = workbook(&[("Notes", &notes), ("Cats", &cats)]);
    assert_eq!(flags(&rows(one)), json!([{"prompt": "cat"}]));
    let two = workbook(&[("Cats", &cats), ("Notes", &notes), ("Dogs", &dogs)]);
    assert_sheet_refused(
        &two,
        "the worksheets `Cats`, `Dogs`; choose one with --sheet",
    );
    let chosen = invoke(sheet(&two).worksheet("dogs"), &[]).unwrap();
    assert_eq!(flags(&chosen), json!([{"prompt": "dog"}]));
    assert_has(
        refused(sheet(&two).worksheet("x"), &[]),
        "no worksheet `x`; choose from `Cats`",
    );
    assert_has(
        refused(sheet("prompt\na").worksheet("x"), &[]),
        "leave out --sheet",
    );
}

#[test]
fn a_cell_in_the_far_corner_is_refused_without_filling_the_grid() {
    let corner = r#"<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>"#;
    assert_sheet_refused(
        workbook(&[("A", &(prompts(&[]) + corner))]),
        "line 1048576: column XFD has a cell, but no name on line 1",
    );
}

#[test]
fn a_workbook_that_unpacks_to_too_much_is_refused() {
    let bomb = workbook(&[("A", &" ".repeat(9 << 20))]);
    assert_sheet_refused(&bomb, "unpacks to more than the limit");

    let size = u32::try_from((9 << 20) + "<worksheet><sheetData></sheetData></worksheet>".len());
    let size = size.unwrap().to_le_bytes();
    let mut understated = bomb;
    while let Some(at) = understated.windows(4).position(|bytes| bytes == size) {
        understated[at..at + 4].copy_from_slice(&1000_u32.to_le_bytes());
    }
    assert_sheet_refused(understated, "larger than its declared");

    let long_format = STYLES.replace("000", &"0".repeat(100_000));
    let copies = long_format.replace(
        "<xf numFmtId=\"0\"/>",
        &"<xf numFmtId=\"164\"/>".repeat(2000),
    );
    assert_sheet_refused(
        with_parts(&[], "", &copies),
        "`xl/styles.xml` unpacks to more",
    );

    let repeats = prompts(&["<c t=\"s\"><v>0</v></c>"; 300]);
    let repeated = with_parts(&[("A", &repeats)], &"x".repeat(1 << 20), STYLES);
    assert_sheet_refused(repeated, "its cells hold more than the limit of 256 MiB");
    assert_sheet_refused(
        &workbook(&[])[..100],
        "it cannot be read as an XLSX workbook",
    );
}
