//! Which earlier step a link came from.

use serde_json::Value;
use stepgraph_schema::model::{Action, Reference, Root, StepRef, Template};

use super::{Context, is_repeatable};
use crate::StepId;
use crate::eval::{Missing, exists};
use crate::plan::nested;

/// The steps whose values `template` draws on now, also by way of the for-each's list.
pub(super) fn sources<'a>(cx: &Context<'a>, template: &'a Template) -> Vec<StepId> {
    sources_where(cx, template, |reference| {
        cx.scope.read(reference).is_ok_and(|value| exists(&value))
    })
}

fn sources_where<'a>(
    cx: &Context<'a>,
    template: &'a Template,
    counts: impl Fn(&'a Reference) -> bool,
) -> Vec<StepId> {
    let mut found = Vec::new();
    template.visit(&mut |reference| {
        if !counts(reference) {
            return;
        }
        match reference.root {
            Root::Step(StepRef::Top(index)) => found.push(StepId::top(index)),
            Root::Step(StepRef::Sibling(position)) => found.push(cx.id.sibling(position)),
            // A for-each's list cannot read `$item`, so this goes one level deep.
            Root::Item => {
                found.extend(item_list(cx).into_iter().flat_map(|list| sources(cx, list)))
            }
            _ => {}
        }
    });
    found
}

/// The call that gave `url`, or should have given one, if it is safe to ask again. In a for-each
/// that is one item's last step.
pub(super) fn renewable<'a>(
    cx: &Context<'a>,
    template: &'a Template,
    url: Option<&str>,
) -> Option<StepId> {
    let is_safe_call =
        |action: &Action| matches!(action, Action::Call(call) if is_repeatable(call));
    let has_run = |reference| !matches!(cx.scope.read(reference), Err(Missing::NoValue(_)));
    let mut candidates = url.map_or_else(Vec::new, |_| sources(cx, template));
    // An earlier renewal may have brought a reply without the link.
    let may_be_gone = cx.scope.rules.retries_links;
    if url.is_none() || (may_be_gone && candidates.is_empty()) {
        candidates = sources_where(cx, template, has_run);
    }
    candidates.into_iter().find_map(|source| {
        let step = cx.plan.step(source)?;
        let Some((last, before)) = nested(step).split_last() else {
            return is_safe_call(&step.action).then_some(source);
        };
        let of_item = |item| source.in_item(item).sibling(before.len());
        let all = (0..)
            .map(of_item)
            .take_while(|id| cx.scopes.of(*id).item.is_some());
        let gave_url = |id: &StepId| {
            let value = cx.scopes.of(*id).siblings.last().and_then(Option::as_ref);
            value.is_some_and(|value| match url {
                Some(url) => mentions(value.whole(), url),
                None => cx
                    .scope
                    .item
                    .is_some_and(|(_, item)| mentions_item(value.whole(), item)),
            })
        };
        // Our own item's number is nearly always the right one.
        let own = cx.id.item().map(of_item);
        let has_value = |id: &StepId| matches!(cx.scopes.of(*id).siblings.last(), Some(Some(_)));
        let giver = own.into_iter().chain(all).find(gave_url);
        let giver = giver.or(own.filter(|id| may_be_gone && has_value(id)));
        giver.filter(|_| is_safe_call(&last.action))
    })
}

/// Whether a for-each made `item` of this call's value.
fn mentions_item(value: &Value, item: &Value) -> bool {
    value == item || value["content"] == *item
}

fn mentions(value: &Value, url: &str) -> bool {
    match value {
        Value::String(text) => text.contains(url),
        Value::Array(items) => items.iter().any(|item| mentions(item, url)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, url)),
        _ => false,
    }
}

/// The `forEach` template around the step.
pub(super) fn item_list<'a>(cx: &Context<'a>) -> Option<&'a Template> {
    match &cx.plan.step(cx.id.parent()?)?.action {
        Action::ForEach(for_each) => Some(&for_each.items),
        _ => None,
    }
}
