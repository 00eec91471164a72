//! Showing a server's elicitation form on the terminal.

use serde_json::{Map, Number, Value};
use stepgraph_live::{Answer, Elicitation};

use crate::terminal::{console, prompt, text};

pub(crate) async fn ask(question: &Elicitation) -> Answer {
    let (server, message) = (
        text::escape_line(&question.server),
        text::escape_line(&question.message),
    );
    console::message(format_args!("The server {server} asks: {message}"));
    if !prompt::confirm("Answer it?").await {
        return Answer::Decline;
    }
    let form = fill_form(&question.schema).await;
    form.map_or(Answer::Cancel, Answer::Accept)
}

/// `None` if the input ended first.
async fn fill_form(form: &Value) -> Option<Map<String, Value>> {
    let mut answers = Map::new();
    for (name, schema) in form["properties"].as_object().into_iter().flatten() {
        let required = list(&form["required"]).iter().any(|other| other == name);
        let label = label(name, schema, required);
        let answer = loop {
            let typed = prompt::ask(&label).await?;
            let problem = match (typed.as_str(), schema.get("default")) {
                ("", default) if default.is_some() || !required => break default.cloned(),
                ("", _) => "this field is required",
                (typed, _) => match parse(typed, schema) {
                    Ok(value) => break Some(value),
                    Err(problem) => problem,
                },
            };
            console::message(format_args!("  {problem}"));
        };
        answers.extend(answer.map(|answer| (name.clone(), answer)));
    }
    Some(answers)
}

fn label(name: &str, schema: &Value, required: bool) -> String {
    let choices: Vec<_> = choices(schema.get("items").unwrap_or(schema))
        .map(text::from_value)
        .collect();
    let hints = [
        schema["description"].as_str().map(str::to_owned),
        (schema["type"] == "boolean").then(|| "y/n".to_owned()),
        (!choices.is_empty()).then(|| choices.join(", ")),
        (schema["type"] == "array").then(|| "separated by commas".to_owned()),
        match schema.get("default") {
            Some(default) => Some(format!("default {default}")),
            None => (!required).then(|| "optional".to_owned()),
        },
    ];
    let hints: Vec<_> = hints.into_iter().flatten().collect();
    let title = schema["title"].as_str().unwrap_or(name);
    match hints.as_slice() {
        [] => format!("  {title}:"),
        hints => format!("  {title} ({}):", hints.join("; ")),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn choices(schema: &Value) -> impl Iterator<Item = &Value> {
    let titled = list(&schema["oneOf"]).iter().chain(list(&schema["anyOf"]));
    (list(&schema["enum"]).iter()).chain(titled.filter_map(|choice| choice.get("const")))
}

fn parse(typed: &str, schema: &Value) -> Result<Value, &'static str> {
    if choices(schema).next().is_some() {
        let chosen = choices(schema).find(|choice| text::from_value(choice) == typed);
        return chosen.cloned().ok_or("type one of the choices");
    }
    match schema["type"].as_str() {
        Some("boolean") => Ok(prompt::yes_or_no(typed).ok_or("type y or n")?.into()),
        Some("integer") => Ok(typed.parse::<i64>().or(Err("type a whole number"))?.into()),
        Some("number") => Ok(typed.parse::<Number>().or(Err("type a number"))?.into()),
        Some("array") => (typed.split(','))
            .map(|item| parse(item.trim(), &schema["items"]))
            .collect(),
        _ => Ok(typed.into()),
    }
}
