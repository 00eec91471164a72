//! Keeps `envelope.schema.json` in step with the parser.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::overlay::{GROUP_FIELDS, HINT_FIELDS, OVERLAY_FIELDS};
use crate::Envelope;
use crate::command::{COMMAND_FIELDS, OUTPUT_FORMAT_FIELDS};
use crate::flags::FLAG_FIELDS;
use crate::parse::{
    BACKOFF_FIELDS, CALL_FIELDS, CONDITION_FIELDS, KEY_FIELDS, LOOKUP_FIELDS, PAGINATE_FIELDS,
    RETRY_FIELDS, STEP_FIELDS, UPLOAD_FIELDS,
};
use crate::servers::{API_FIELDS, SERVER_FIELDS};

fn properties(definition: &str) -> Value {
    let schema: Value = serde_json::from_str(Envelope::JSON_SCHEMA).unwrap();
    schema["definitions"][definition]["properties"].clone()
}

#[test]
fn it_describes_exactly_the_fields_that_are_read() {
    for (definition, fields) in [
        ("overlay", OVERLAY_FIELDS),
        ("group", GROUP_FIELDS),
        ("hint", HINT_FIELDS),
        ("server", SERVER_FIELDS),
        ("api", API_FIELDS),
        ("upload", UPLOAD_FIELDS),
        ("command", COMMAND_FIELDS),
        ("outputFormat", OUTPUT_FORMAT_FIELDS),
        ("flag", FLAG_FIELDS),
        ("step", STEP_FIELDS),
        ("idempotencyKey", KEY_FIELDS),
        ("lookup", LOOKUP_FIELDS),
        ("sideCall", CALL_FIELDS),
        ("retry", RETRY_FIELDS),
        ("backoff", BACKOFF_FIELDS),
        ("paginate", PAGINATE_FIELDS),
        ("condition", CONDITION_FIELDS),
    ] {
        let properties = properties(definition);
        let described: BTreeSet<&str> = (properties.as_object().unwrap().iter())
            .filter(|(_, property)| property["description"].is_string())
            .map(|(name, _)| name.as_str())
            .collect();
        assert_eq!(described, fields.iter().copied().collect(), "{definition}");
    }
}

/// The parser lists its choices when it is given a word that is like none of them.
#[test]
fn it_offers_exactly_the_choices_that_are_read() {
    for definition in ["server", "flag", "step"] {
        for (field, property) in properties(definition).as_object().unwrap() {
            let Some(choices) = property["enum"].as_array() else {
                continue;
            };
            let mut parts =
                json!({"server": {"command": "s"}, "flag": {}, "step": {"type": "save"}});
            parts[definition][field] = "zzzzzz".into();
            let envelope = json!({
                "mcpServers": {"s": parts["server"]},
                "toolOverrides": {"t": {"flags": {"f": parts["flag"]}, "pipeline": [parts["step"]]}},
            });
            let report = Envelope::parse("e.json", envelope.to_string().as_bytes())
                .unwrap()
                .check();
            let refusal = report
                .iter()
                .find(|found| found.message().contains("zzzzzz"))
                .unwrap();
            let offered = crate::text::listed(choices.iter().filter_map(Value::as_str));
            assert_eq!(refusal.help().unwrap(), format!("choose from {offered}"));
        }
    }
}
