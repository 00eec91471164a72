//! A request's body, and its bytes.

use serde_json::{Value, json};

use crate::BodyPart;
use crate::http_call::group;

/// It is encoded only when a transport asks, by when secrets have taken their placeholders' place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Empty,
    Json(Value),
    Form(Vec<(String, String)>),
    Text(String),
    File(File),
    Multipart {
        boundary: String,
        fields: Vec<(String, Field)>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Field {
    Text(String),
    File(File),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct File {
    pub(crate) path: String,
    pub(crate) name: String,
    pub(crate) content_type: String,
}

impl Body {
    pub(super) fn content_type(&self) -> Option<String> {
        Some(match self {
            Self::Empty => return None,
            Self::Json(_) => "application/json".into(),
            Self::Form(_) => "application/x-www-form-urlencoded".into(),
            Self::Text(_) => "text/plain; charset=utf-8".into(),
            Self::File(file) => file.content_type.clone(),
            Self::Multipart { boundary, .. } => format!("multipart/form-data; boundary={boundary}"),
        })
    }

    pub(crate) fn parts(&self) -> Vec<BodyPart> {
        let text = match self {
            Self::Empty => return Vec::new(),
            Self::File(file) => return vec![BodyPart::File(file.path.clone())],
            Self::Multipart { boundary, fields } => return multipart(boundary, fields),
            Self::Json(value) => value.to_string(),
            Self::Form(pairs) => url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs)
                .finish(),
            Self::Text(text) => text.clone(),
        };
        vec![BodyPart::Bytes(text.into_bytes())]
    }

    /// The step's field for it, and its value there.
    pub(crate) fn to_json(&self) -> Option<(&'static str, Value)> {
        let file = |file: &File| json!({"$file": file.path, "filename": file.name, "contentType": file.content_type});
        Some(match self {
            Self::Empty => return None,
            Self::Json(value) => ("json", value.clone()),
            Self::Text(text) => ("body", text.as_str().into()),
            Self::File(upload) => ("body", file(upload)),
            Self::Form(pairs) => {
                let pairs = pairs.iter().cloned();
                ("form", group(pairs.map(|(name, text)| (name, text.into()))))
            }
            Self::Multipart { fields, .. } => {
                let fields = fields.iter().map(|(name, field)| match field {
                    Field::Text(text) => (name.clone(), text.as_str().into()),
                    Field::File(upload) => (name.clone(), file(upload)),
                });
                ("multipart", group(fields))
            }
        })
    }

    /// Each text of a body that is not JSON.
    pub(crate) fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Empty | Self::Json(_) | Self::File(_) => Vec::new(),
            Self::Form(pairs) => pairs.iter_mut().map(|(_, text)| text).collect(),
            Self::Text(text) => vec![text],
            Self::Multipart { fields, .. } => (fields.iter_mut())
                .filter_map(|(_, field)| match field {
                    Field::Text(text) => Some(text),
                    Field::File(_) => None,
                })
                .collect(),
        }
    }
}

fn multipart(boundary: &str, fields: &[(String, Field)]) -> Vec<BodyPart> {
    let mut parts = Vec::new();
    let mut text = String::new();
    for (name, field) in fields {
        let name = escape(name);
        text += &format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        match field {
            Field::Text(value) => text += &format!("\r\n\r\n{value}"),
            Field::File(file) => {
                let (name, content_type) = (escape(&file.name), &file.content_type);
                text += &format!("; filename=\"{name}\"\r\nContent-Type: {content_type}\r\n\r\n");
                parts.push(BodyPart::Bytes(std::mem::take(&mut text).into_bytes()));
                parts.push(BodyPart::File(file.path.clone()));
            }
        }
        text += "\r\n";
    }
    parts.push(BodyPart::Bytes(
        format!("{text}--{boundary}--\r\n").into_bytes(),
    ));
    parts
}

/// As browsers do, and the backslash too, which some servers would take to escape the last quote.
fn escape(name: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | '\r' | '\n' | '\0' => format!("%{:02X}", u32::from(letter)),
        _ => letter.to_string(),
    };
    name.chars().map(escape).collect()
}
