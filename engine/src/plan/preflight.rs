//! What the flags alone tell about a run, before anything is sent.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::{Map, Value};
use stepgraph_schema::model::{Action, Body, Http, OnError, Part, Reference, Root, Step, Template};

use super::display::{part_text, template_json};
use super::{Plan, nested};
use crate::eval::{Missing, Scope};
use crate::nodes::target;
use crate::protocol::http;
use crate::{Failure, FailureKind, FileName, StepId, Target};

impl Plan {
    /// Refuses flags with which a step that is sure to start could not.
    pub(crate) fn check_flags(&self, scope: &Scope<'_>) -> Result<(), Failure> {
        let may_run = |step: &&Step| will_run(step, scope) != Some(false);
        let certain =
            |step: &Step| will_run(step, scope) == Some(true) && step.on_error == OnError::Fail;
        for (index, outer) in self
            .pipeline()
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| may_run(step))
        {
            for step in std::iter::once(outer).chain(nested(outer).iter().filter(may_run)) {
                check_step(&step.action, scope, certain(outer) && certain(step)).map_err(
                    |cause| {
                        let id = StepId::top(index);
                        let message = format!("{}: {cause}", self.describe(id));
                        let failure = Failure::new(FailureKind::Invalid, message);
                        Failure {
                            step: Some(id),
                            ..failure.advise("Nothing was sent. Check the command's flags.")
                        }
                    },
                )?;
            }
        }
        let result = self
            .pipeline()
            .result
            .as_ref()
            .map(|result| fill_flags(result, scope));
        result
            .transpose()
            .map(drop)
            .map_err(|missing| Failure::new(FailureKind::Invalid, format!("result: {missing}")))
    }

    /// The places that steps may write to, each once.
    pub(crate) fn outputs(&self, scope: &Scope<'_>) -> Vec<Target> {
        let may_run = |step: &&Step| will_run(step, scope) != Some(false);
        let mut places = BTreeSet::new();
        for outer in self.pipeline().steps.iter().filter(may_run) {
            let inner = nested(outer)
                .iter()
                .filter(may_run)
                .map(|step| (step, Some(0)));
            for (step, item) in inner.chain([(outer, None)]) {
                let flag = match &step.action {
                    Action::Download(download) => download.output_flag.as_deref(),
                    Action::Save(save) => Some(save.output_flag.as_str()),
                    _ => None,
                };
                places.extend(target::output(scope, flag).map(|output| (output, item)));
            }
        }
        let place = |(output, item)| {
            let name = FileName::Inferred(target::DEFAULT_NAME.into());
            Target::new(
                output,
                name,
                item,
                target::key(scope.seed, StepId::top(0), 0),
            )
        };
        places.into_iter().map(place).collect()
    }
}

fn check_http(call: &Http, scope: &Scope<'_>) -> Result<(), String> {
    if is_known(&call.url) {
        http::evaluate_url(scope, &call.url, None).map_err(|failure| failure.message)?;
    }
    match &call.body {
        Body::File(upload) if is_known(&upload.path) => {
            let path = scope.required(&upload.path);
            path.map(drop).map_err(|missing| missing.to_string())
        }
        _ => Ok(()),
    }
}

fn check_step(action: &Action, scope: &Scope<'_>, is_certain: bool) -> Result<(), String> {
    if let Action::Save(save) = action {
        target::required_output(scope, &save.output_flag)?;
    }
    if !is_certain {
        return Ok(());
    }
    let mut optional: Vec<&Template> = Vec::new();
    let required = match action {
        Action::Call(call) => {
            optional.extend(call.templates());
            if let Some(http) = call.http() {
                check_http(http, scope)?;
            }
            None
        }
        Action::Download(download) => {
            if target::output(scope, download.output_flag.as_deref()).is_some() {
                optional.extend(
                    download
                        .headers
                        .iter()
                        .map(|(_, value)| value)
                        .chain(&download.filename),
                );
            }
            Some(&download.url)
        }
        Action::Save(save) => {
            optional.extend(&save.filename);
            Some(&save.value)
        }
        Action::ForEach(for_each) => Some(&for_each.items),
    };
    if let Some(template) = required.filter(|template| is_known(template)) {
        scope
            .required(template)
            .map_err(|missing| missing.to_string())?;
    }
    let mut templates = optional.into_iter().chain(required);
    templates
        .try_for_each(|template| fill_flags(template, scope).map(drop))
        .map_err(|missing| missing.to_string())
}

/// Whether the step's `when` holds, if the flags decide that.
pub(super) fn will_run(step: &Step, scope: &Scope<'_>) -> Option<bool> {
    let Some(when) = &step.when else {
        return Some(true);
    };
    let mut known = true;
    when.visit(&mut |reference| known &= is_flag(reference));
    known.then(|| scope.holds(when))
}

/// `template` with the flags filled in and the rest as written, unless an unset flag leaves it out.
pub(super) fn fill_flags<'a>(
    template: &'a Template,
    scope: &Scope<'a>,
) -> Result<Option<Value>, Missing<'a>> {
    if is_known(template) {
        return Ok(scope.optional(template)?.map(Cow::into_owned));
    }
    let value = match template {
        Template::List(items) => {
            let items = items
                .iter()
                .filter_map(|item| fill_flags(item, scope).transpose());
            items.collect::<Result<_, _>>()?
        }
        Template::Object(fields) => {
            let mut object = Map::new();
            for (key, field) in fields {
                object.extend(fill_flags(field, scope)?.map(|value| (key.clone(), value)));
            }
            Value::Object(object)
        }
        Template::Text(parts) => {
            let mut text = String::new();
            for part in parts {
                match part {
                    Part::Reference { reference, .. } if is_flag(reference) => {
                        text.push_str(&scope.interpolate(std::slice::from_ref(part))?);
                    }
                    _ => text.push_str(&part_text(part)),
                }
            }
            Value::String(text)
        }
        _ => template_json(template),
    };
    Ok(Some(value))
}

pub(super) fn is_known(template: &Template) -> bool {
    let mut known = true;
    template.visit(&mut |reference| known &= is_flag(reference));
    known
}

fn is_flag(reference: &Reference) -> bool {
    matches!(reference.root, Root::Flag(_))
}
