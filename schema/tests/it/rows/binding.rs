use std::time::Duration;

use clap::Arg;

use super::*;

#[test]
fn a_cell_beats_the_command_line_and_an_empty_one_sets_nothing() {
    let text = "PROMPT,Aspect_Ratio,count\ncat,1:1,\ndog,,3\n";
    let argv = [
        "go",
        "--ar",
        "4:3",
        "--json",
        "{\"count\": 1}",
        "--timeout",
        "9",
    ];
    let rows = invoke(sheet(text), &argv).unwrap();
    assert_eq!(
        flags(&rows),
        json!([
            {"prompt": "cat", "aspect-ratio": "1:1", "count": 1},
            {"prompt": "dog", "aspect-ratio": "4:3", "count": 3},
        ])
    );
    let timing = rows.get(1).unwrap().inputs(&HOST).unwrap().timing;
    assert_eq!(timing.call_timeout, Some(Duration::from_secs(9)));
    assert!(rows.warnings().is_empty());
}

#[test]
fn a_placeholder_stands_for_the_cell() {
    let text = "prompt,My N,style\n{style},2.0,ink\ncat,,\n";
    let argv = [
        "--prompt",
        "Draw {prompt} {{as}} {Style}",
        "--count",
        "{my-n}",
    ];
    assert_eq!(
        flags(&invoke(sheet(text), &argv).unwrap()),
        json!([{"prompt": "Draw {style} {as} ink", "count": 2}, {"prompt": "Draw cat {as} "}])
    );
    assert_has(
        refused(sheet(text), &["--ar", "{stile}"]),
        "there is no column `stile` for --aspect-ratio; did you mean `style`?",
    );
}

