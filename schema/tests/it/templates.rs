use jsonpath_rust::query::js_path_process;
use serde_json::{Value, json};
use stepgraph_schema::model::{Part, Path, Root, Template};

use crate::support::*;

fn in_second_step(template: Value) -> Value {
    json!([{"id": "submit", "tool": "t"}, {"type": "save", "outputFlag": "out", "value": template}])
}

fn template(written: Value) -> Template {
    match &steps(in_second_step(written))[1].action {
        stepgraph_schema::model::Action::Save(save) => save.value.clone(),
        other => panic!("not a save: {other:?}"),
    }
}

fn path(written: &str) -> Path {
    match template(format!("$step.0{written}").into()) {
        Template::Reference(reference) => reference.path,
        other => panic!("not a reference: {other:?}"),
    }
}

#[test]
fn what_is_no_reference_stays_untouched() {
    for literal in [
        json!("$5.00"),
        json!(" a "),
        json!("${HOME} $"),
        json!("$item price"),
        json!("$steps"),
        json!({"$gt": 5, "a": [1, null]}),
        json!([{"$match": {"a": 1}}, {"$first": "$total"}]),
    ] {
        assert!(matches!(template(literal.clone()), Template::Literal(value) if value == literal));
    }
    assert!(
        matches!(template(json!({"$literal": "$flag.x"})), Template::Literal(value) if value == "$flag.x")
    );
}

#[test]
fn numbers_keep_every_digit_that_serde_json_can_hold() {
    let digits = "[9007199254740993,18446744073709551617]";
    let text = format!(r#"{{"toolOverrides": {{"go": {{"result": {digits}}}}}}}"#);
    let expected: Value = serde_json::from_str(digits).unwrap();
    let command = only_command(&parse(text).unwrap());
    assert!(
        matches!(&command.pipeline().result, Some(Template::Literal(value)) if *value == expected)
    );
    assert_has(command.definition(), digits);
}

#[test]
fn interpolation_finds_each_reference() {
    let Template::Text(parts) = template(json!("a ${X} ${flag.node|url}/${step.submit['}|']}"))
    else {
        panic!()
    };
    let parts = parts.iter().map(|part| match part {
        Part::Literal(text) => text.clone(),
        Part::Reference {
            reference,
            percent_encode,
        } => format!("{} {percent_encode}", reference.text),
    });
    assert_eq!(
        parts.collect::<Vec<_>>(),
        [
            "a ${X} ",
            "$flag.node true",
            "/",
            "$step.submit['}|'] false"
        ]
    );
}

#[test]
fn a_flag_with_dots_in_its_name_is_found_whole() {
    let command = only_command(&with_command(
        json!({"flags": {"Body.fooBar": {"type": "json"}}, "result": "$flag.body.foo-bar.x"}),
    ));
    let Some(Template::Reference(reference)) = &command.pipeline().result else {
        panic!()
    };
    assert_eq!(
        (&reference.root, &*reference.path.text),
        (&Root::Flag("body.foo-bar".into()), "x")
    );
}

#[test]
fn names_and_indexes_are_plain_keys() {
    for (written, keys) in [
        ("", &[][..]),
        (".a.b-c.0", &["a", "b-c", "0"]),
        (
            ".a[0]['b.c'][\"d\\\"\"]['it\\'s']",
            &["a", "0", "b.c", "d\"", "it's"],
        ),
        (".名前", &["名前"]),
    ] {
        let path = path(written);
        assert_eq!(path.keys, keys);
        assert!(path.query.is_none());
    }
}

#[test]
fn queries_find_what_their_text_says() {
    let rows = json!([{"a-b": 1, "9": "x", "l": [5], "it's": 7}, {"a-b": 2, "s": "]"}]);
    for (written, found, singular, selective) in [
        (".rows[*].a-b", json!([1, 2]), false, false),
        (".rows.*.9", json!(["x"]), false, false),
        (".rows[*].l.0", json!([5]), false, false),
        (".rows[*].it's", json!([7]), false, false),
        (".rows..a-b", json!([1, 2]), false, false),
        (".rows[-1].a-b", json!([2]), true, false),
        (".rows[1:].a-b", json!([2]), false, true),
        (".rows[?@.s == ']'].a-b", json!([2]), false, true),
        (
            ".rows[?(length(@.l) > 0)]['a-b','9']",
            json!([1, "x"]),
            false,
            true,
        ),
    ] {
        let path = path(written);
        let query = path.query.unwrap();
        let nodes = js_path_process(&query.compiled, &rows).unwrap().into_iter();
        assert_eq!(
            nodes.map(|node| node.val().clone()).collect::<Value>(),
            found,
            "{written}"
        );
        assert_eq!(
            (path.keys, query.singular, query.selective),
            (vec!["rows".into()], singular, selective)
        );
    }
}

#[test]
fn wrong_templates_are_refused_with_their_cause() {
    for (template, wanted) in [
        (json!("$steps.0.a"), "did you mean `$step`?"),
        (json!("$Flags.node"), "did you mean `$flag`?"),
        (json!("$flag.nod"), "did you mean `node`?"),
        (json!("$flag.nodeId"), "refer to a flag by its alias"),
        (json!("$flag.node.csv"), "inside other text"),
        (json!("$flag.node/x"), "inside other text"),
        (json!("$step.sumbit.id"), "did you mean `submit`?"),
        (json!("$step.1.id"), "not an earlier step"),
        (json!("$step.99999999999999999999"), "0 to 1"),
        (json!("$reply.id"), "no `$reply` here"),
        (json!("$step.0.a."), "a name is missing"),
        (json!("$step.0.a[0"), "not closed"),
        (json!("$step.0.a[?@.x = 1]"), "not valid JSONPath"),
        (json!("$step.0.a[?size(@) > 1]"), "no function `size`"),
        (json!("$step.0.a[?@.x == $.y]"), "only `@`"),
        (json!("a ${flag.node"), "not closed"),
        (json!("${flag.node|upper}"), "unknown filter"),
        (json!({"$first": []}), "nothing to choose from"),
        (json!({"$match": "a"}), "`in` is missing"),
        (json!({"$parse": "a", "b": 1}), "unknown field `b`"),
    ] {
        assert_refused(in_second_step(template), wanted);
    }
}

#[test]
fn text_that_looks_like_a_reference_gets_a_warning() {
    for template in [
        json!("job $step.0.id"),
        json!("${flags.node}"),
        json!({"$frist": []}),
        json!("$step.0.id done"),
    ] {
        let report = with_steps(in_second_step(template)).check();
        assert_eq!((report.errors(), report.warnings()), (0, 1), "{report}");
    }
}

#[test]
fn a_secret_flag_cannot_be_looked_into() {
    let check = |step| {
        with_command(json!({"flags": {"key": {"secret": true}}, "pipeline": [step]})).command(&[])
    };
    for step in [
        json!({"tool": "t", "args": {"x": {"$match": "a", "in": "k=${flag.key}"}}}),
        json!({"tool": "t", "args": {"x": {"$parse": "$flag.key"}}}),
        json!({"tool": "t", "when": {"value": "$flag.key", "equals": "a"}}),
    ] {
        assert_has(check(step).unwrap_err(), "can only be used as a whole");
    }
    assert!(check(json!({"tool": "t", "when": {"value": "$flag.key", "exists": true}})).is_ok());
}

#[test]
fn lists_of_selectors_cannot_multiply_without_bound() {
    let path = format!("$step.0{}", "[*,*,*,*]".repeat(5));
    assert_refused(
        json!([{"tool": "a"}, {"tool": "b", "args": {"x": path}}]),
        "limit of 256",
    );
}
