//! The HTTP headers that mirror a request's body in the 2026-07-28 revision.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

const HEADER_KEYWORD: &str = "x-mcp-header";

pub(super) type Headers = Vec<(String, String)>;

/// The headers that every request has.
pub(super) fn standard(revision: &str, method: &str, params: &Value) -> Headers {
    let mut headers = vec![
        ("MCP-Protocol-Version".to_owned(), revision.to_owned()),
        ("Mcp-Method".to_owned(), method.to_owned()),
    ];
    let name = ["name", "uri", "taskId"];
    let name = name.iter().find_map(|key| params[key].as_str());
    headers.extend(name.map(|text| ("Mcp-Name".to_owned(), encode(text))));
    headers
}

fn encode(text: &str) -> String {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text))
    }
}

/// The arguments that a tool wants repeated in `Mcp-Param-*` headers.
#[derive(Debug, Default)]
pub(super) struct HeaderParams(Vec<HeaderParam>);

#[derive(Debug)]
struct HeaderParam {
    name: String,
    path: Vec<String>,
}

impl HeaderParams {
    /// Reads a tool's `inputSchema`. The error says which `x-mcp-header` is invalid.
    pub(super) fn read(schema: &Value) -> Result<Self, String> {
        let mut header_params = Self::default();
        header_params.visit(schema, Some(&[]))?;
        Ok(header_params)
    }

    pub(super) fn headers(&self, arguments: &Value) -> Headers {
        let header = |param: &HeaderParam| {
            let text = match param.path.iter().fold(arguments, |value, key| &value[key]) {
                Value::String(text) => encode(text),
                scalar @ (Value::Bool(_) | Value::Number(_)) => scalar.to_string(),
                _ => return None,
            };
            Some((format!("Mcp-Param-{}", param.name), text))
        };
        self.0.iter().filter_map(header).collect()
    }

    /// `path` is `Some` only if `schema` was reached through `properties` alone.
    fn visit(&mut self, schema: &Value, path: Option<&[String]>) -> Result<(), String> {
        for alternative in schema.as_array().into_iter().flatten() {
            self.visit(alternative, None)?;
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                HEADER_KEYWORD => self
                    .add(value, &schema["type"], path)
                    .map_err(|reason| format!("its {HEADER_KEYWORD} {value} {reason}"))?,
                "default" | "const" | "enum" | "examples" => {}
                "properties" | "$defs" | "definitions" | "patternProperties" => {
                    let path = path.filter(|_| keyword == "properties");
                    for (name, inner) in value.as_object().into_iter().flatten() {
                        let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                        self.visit(inner, path.as_deref())?;
                    }
                }
                _ => self.visit(value, None)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Value, kind: &Value, path: Option<&[String]>) -> Result<(), &str> {
        let is_token = |name: &&str| hyper::header::HeaderName::try_from(*name).is_ok();
        let name = name.as_str().filter(is_token).ok_or("is no header name")?;
        let path = path.filter(|path| !path.is_empty());
        let path = path.ok_or("is not on a plain property")?;
        if !is_scalar(kind) {
            return Err("is not on a string, boolean or integer");
        }
        if self.0.iter().any(|m| m.name.eq_ignore_ascii_case(name)) {
            return Err("is used twice");
        }
        self.0.push(HeaderParam {
            name: name.to_owned(),
            path: path.to_vec(),
        });
        Ok(())
    }
}

fn is_scalar(kind: &Value) -> bool {
    match kind {
        Value::String(kind) => matches!(kind.as_str(), "string" | "boolean" | "integer"),
        Value::Array(kinds) => {
            kinds.iter().any(is_scalar) && kinds.iter().all(|k| is_scalar(k) || k == "null")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_plain_text_goes_as_it_is() {
        for plain in ["", "a b", "=?base64?"] {
            assert_eq!(encode(plain), plain);
        }
        assert_eq!(encode("é"), "=?base64?w6k=?=");
        for text in [" a", "a\r\nb: c", "=?base64?w6k=?="] {
            assert_eq!(
                encode(text),
                format!("=?base64?{}?=", STANDARD.encode(text))
            );
        }
    }

    #[test]
    fn nested_params_are_followed_and_null_is_left_out() {
        let schema = json!({"properties": {
            "at": {"properties": {"zone": {"type": "integer", HEADER_KEYWORD: "Zone"}}},
            "note": {"type": ["string", "null"], HEADER_KEYWORD: "Note"},
            HEADER_KEYWORD: {"type": "object", "default": {HEADER_KEYWORD: 5}},
        }});
        let header_params = HeaderParams::read(&schema).unwrap();
        assert_eq!(
            header_params.headers(&json!({"at": {"zone": 7}, "note": null})),
            [("Mcp-Param-Zone".to_owned(), "7".to_owned())]
        );
    }

    #[test]
    fn invalid_params_are_named() {
        let text = |name| json!({"type": "string", HEADER_KEYWORD: name});
        for (properties, reason) in [
            (json!({"a": text("")}), "no header name"),
            (json!({"a": text("a b")}), "no header name"),
            (json!({"a": text("Id"), "b": text("ID")}), "twice"),
            (
                json!({"a": {"type": "number", HEADER_KEYWORD: "A"}}),
                "not on a string",
            ),
            (json!({"a": {"items": text("A")}}), "plain property"),
            (json!({"a": {"oneOf": [text("A")]}}), "plain property"),
        ] {
            let error = HeaderParams::read(&json!({"properties": properties})).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
    }
}
