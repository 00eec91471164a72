//! TOML, in which Codex lists its servers.

use std::rc::Rc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::SyntaxError;
use super::tree::{Content, Tree};

pub(super) fn parse(text: &str) -> Result<Rc<Tree>, SyntaxError> {
    let table = DeTable::parse(text).map_err(|error| SyntaxError {
        span: error.span().unwrap_or(0..0),
        message: format!("this is not valid TOML: {}", error.message()),
        help: "a server is a table such as [mcp_servers.NAME], and text goes in quotes",
    })?;
    Ok(Tree::new(table.span(), object(table.get_ref())))
}

fn object(table: &DeTable<'_>) -> Content {
    let members = table
        .iter()
        .flat_map(|(key, value)| [Tree::text(key.span(), key.get_ref()), convert(value)]);
    Content::Object(members.collect())
}

fn convert(value: &Spanned<DeValue<'_>>) -> Rc<Tree> {
    let span = value.span();
    let content = match value.get_ref() {
        DeValue::String(text) => return Tree::text(span, text),
        DeValue::Datetime(time) => return Tree::text(span, &time.to_string()),
        // No setting that is read takes a fraction, so its text will do.
        DeValue::Float(number) => return Tree::text(span, number.as_str()),
        DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Content::Scalar(number.to_string()),
            Err(_) => return Tree::text(span, &number.to_string()),
        },
        DeValue::Boolean(value) => Content::Scalar(value.to_string()),
        DeValue::Array(items) => Content::List(items.iter().map(convert).collect()),
        DeValue::Table(table) => object(table),
    };
    Tree::new(span, content)
}
