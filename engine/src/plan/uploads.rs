//! The files that a run will upload, as far as its flags tell.

use std::collections::BTreeSet;

use stepgraph_schema::model::{Action, ForEach, Root, Step, Upload};

use super::Plan;
use super::preflight::{is_known, will_run};
use crate::StepId;
use crate::eval::{Scope, exists};
use crate::protocol::http::upload_paths;

impl Plan {
    /// Each path once, without those of the steps that are sure to be skipped or `has_ended`.
    pub(crate) fn uploads(
        &self,
        scope: &Scope<'_>,
        has_ended: impl Fn(StepId) -> bool,
    ) -> Vec<String> {
        let mut paths = BTreeSet::new();
        for (index, step) in self.pipeline().steps.iter().enumerate() {
            let id = StepId::top(index);
            if has_ended(id) || will_run(step, scope) == Some(false) {
                continue;
            }
            match &step.action {
                Action::ForEach(for_each) => {
                    paths.extend(item_paths(id, for_each, scope, &has_ended))
                }
                _ => paths.extend(step_paths(step, scope)),
            }
        }
        paths.into_iter().collect()
    }
}

fn item_paths(
    id: StepId,
    for_each: &ForEach,
    scope: &Scope<'_>,
    has_ended: impl Fn(StepId) -> bool,
) -> Vec<String> {
    // A condition on the item may be just what passes over a file that is not there.
    let steps = for_each.steps.iter().enumerate();
    let steps = steps
        .filter(|(_, step)| !uploads_of(step).is_empty() && will_run(step, scope) == Some(true));
    let list = scope
        .required(&for_each.items)
        .ok()
        .filter(|_| is_known(&for_each.items));
    let mut paths = Vec::new();
    for (position, step) in steps {
        let Some(list) = list.as_deref() else {
            paths.extend(step_paths(step, scope));
            continue;
        };
        let items = list
            .as_array()
            .map_or(std::slice::from_ref(list), Vec::as_slice);
        for (index, item) in items.iter().enumerate() {
            if exists(item) && !has_ended(id.in_item(index).sibling(position)) {
                let item = Some((index, item));
                paths.extend(step_paths(step, &Scope { item, ..*scope }));
            }
        }
    }
    paths
}

/// A path that depends on an earlier step is not known yet, and is left out.
fn step_paths<'a>(step: &'a Step, scope: &Scope<'a>) -> Vec<String> {
    let uploads = uploads_of(step)
        .into_iter()
        .filter(|upload| reads_no_step(upload));
    uploads
        .flat_map(|upload| upload_paths(scope, upload))
        .flatten()
        .collect()
}

fn reads_no_step(upload: &Upload) -> bool {
    let mut reads_step = false;
    (upload.path).visit(&mut |reference| reads_step |= matches!(reference.root, Root::Step(_)));
    !reads_step
}

fn uploads_of(step: &Step) -> Vec<&Upload> {
    match &step.action {
        Action::Call(call) if let Some(http) = call.http() => http.uploads(),
        _ => Vec::new(),
    }
}
