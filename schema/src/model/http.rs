//! An HTTP request as a step describes it.

use std::sync::Arc;

use super::Template;

#[derive(Clone, Debug)]
pub struct Http {
    /// The step's own `server`, else the only API. An absolute URL needs none.
    pub api: Option<Arc<str>>,
    /// In upper case.
    pub method: String,
    /// A reference that is not percent-encoded and stands at the very start gives a whole URL.
    pub url: Template,
    /// The method and the URL as written, without credentials, for messages and graphs.
    pub label: String,
    /// Gives an object.
    pub query: Option<Template>,
    pub headers: Vec<(String, Template)>,
    /// A reference to an object, where `headers` is written as one.
    pub header_object: Option<Template>,
    pub body: Body,
    /// Statuses besides 2xx that are replies to judge.
    pub accept_status: Vec<u16>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Empty,
    Json(Template),
    /// Gives an object.
    Form(Template),
    Text(Template),
    File(Box<Upload>),
    /// In the order written, since some servers want the file last.
    Multipart(Vec<FormField>),
}

#[derive(Clone, Debug)]
pub enum FormField {
    Text(String, Template),
    File(String, Box<Upload>),
    /// Gives an object, each member of which is a field.
    Members(Template),
}

/// A `$file`. The parser has made sure that no server has a say in `path`.
#[derive(Clone, Debug)]
pub struct Upload {
    pub path: Template,
    pub filename: Option<Template>,
    pub content_type: Option<Template>,
}

impl Http {
    pub fn uploads(&self) -> Vec<&Upload> {
        match &self.body {
            Body::File(upload) => vec![&**upload],
            Body::Multipart(fields) => (fields.iter())
                .filter_map(|field| match field {
                    FormField::File(_, upload) => Some(&**upload),
                    _ => None,
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Every template of the request but those of its headers.
    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = vec![&self.url];
        templates.extend(&self.query);
        match &self.body {
            Body::Empty | Body::File(_) => {}
            Body::Json(body) | Body::Form(body) | Body::Text(body) => templates.push(body),
            Body::Multipart(fields) => {
                templates.extend(fields.iter().filter_map(|field| match field {
                    FormField::Text(_, value) | FormField::Members(value) => Some(value),
                    FormField::File(..) => None,
                }))
            }
        }
        for upload in self.uploads() {
            templates.push(&upload.path);
            templates.extend(upload.filename.iter().chain(&upload.content_type));
        }
        templates
    }
}
