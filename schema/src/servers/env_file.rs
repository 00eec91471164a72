//! The `NAME=value` lines of an `envFile`.
//!
//! As in VS Code, `$` is plain text and a value may have spaces without quotes. The dotenv crates
//! substitute variables and refuse such values, so they would change passwords.

use super::variables::is_variable_name;

pub(super) fn parse(text: &str) -> Vec<(String, String)> {
    text.lines().filter_map(assignment).collect()
}

fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    let value = value.trim();
    let value = match (in_quotes(value, '"'), in_quotes(value, '\'')) {
        (Some(text), _) => text.replace("\\n", "\n"),
        (_, Some(text)) => text.to_owned(),
        _ => value.split(" #").next()?.trim_end().to_owned(),
    };
    is_variable_name(name.trim()).then(|| (name.trim().to_owned(), value))
}

/// What stands between the quotes, as written. The closing one ends the line or precedes a comment.
fn in_quotes(value: &str, quote: char) -> Option<&str> {
    let rest = value.strip_prefix(quote)?;
    let mut splits = (rest.match_indices(quote))
        .filter_map(|(at, _)| Some((rest.get(..at)?, rest.get(at + 1..)?)));
    let closing = splits.clone().find(|(inner, after)| {
        after.is_empty() || (after.trim_start().starts_with('#') && !inner.ends_with('\\'))
    });
    closing.or(splits.next_back()).map(|(inner, _)| inner)
}