#[test]
fn a_cell_cannot_break_out_of_json() {
    let argv = ["--spec", r#"{"a": {"text": "<{prompt}>", "n": {n}}}"#];
    let rows = invoke(sheet("prompt;n\nx\", \"b\": \"\\;2\n"), &argv).unwrap();
    let wanted = json!({"a": {"text": "<x\", \"b\": \"\\>", "n": 2}});
    assert_eq!(flags(&rows)[0]["spec"], wanted);
    assert_has(
        refused(sheet("prompt;n\nx;1, \"b\": 2\n"), &argv),
        "--spec needs JSON in the cell",
    );
}

#[test]
fn a_command_without_flags_takes_cells_through_json() {
    let invoke = |text: &str| {
        let sheet = sheet(text).key("id");
        let rows = with_command(json!({})).invoke_rows(["--json", r#"{"q": "{q}"}"#], sheet, &());
        rows.unwrap()
    };
    let (cat, dog) = (invoke("id,q\n1,cat\n"), invoke("id,q\n1,dog\n"));
    let arguments = cat.get(0).unwrap().inputs(&()).unwrap().arguments;
    assert_eq!(Value::from(arguments), json!({"q": "cat"}));
    assert_ne!(identities(&cat), identities(&dog));
}

#[test]
fn every_row_is_checked_and_twenty_mistakes_are_shown() {
    let text = format!("prompt,count\n,1\n{}", "a,x\n".repeat(30));
    let error = refused(sheet(text), &[]);
    let lines: Vec<_> = error.lines().collect();
    assert_eq!(
        lines[0],
        "error: rows: line 2, column `prompt`: --prompt is required"
    );
    assert_eq!(
        lines[1],
        "error: rows: line 3, column `count`: --count takes a whole number, not `x`"
    );
    assert_eq!(lines[20..], ["these are the first 20 of 31 mistakes"]);
}

#[test]
fn a_mistake_that_all_rows_share_is_said_once() {
    let error = refused(sheet("promt,count\na,1\nb,2\n"), &[]);
    assert_eq!(error.matches("error:").count(), 1, "{error}");
    assert_has(
        &error,
        "--prompt is required, and no column is called `prompt`",
    );
    assert_has(
        &error,
        "the column `promt` sets no flag; did you mean `prompt`?",
    );
    assert_eq!(
        refused(sheet("prompt\na\nb\n"), &["--count", "x"]),
        "error: --count takes a whole number, not `x`"
    );
    assert_sheet_refused("prompt,ar,aspect ratio\na,b,c\n", "both set --aspect-ratio");
}

#[test]
fn a_near_miss_gets_a_warning() {
    assert_eq!(
        rows("prompt,cuont,id\na,1,2\n").warnings(),
        ["rows: the column `cuont` sets no flag; did you mean `count`?"]
    );
}

#[test]
fn a_secret_column_reaches_its_flag_and_nothing_else() {
    for (header, argv) in [("Token", &[][..]), ("pass", &["--token", "{pass}"])] {
        let invoke =
            |secret| invoke(sheet(format!("prompt,{header}\na,{secret}\n")), argv).unwrap();
        let rows = invoke("hunter2");
        let row = rows.get(0).unwrap();
        assert_eq!(flags(&rows)[0]["token"], "hunter2");
        assert!(row.inputs(&HOST).unwrap().secrets.contains("token"));
        assert_eq!(Vec::from_iter(rows.columns()), ["prompt"]);
        assert_eq!(rows.identity_columns(), ["prompt"]);
        assert_eq!(Value::from(row.input()), json!({"prompt": "a"}));
        assert_eq!(identities(&rows), identities(&invoke("renewed")));
    }
    let text = "prompt,token\na,1.23457E+15\n";
    for (error, wanted) in [
        (
            refused(sheet(text), &[]),
            "column `token`: the cell is a long number",
        ),
        (
            refused(sheet(text).key("token"), &[]),
            "so --key cannot use it",
        ),
        (
            refused(sheet(text), &["--ar", "{token}"]),
            "so --aspect-ratio cannot use it",
        ),
        (
            refused(sheet(text), &["--json", r#"{"token": "{prompt}"}"#]),
            "cannot set --token",
        ),
        (refused(sheet("a,1.23457E+15\n"), &[]), "no header"),
    ] {
        assert_has(&error, wanted);
        assert!(!error.contains("23457"), "{error}");
    }
}

#[test]
fn a_name_that_is_an_option_and_a_flag_is_refused() {
    let options = clap::Command::new("batch").args([
        Arg::new("rows").long("rows"),
        Arg::new("limit").long("limit").short('n'),
    ]);
    let envelope = with_command(json!({"flags": {"q": {}, "limit": {"shorthand": "n"}}}));
    let invoke = |argv: &[&str]| {
        let sheet = |matches: &clap::ArgMatches| {
            let rows = matches.get_one::<String>("rows").ok_or("give --rows")?;
            Ok(sheet(rows))
        };
        envelope.invoke_rows_with(argv, sheet, &(), &options)
    };
    for argv in [
        &["go", "--limit", "5"][..],
        &["--limit=5", "go"],
        &["go", "-n5"],
    ] {
        let error = invoke(argv).unwrap_err().to_string();
        assert_has(&error, "for the option, type it before the envelope");
        assert_has(
            &error,
            "a column `limit`, or type --json '{\"limit\": VALUE}'",
        );
    }
    let (rows, _) = invoke(&["go", "--rows", "q\na", "--json", "{\"limit\": 5}"]).unwrap();
    assert_eq!(flags(&rows), json!([{"q": "a", "limit": 5}]));
    assert_eq!(invoke(&["go", "--help"]).unwrap_err().exit_code(), 0);
    assert_eq!(
        invoke(&["go"]).unwrap_err().to_string(),
        "error: give --rows"
    );
}

#[test]
fn rows_can_be_shared_between_threads() {
    let rows = rows("prompt\na\n");
    let len = std::thread::scope(|scope| scope.spawn(|| rows.len()).join());
    assert_eq!(len.unwrap(), 1);
}
