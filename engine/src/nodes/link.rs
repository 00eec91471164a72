//! Reading a link's URL, at first and after the step that gave it has answered again.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::{Download, Root, Save, Template, is_web_url};

use super::payload::{Content, payload};
use super::source::item_list;
use super::{CORRECT_THE_ENVELOPE, Context, advised, failure, missing_value};
use crate::eval::{Scope, excerpt, exists, text_of, unwrap_single};
use crate::protocol::http;
use crate::{Checksum, Failure, FailureKind, Target};

/// The step that names a link to fetch.
#[derive(Clone, Copy)]
pub(super) enum Link<'a> {
    Url(&'a Download),
    /// A save whose value is a `resource_link` block.
    Block(&'a Save),
}

impl<'a> Link<'a> {
    pub(super) fn template(self) -> &'a Template {
        match self {
            Self::Url(download) => &download.url,
            Self::Block(save) => &save.value,
        }
    }

    pub(super) fn filename(self) -> Option<&'a Template> {
        match self {
            Self::Url(download) => download.filename.as_ref(),
            Self::Block(save) => save.filename.as_ref(),
        }
    }

    pub(super) fn output_flag(self) -> Option<&'a str> {
        match self {
            Self::Url(download) => download.output_flag.as_deref(),
            Self::Block(save) => Some(&save.output_flag),
        }
    }

    /// The API that the step names in `server`. Only then does its rate limit apply.
    pub(super) fn named_api(self) -> Option<&'a Arc<str>> {
        match self {
            Self::Url(download) if download.sends_credentials => download.api.as_ref(),
            _ => None,
        }
    }

    /// The request for `url`. The transfer adds its validator.
    pub(super) fn request(
        self,
        scope: &Scope<'a>,
        url: &str,
        target: &Target,
    ) -> Result<crate::Download, Box<Failure>> {
        let mut request = crate::Download {
            url: url.to_owned(),
            server: None,
            sends_credentials: false,
            checksum: None,
            headers: Vec::new(),
            target: target.clone(),
            validator: None,
        };
        if let Self::Url(download) = self {
            request.server.clone_from(&download.api);
            request.sends_credentials = download.sends_credentials;
            request.checksum = checksum(scope, download)?;
            request.headers = http::headers(scope, &download.headers)?;
        }
        Ok(request)
    }

    /// `list` is the template of the for-each around the step.
    pub(super) fn url(
        self,
        scope: &Scope<'a>,
        list: Option<&'a Template>,
    ) -> Result<String, Box<Failure>> {
        let is_data = |value: &Value| {
            unwrap_single(value)
                .as_str()
                .is_some_and(|url| url.starts_with("data:"))
        };
        let value = scope.evaluate(self.template())?;
        let value = match self {
            Self::Url(download) if download.has_call_url && !is_data(&value) => {
                return http::evaluate_url(scope, &download.url, list);
            }
            Self::Url(download) if download.has_call_url => unwrap_single(&value),
            _ => &value,
        };
        let url = match self {
            Self::Url(_) => value.as_str().map(|url| url.trim().to_owned()),
            Self::Block(save) => {
                match payload(&value.clone().into(), save.format).map(|block| block.content) {
                    Ok(Content::Link(uri)) => Some(uri),
                    _ => None,
                }
            }
        };
        url.filter(|url| !url.is_empty()).ok_or_else(|| {
            let field = match self {
                Self::Url(download) if download.has_call_url => "url",
                Self::Url(_) => "downloadURLField",
                Self::Block(_) => "value",
            };
            let shown = excerpt(&value.to_string(), 200).into_owned();
            let cause = format!("`{field}` gives {shown}, not a URL");
            match value {
                Value::Array(_) => {
                    advised(FailureKind::Failed, cause, "Fetch a list with `forEach`.")
                }
                value if exists(value) => advised(FailureKind::Failed, cause, CORRECT_THE_ENVELOPE),
                _ => missing_value(cause),
            }
        })
    }

    /// The URL in the newest values. A for-each keeps the items it began with, so a link that is
    /// in an item has to be found again in the newest list.
    pub(super) fn newest_url(self, cx: &Context<'a>) -> Result<String, Box<Failure>> {
        let mut reads_item = false;
        self.template()
            .visit(&mut |reference| reads_item |= reference.root == Root::Item);
        let (true, Some(list), Some((index, old))) = (reads_item, item_list(cx), cx.scope.item)
        else {
            return self.url(&cx.scope, item_list(cx));
        };
        let list = cx.scope.required(list)?;
        let items = list
            .as_array()
            .map_or(std::slice::from_ref(&*list), Vec::as_slice);
        let with = |item| Scope {
            item: Some((index, item)),
            ..cx.scope
        };
        let name = |item| self.filename().and_then(|name| with(item).existing(name));
        let old_item = without_queries(old);
        let is_same = |item: &&Value| without_queries(item) == old_item;
        let in_place = items.get(index);
        let item = in_place
            .filter(is_same)
            .or_else(|| items.iter().find(is_same))
            // Links that differ in their very paths can only be told apart by place and name.
            .or_else(|| in_place.filter(|item| name(item) == name(old)))
            .ok_or_else(|| failure(FailureKind::Download, "the item is no longer in the list"))?;
        self.url(&with(item), item_list(cx))
    }
}

fn checksum<'a>(
    scope: &Scope<'a>,
    download: &'a Download,
) -> Result<Option<Checksum>, Box<Failure>> {
    let Some((algorithm, template)) = &download.checksum else {
        return Ok(None);
    };
    let parse = |value: Cow<'_, Value>| {
        let text = text_of(unwrap_single(&value));
        Checksum::parse(*algorithm, &text).ok_or_else(|| {
            let (field, shown) = (algorithm.name(), excerpt(&text, 100));
            let cause = format!("`{field}` gives \"{shown}\", not such a digest in hex or base64");
            advised(FailureKind::Failed, cause, CORRECT_THE_ENVELOPE)
        })
    };
    scope.optional(template)?.map(parse).transpose()
}

/// `value` without the queries of its URLs, where signatures stand.
pub(crate) fn without_queries(value: &Value) -> Value {
    match value {
        Value::String(text) if is_web_url(text) => text.split('?').next().into(),
        Value::Array(items) => items.iter().map(without_queries).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key, without_queries(field)))
            .collect(),
        other => other.clone(),
    }
}
