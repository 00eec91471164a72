//! Checking a call's arguments against a tool's input schema, as far as they are known beforehand.

use boon::{Compiler, ErrorKind, InstanceToken, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Value, json};
use stepgraph_schema::{ArgumentUse, ArgumentValue, Diagnostics, ToolUse};

const SCHEMA_URL: &str = "https://schema.invalid/tool.json";

pub(super) fn check(call: &ToolUse, schema: &Value, report: &mut Diagnostics) {
    check_names(call, schema, report);
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // A server's `$ref` must not make us read a file or fetch anything.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let added = compiler.add_resource(SCHEMA_URL, schema.clone()).ok();
    let compiled = added.and_then(|()| compiler.compile(SCHEMA_URL, &mut schemas).ok());
    let Some(compiled) = compiled else {
        let message = format!(
            "the values are not checked, since the schema of `{}` cannot be used",
            call.tool
        );
        return report
            .warning(call.place.node(), message)
            .help("see it with `stepgraph tools --format json`");
    };
    let arguments = call.arguments.iter();
    let sample: Value = arguments
        .map(|argument| (&argument.name, sample(&argument.value)))
        .collect();
    if let Err(error) = schemas.validate(&sample, compiled) {
        report_violation(&error, call, report);
    }
}

fn check_names(call: &ToolUse, schema: &Value, report: &mut Diagnostics) {
    let others = &schema["additionalProperties"];
    let takes_any =
        others.is_object() || others == true || schema.get("patternProperties").is_some();
    let Some(listed) = schema["properties"].as_object().filter(|_| !takes_any) else {
        return;
    };
    for ArgumentUse { name, place, .. } in &call.arguments {
        if !listed.contains_key(name) {
            let message = format!("the tool `{}` has no argument `{name}`", call.tool);
            let note = if others == false {
                report.error(place.node(), message)
            } else {
                report.warning(place.node(), message)
            };
            note.suggest(name, listed.keys().map(String::as_str));
        }
    }
}

/// A stand-in for the argument: its literal value, or any value of its type.
fn sample(value: &ArgumentValue) -> Value {
    match value {
        ArgumentValue::Literal(value) => value.clone(),
        ArgumentValue::Typed("string") => json!(""),
        ArgumentValue::Typed("boolean") => json!(true),
        ArgumentValue::Typed("array") => json!([]),
        ArgumentValue::Typed("object") => json!({}),
        ArgumentValue::Typed(_) => json!(1),
        ArgumentValue::Unknown => Value::Null,
    }
}

/// Reports the errors that hold for every run, and not only for the sample.
fn report_violation(error: &ValidationError<'_, '_>, call: &ToolUse, report: &mut Diagnostics) {
    let path = error.instance_location.tokens.as_slice();
    match (&error.kind, path) {
        (kind, _) if is_wrapper(kind) => error
            .causes
            .iter()
            .for_each(|cause| report_violation(cause, call, report)),
        (ErrorKind::Required { want }, []) => {
            let message = format!("the tool `{}` requires `{}`", call.tool, want.join("`, `"));
            if !call.open {
                report
                    .error(call.place.node(), message)
                    .help("add it to `args`");
            } else if !call.arguments.is_empty() {
                report
                    .warning(call.place.node(), message)
                    .help("declare a flag for it, or only --json can give it");
            }
        }
        (kind, [InstanceToken::Prop(name), deeper @ ..]) => {
            let Some(argument) = call
                .arguments
                .iter()
                .find(|argument| argument.name == **name)
            else {
                return;
            };
            let (is_certain, help) = match argument.value {
                ArgumentValue::Literal(_) => (true, "`stepgraph tools` shows what the tool takes"),
                ArgumentValue::Typed(_) => (
                    deeper.is_empty() && is_of_wrong_type(error),
                    "change the flag's `type` or `transform`, or the template",
                ),
                ArgumentValue::Unknown => return,
            };
            if is_certain {
                let place = error.instance_location.to_string();
                let message = format!(
                    "the tool `{}` refuses `{}`: {kind}",
                    call.tool,
                    place.trim_start_matches('/')
                );
                report.error(argument.place.node(), message).help(help);
            }
        }
        _ => {}
    }
}

/// Such an error only groups others, each of which applies.
fn is_wrapper(kind: &ErrorKind<'_, '_>) -> bool {
    matches!(
        kind,
        ErrorKind::Group
            | ErrorKind::Schema { .. }
            | ErrorKind::Reference { .. }
            | ErrorKind::AllOf
    )
}

fn is_of_wrong_type(error: &ValidationError<'_, '_>) -> bool {
    match &error.kind {
        ErrorKind::Type { .. } => true,
        ErrorKind::AnyOf | ErrorKind::OneOf(None) => error.causes.iter().all(is_of_wrong_type),
        kind => is_wrapper(kind) && error.causes.iter().any(is_of_wrong_type),
    }
}
