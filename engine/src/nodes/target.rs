//! Where a download or a save writes.

use stepgraph_schema::model::{Root, Template};

use super::Context;
use crate::eval::{Scope, exists, text_of};
use crate::{Failure, FileName, StepId, Target, random};

pub(crate) const DEFAULT_NAME: &str = "download";

/// The value of the output flag, unless it is unset or empty.
pub(crate) fn output(scope: &Scope<'_>, flag: Option<&str>) -> Option<String> {
    let value = scope
        .inputs
        .flags
        .get(flag?)
        .filter(|value| exists(value))?;
    Some(text_of(value).into_owned())
}

pub(crate) fn required_output(scope: &Scope<'_>, flag: &str) -> Result<String, String> {
    output(scope, Some(flag)).ok_or_else(|| format!("--{flag} must be set, to say where to save"))
}

pub(crate) fn key(seed: u64, step: StepId) -> String {
    // Drawn apart from the mark of secrets, which a file name must not give away.
    let run = random::draw(seed, &[0]);
    match step.item() {
        Some(item) => format!("{run:016x}-{}-{item}-{}", step.index(), step.position()),
        None => format!("{run:016x}-{}", step.index()),
    }
}

pub(super) fn target(
    cx: &Context<'_>,
    output: String,
    filename: Option<&Template>,
    inferred: String,
) -> Result<Target, Box<Failure>> {
    let mut name = FileName::Inferred(inferred);
    if let Some(template) = filename
        && let Some(value) = cx.scope.optional(template)?.filter(|value| exists(value))
    {
        let text = text_of(&value).into_owned();
        name = if may_replace(template, cx.id) {
            FileName::Chosen(text)
        } else {
            FileName::Supplied(text)
        };
    }
    Ok(Target {
        output,
        name,
        item: cx.id.item(),
        key: key(cx.scope.seed, cx.id),
    })
}

/// Only a name that no server had a say in, and that no two items share, replaces a file.
fn may_replace(filename: &Template, step: StepId) -> bool {
    let (mut own, mut indexed) = (true, false);
    filename.visit(&mut |reference| match reference.root {
        Root::Flag(_) => {}
        Root::Index => indexed = true,
        _ => own = false,
    });
    let always_indexed = indexed && matches!(filename, Template::Text(_) | Template::Reference(_));
    own && (always_indexed || step.item().is_none())
}
