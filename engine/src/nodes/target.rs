//! Where a download or a save writes.

use std::collections::BTreeMap;

use stepgraph_schema::model::{Root, Template};

use super::Context;
use super::source::item_list;
use crate::eval::{Scope, exists, text_of};
use crate::{Failure, FileName, StepId, Target, random};

pub(crate) const DEFAULT_NAME: &str = "download";

/// Which steps have asked for each path that would replace a file. Only the first gets it, so a
/// run never overwrites what it has saved itself.
#[derive(Default)]
pub(crate) struct PathClaims(BTreeMap<String, BTreeMap<StepId, u64>>);

impl PathClaims {
    /// How many other steps asked for `path` before `step`. Some file systems ignore letter case.
    fn rank(&mut self, path: &str, step: StepId) -> u64 {
        let claimants = self.0.entry(path.to_lowercase()).or_default();
        let earlier = claimants.len() as u64;
        *claimants.entry(step).or_insert(earlier)
    }
}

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

pub(crate) fn key(seed: u64, step: StepId, generation: u32) -> String {
    // Drawn apart from the mark of secrets, which a file name must not give away.
    let run = random::draw(seed, &[0]);
    let key = match step.item() {
        Some(item) => format!("{run:016x}-{}-{item}-{}", step.index(), step.position()),
        None => format!("{run:016x}-{}", step.index()),
    };
    match generation {
        0 => key,
        _ => format!("{key}-g{generation}"),
    }
}

pub(super) fn target(
    cx: &mut Context<'_>,
    output: String,
    filename: Option<&Template>,
    inferred: String,
) -> Result<Target, Box<Failure>> {
    let name = name(cx, filename)?.unwrap_or(FileName::Inferred(inferred));
    let key = key(cx.scope.seed, cx.id, cx.generation);
    // A save that runs again for a newer value replaces its own file.
    let earlier = cx
        .scope
        .siblings
        .get(cx.id.position())
        .and_then(Option::as_ref);
    if let Some(path) = earlier.and_then(|value| value.whole()["output"].as_str()) {
        return Ok(Target::new(path.to_owned(), name, None, key));
    }
    let mut target = Target::new(output, name, cx.id.item(), key);
    target.prefix.clone_from(&cx.scope.inputs.file_prefix);
    if !target.names_directory() {
        target.rank = cx.claims.rank(&target.output, cx.id);
    }
    if let FileName::Chosen(_) = target.name {
        let name = target.file_name(None, None);
        if let rank @ 1.. = cx.claims.rank(&target.path_of(&name), cx.id) {
            target.name = FileName::Supplied(Target::numbered(&name, rank));
        }
    }
    Ok(target)
}

/// Only a name that no server had a say in replaces a file. In a batch none does, since the keys
/// `a` and `a-b`, or `a` and `A`, could still give two rows one name.
fn name<'a>(
    cx: &Context<'a>,
    filename: Option<&'a Template>,
) -> Result<Option<FileName>, Box<Failure>> {
    let Some(template) = filename else {
        return Ok(None);
    };
    let own = cx.scope.inputs.file_prefix.is_none() && is_from_user(cx, template);
    let value = cx.scope.optional(template)?.filter(|value| exists(value));
    let text = value.map(|value| text_of(&value).into_owned());
    Ok(text.map(if own {
        FileName::Chosen
    } else {
        FileName::Supplied
    }))
}

fn is_from_user(cx: &Context<'_>, template: &Template) -> bool {
    let mut own = true;
    template.visit(&mut |reference| {
        own &= match reference.root {
            Root::Flag(_) | Root::Index => true,
            Root::Item => item_list(cx).is_some_and(|list| is_from_user(cx, list)),
            Root::Step(_) | Root::Reply | Root::Key => false,
        };
    });
    own
}
