//! Filling in a step's HTTP request.

use std::borrow::Cow;

use serde_json::{Map, Value};
use stepgraph_schema::model::{self, FormField, Http, MAX_DEPTH, Template, Upload};

use super::body::{Body, Field, File};
use super::url::{evaluate_url, set_query};
use crate::eval::{Scope, deeper_than, excerpt, exists, text_of};
use crate::nodes::{CORRECT_THE_ENVELOPE, advised};
use crate::{Failure, FailureKind, HttpCall, StepId, random};

const BINARY: &str = "application/octet-stream";

type Built<T> = Result<T, Box<Failure>>;

/// `list` is the template of the for-each around the step `id`, if there is one.
pub(crate) fn build<'a>(
    scope: &Scope<'a>,
    http: &'a Http,
    id: StepId,
    list: Option<&'a Template>,
) -> Built<HttpCall> {
    let mut url = evaluate_url(scope, &http.url, list)?;
    for (name, value) in members(scope, http.query.as_ref(), "query")? {
        set_query(&mut url, &name, &texts(&value), scope.seed);
    }
    with_url(scope, http, &http.method, url, body(scope, &http.body, id)?)
}

/// A GET of `url`, which a page named as the next. The first page was at `own_url`.
pub(crate) fn next_page<'a>(
    scope: &Scope<'a>,
    http: &'a Http,
    url: &str,
    own_url: &str,
) -> Built<HttpCall> {
    let mut call = with_url(scope, http, "GET", url.to_owned(), Body::Empty)?;
    let origin = |url| url::Url::parse(url).map(|url| url.origin());
    // As after a redirect, the step's own headers stay with their origin.
    if origin(url).is_ok() && origin(url) != origin(own_url) {
        call.headers
            .retain(|(name, _)| name.eq_ignore_ascii_case("accept"));
    }
    Ok(call)
}

fn with_url<'a>(
    scope: &Scope<'a>,
    http: &'a Http,
    method: &str,
    url: String,
    body: Body,
) -> Built<HttpCall> {
    let mut all = headers(scope, &http.headers)?;
    for (name, value) in members(scope, http.header_object.as_ref(), "headers")? {
        all.extend(texts(&value).into_iter().map(|text| (name.clone(), text)));
    }
    let is_type = |name: &str| name.eq_ignore_ascii_case("content-type");
    // Only the request itself knows its boundary.
    if matches!(body, Body::Multipart { .. }) {
        all.retain(|(name, _)| !is_type(name));
    }
    let accept = ("Accept", Some("application/json".to_owned()));
    // An API's `Content-Type` is meant for its JSON, not for a form or a file.
    let has_own_type = !matches!(body, Body::Json(_) | Body::Text(_));
    let mut default_headers = Vec::new();
    for (name, value) in [accept, ("Content-Type", body.content_type())] {
        if !all.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)) {
            all.extend(value.map(|value| (name.to_owned(), value)));
            default_headers.extend((!(is_type(name) && has_own_type)).then_some(name));
        }
    }
    Ok(HttpCall {
        server: http.api.clone(),
        method: method.to_owned(),
        url,
        headers: all,
        accept_status: http.accept_status.clone(),
        repeatable: false,
        validator: None,
        body,
        default_headers,
    })
}

/// The headers of a call or a download. One whose flag is unset is left out.
pub(crate) fn headers<'a>(
    scope: &Scope<'a>,
    templates: &'a [(String, Template)],
) -> Built<Vec<(String, String)>> {
    let mut headers = Vec::new();
    for (name, template) in templates {
        let value = scope.optional(template)?;
        headers.extend(value.map(|value| (name.clone(), text_of(&value).into_owned())));
    }
    Ok(headers)
}

fn body<'a>(scope: &Scope<'a>, body: &'a model::Body, id: StepId) -> Built<Body> {
    Ok(match body {
        model::Body::Empty => Body::Empty,
        model::Body::Json(template) => match scope.optional(template)? {
            Some(value) if deeper_than(&value, MAX_DEPTH) => {
                return Err(mistake(format!(
                    "`json` is nested deeper than the limit of {MAX_DEPTH}"
                )));
            }
            value => value.map_or(Body::Empty, |value| Body::Json(value.into_owned())),
        },
        model::Body::Form(template) => Body::Form(pairs(members(scope, Some(template), "form")?)),
        model::Body::Text(template) => {
            let text = scope.optional(template)?;
            text.map_or(Body::Empty, |text| Body::Text(text_of(&text).into_owned()))
        }
        model::Body::File(upload) => match files(scope, upload, |_| None)?.as_slice() {
            [file] => Body::File(file.clone()),
            files => {
                let count = files.len();
                return Err(mistake(format!(
                    "`body` takes one file, and `$file` gives {count}"
                )));
            }
        },
        model::Body::Multipart(fields) => {
            let place = [id.index(), id.item().unwrap_or(0), id.position()];
            let drawn = random::public_bytes(scope.seed, &place.map(|part| part as u64));
            Body::Multipart {
                boundary: format!("stepgraph-{}", hex::encode(drawn)),
                fields: form_fields(scope, fields)?,
            }
        }
    })
}

