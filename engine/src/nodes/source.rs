//! Which earlier step a link came from.

use stepgraph_schema::model::{Action, Root, Step, StepRef, Template};

use super::Context;
use crate::eval::exists;

/// The steps whose values `template` draws on now, also by way of the for-each's list.
pub(super) fn sources<'a>(cx: &Context<'a>, template: &'a Template) -> Vec<(StepRef, &'a Step)> {
    let mut found = Vec::new();
    template.visit(&mut |reference| {
        if !cx.scope.read(reference).is_ok_and(|value| exists(&value)) {
            return;
        }
        match reference.root {
            Root::Step(source) => {
                found.extend(cx.plan.resolve(cx.id, source).map(|step| (source, step)))
            }
            // A for-each's list cannot read `$item`, so this goes one level deep.
            Root::Item => {
                found.extend(item_list(cx).into_iter().flat_map(|list| sources(cx, list)))
            }
            _ => {}
        }
    });
    found
}

/// The `forEach` template around the step.
pub(super) fn item_list<'a>(cx: &Context<'a>) -> Option<&'a Template> {
    match &cx.plan.step(cx.id.parent()?)?.action {
        Action::ForEach(for_each) => Some(&for_each.items),
        _ => None,
    }
}
