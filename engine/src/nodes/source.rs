//! Which earlier step a link came from.

use serde_json::Value;
use stepgraph_schema::model::{Action, Root, StepRef, Template};

use super::{Context, is_repeatable};
use crate::StepId;
use crate::eval::exists;
use crate::plan::nested;

/// The steps whose values `template` draws on now, also by way of the for-each's list.
pub(super) fn sources<'a>(cx: &Context<'a>, template: &'a Template) -> Vec<StepId> {
    let mut found = Vec::new();
    template.visit(&mut |reference| {
        if !cx.scope.read(reference).is_ok_and(|value| exists(&value)) {
            return;
        }
        match reference.root {
            Root::Step(StepRef::Top(index)) => found.push(StepId::top(index)),
            Root::Step(StepRef::Sibling(position)) => found.push(cx.id.beside(position)),
            // A for-each's list cannot read `$item`, so this goes one level deep.
            Root::Item => {
                found.extend(item_list(cx).into_iter().flat_map(|list| sources(cx, list)))
            }
            _ => {}
        }
    });
    found
}

/// The call that gave `url` and is safe to ask again. In a for-each that is one item's last step.
pub(super) fn renewable<'a>(cx: &Context<'a>, template: &'a Template, url: &str) -> Option<StepId> {
    let askable = |action: &Action| matches!(action, Action::Call(call) if is_repeatable(call));
    sources(cx, template).into_iter().find_map(|source| {
        let step = cx.plan.step(source)?;
        let Some((last, before)) = nested(step).split_last() else {
            return askable(&step.action).then_some(source);
        };
        let of_item = |item| source.in_item(item).beside(before.len());
        let all = (0..)
            .map(of_item)
            .take_while(|id| cx.scopes.of(*id).item.is_some());
        let gave_url = |id: &StepId| {
            let value = cx.scopes.of(*id).siblings.last().and_then(Option::as_ref);
            value.is_some_and(|value| mentions(value.get(), url))
        };
        // Our own item's number is nearly always the right one.
        let mut candidates = cx.id.item().map(of_item).into_iter().chain(all);
        askable(&last.action).then(|| candidates.find(gave_url))?
    })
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
