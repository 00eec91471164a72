//! Reading a download's URL, at first and after the step that gave it has answered again.

use serde_json::Value;
use stepgraph_schema::model::{Download, Root};

use super::source::item_list;
use super::transfer::is_web_url;
use super::{Context, advised, failure};
use crate::eval::{Scope, excerpt};
use crate::{Failure, FailureKind};

pub(super) fn link<'a>(scope: &Scope<'a>, download: &'a Download) -> Result<String, Box<Failure>> {
    let value = scope.evaluate(&download.url)?;
    match value.as_str().map(str::trim) {
        Some(url) if !url.is_empty() => Ok(url.to_owned()),
        _ => {
            let cause = format!(
                "`downloadURLField` gives {}, not a URL",
                excerpt(&value.to_string(), 200)
            );
            let advice = if value.is_array() {
                "Fetch a list with `forEach`."
            } else {
                super::CORRECT_THE_ENVELOPE
            };
            Err(advised(FailureKind::Failed, cause, advice))
        }
    }
}

/// The link in the newest values. A for-each keeps the items it began with, so a link that is in
/// an item has to be found again in the newest list.
pub(super) fn newest_link(cx: &Context<'_>, download: &Download) -> Result<String, Box<Failure>> {
    let mut reads_item = false;
    download
        .url
        .visit(&mut |reference| reads_item |= reference.root == Root::Item);
    let (true, Some(list), Some((index, old))) = (reads_item, item_list(cx), cx.scope.item) else {
        return link(&cx.scope, download);
    };
    let list = cx.scope.required(list)?;
    let items = list
        .as_array()
        .map_or(std::slice::from_ref(&*list), Vec::as_slice);
    let with = |item| Scope {
        item: Some((index, item)),
        ..cx.scope
    };
    let name = |item| {
        download
            .filename
            .as_ref()
            .and_then(|name| with(item).existing(name))
    };
    let in_place = items.get(index);
    let item = in_place
        .filter(|item| alike(item, old))
        .or_else(|| items.iter().find(|item| alike(item, old)))
        // Links that differ in their very paths can only be told apart by place and name.
        .or_else(|| in_place.filter(|item| name(item) == name(old)))
        .ok_or_else(|| failure(FailureKind::Download, "the item is no longer in the list"))?;
    link(&with(item), download)
}

/// Equal but for the queries of URLs, where signatures stand.
fn alike(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) if is_web_url(left) => {
            left.split('?').next() == right.split('?').next()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .zip(right)
                    .all(|(left, right)| alike(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| alike(left, right)))
        }
        _ => left == right,
    }
}