fn form_fields<'a>(scope: &Scope<'a>, fields: &'a [FormField]) -> Built<Vec<(String, Field)>> {
    let mut built = Vec::new();
    for field in fields {
        let members = match field {
            FormField::Members(template) => members(scope, Some(template), "multipart")?,
            FormField::Text(name, template) => (scope.optional(template)?.into_iter())
                .map(|value| (name.clone(), value.into_owned()))
                .collect(),
            FormField::File(name, upload) => {
                let guess = |name: &str| mime_guess::from_path(name).first_raw();
                let files = files(scope, upload, guess)?.into_iter();
                built.extend(files.map(|file| (name.clone(), Field::File(file))));
                continue;
            }
        };
        let texts = pairs(members).into_iter();
        built.extend(texts.map(|(name, text)| (name, Field::Text(text))));
    }
    Ok(built)
}

/// The paths that a `$file` gives: none for an unset flag, and several for a list.
pub(crate) fn upload_paths<'a>(scope: &Scope<'a>, upload: &'a Upload) -> Built<Vec<String>> {
    let paths = scope.optional(&upload.path)?;
    Ok(paths.as_deref().map(texts).unwrap_or_default())
}

fn files<'a>(
    scope: &Scope<'a>,
    upload: &'a Upload,
    guess_type: impl Fn(&str) -> Option<&'static str>,
) -> Built<Vec<File>> {
    let text = |template: &'a Option<Template>| -> Built<Option<String>> {
        let value = template.as_ref().map(|template| scope.optional(template));
        let value = value.transpose()?.flatten().filter(|value| exists(value));
        Ok(value.map(|value| text_of(&value).into_owned()))
    };
    let (name, content_type) = (text(&upload.filename)?, text(&upload.content_type)?);
    if let Some(text) = content_type
        .as_ref()
        .filter(|text| text.contains(char::is_control))
    {
        let shown = excerpt(text, 100);
        return Err(mistake(format!(
            "`contentType` has a control character: \"{shown}\""
        )));
    }
    let file = |path: String| {
        let own_name = || path.rsplit('/').next().unwrap_or_default().to_owned();
        let name = name.clone().unwrap_or_else(own_name);
        let guessed = || guess_type(&name).unwrap_or(BINARY).to_owned();
        File {
            content_type: content_type.clone().unwrap_or_else(guessed),
            name,
            path,
        }
    };
    Ok(upload_paths(scope, upload)?.into_iter().map(file).collect())
}

fn members<'a>(
    scope: &Scope<'a>,
    template: Option<&'a Template>,
    field: &str,
) -> Built<Map<String, Value>> {
    let value = template.map(|template| scope.optional(template));
    match value.transpose()?.flatten().map(Cow::into_owned) {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(members)) => Ok(members),
        // A filter gives a list, even if only one object matches.
        Some(Value::Array(ref items)) if let [Value::Object(members)] = &items[..] => {
            Ok(members.clone())
        }
        Some(other) => Err(mistake(format!(
            "`{field}` must give an object, and gives {}",
            excerpt(&other.to_string(), 200)
        ))),
    }
}

fn pairs(members: Map<String, Value>) -> Vec<(String, String)> {
    let repeat = |(name, value): (String, Value)| {
        let texts = texts(&value).into_iter();
        texts.map(move |text| (name.clone(), text))
    };
    members.into_iter().flat_map(repeat).collect()
}

/// A list gives a text for each item, and null gives none.
fn texts(value: &Value) -> Vec<String> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let items = items.iter().filter(|item| !item.is_null());
    items.map(|item| text_of(item).into_owned()).collect()
}

fn mistake(cause: String) -> Box<Failure> {
    advised(FailureKind::Failed, cause, CORRECT_THE_ENVELOPE)
}
