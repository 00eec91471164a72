//! Which call of the pipeline a request is, and what a script calls it.
//!
//! A lookup, a cancel call and the renewal of a link all go out under the step that they serve.

use std::cmp::Reverse;

use serde_json::Value;
use stepgraph_engine::{Request, StepId};
use stepgraph_schema::model::{
    Action, Body, Call, KeyPlace, Operation, Part, Pipeline, Root, Step, StepRef, Template,
};

/// Whether a call is a step itself, or one of the step's fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Step,
    Lookup,
    Cancel,
}

impl Role {
    pub(crate) fn field(self) -> Option<&'static str> {
        match self {
            Self::Step => None,
            Self::Lookup => Some("lookup"),
            Self::Cancel => Some("cancel"),
        }
    }
}

/// A step's index, and its index inside the for-each if it is nested.
type Position = (usize, Option<usize>);

/// A call as the envelope has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestSource<'a> {
    pipeline: &'a Pipeline,
    position: Position,
    pub(crate) role: Role,
    pub(crate) call: &'a Call,
}

impl<'a> RequestSource<'a> {
    /// The call that `request` comes from, given the step that sent it.
    pub(crate) fn of(pipeline: &'a Pipeline, sender: StepId, request: &Request) -> Option<Self> {
        let repeatable = match request {
            Request::Call(call) => call.repeatable,
            Request::Http(call) => call.repeatable,
            _ => return None,
        };
        let position = (sender.index(), sender.nested());
        let link = match &step_at(pipeline, position)?.action {
            Action::Download(download) => &download.url,
            Action::Save(save) => &save.value,
            _ => {
                let mut calls = Self::at(pipeline, position);
                let (own, side) = (calls.next()?, calls.next());
                return match side {
                    Some(side) if side.role == Role::Cancel => best_fit([own, side], request),
                    Some(lookup) if repeatable => Some(lookup),
                    _ => Some(own),
                };
            }
        };
        let givers = steps_read_by(pipeline, link, position.0).into_iter();
        let givers = givers.filter_map(|giver| Self::at(pipeline, giver).next());
        let is_safe = |giver: &Self| giver.call.idempotent || giver.call.poll.is_some();
        best_fit(givers.filter(is_safe), request)
    }

    /// Every HTTP call of `pipeline`.
    pub(crate) fn http_calls(pipeline: &'a Pipeline) -> impl Iterator<Item = Self> {
        let positions = pipeline.steps.iter().enumerate().flat_map(|(index, step)| {
            let inner = (0..nested(step).len()).map(Some);
            inner.chain([None]).map(move |inner| (index, inner))
        });
        let calls = positions.flat_map(|position| Self::at(pipeline, position));
        calls.filter(|source| source.call.http().is_some())
    }

    /// The step's own call, and then its lookup or its cancel call.
    fn at(pipeline: &'a Pipeline, position: Position) -> impl Iterator<Item = Self> {
        let own = step_at(pipeline, position).and_then(call_of);
        let lookup = own.and_then(|own| call_of(&own.lookup.as_ref()?.step));
        let cancel = own.and_then(|own| call_of(own.cancel.as_ref()?));
        let calls = [
            (Role::Step, own),
            (Role::Lookup, lookup),
            (Role::Cancel, cancel),
        ];
        calls.into_iter().filter_map(move |(role, call)| {
            Some(Self {
                pipeline,
                position,
                role,
                call: call?,
            })
        })
    }

    /// Its name by `id`, such as `submit` or `submit.lookup`.
    pub(crate) fn id_name(&self) -> Option<String> {
        let own = step_at(self.pipeline, self.position)?.id.as_ref();
        let outer = self.pipeline.steps.get(self.position.0)?;
        let id = own.or(outer.id.as_ref().filter(|_| nested(outer).len() == 1));
        id.map(|id| self.with_role(id.clone()))
    }

    /// Its name by index, such as `2`, `2.cancel`, or `2.1` among several steps of a for-each.
    pub(crate) fn index_name(&self) -> String {
        let siblings = self.pipeline.steps.get(self.position.0).map(nested);
        self.with_role(match (self.position, siblings) {
            ((index, Some(inner)), Some([_, _, ..])) => format!("{index}.{inner}"),
            ((index, _), _) => index.to_string(),
        })
    }

    /// Both names. The index comes first, since steps of two for-each loops may share an `id`.
    pub(crate) fn names(&self) -> Vec<String> {
        std::iter::once(self.index_name())
            .chain(self.id_name())
            .collect()
    }

    pub(crate) fn is_in_for_each(&self) -> bool {
        self.position.1.is_some()
    }

    fn with_role(&self, step: String) -> String {
        match self.role.field() {
            Some(field) => format!("{step}.{field}"),
            None => step,
        }
    }

    /// The key that `request` carries, if this call has one.
    pub(crate) fn key_in(&self, request: &Request) -> Option<String> {
        let at_path = |value: &Value, path: &str| {
            let key = value.pointer(&format!("/{}", path.replace('.', "/")))?;
            key.as_str().map(str::to_owned)
        };
        let key_at = |place: &KeyPlace| match (request, place) {
            (Request::Call(call), KeyPlace::Argument(path)) => at_path(&call.arguments, path),
            (Request::Http(call), KeyPlace::Header(name)) => {
                let (_, key) = call.headers.iter().find(|(own, _)| own == name)?;
                Some(key.clone()).filter(|key| !key.is_empty())
            }
            (Request::Http(call), KeyPlace::Query(name)) => {
                call.to_json()["query"][name].as_str().map(str::to_owned)
            }
            (Request::Http(call), KeyPlace::Argument(name)) => {
                let sent = call.to_json();
                let mut fields = ["form", "multipart", "query"].into_iter();
                let in_field = fields.find_map(|field| sent[field][name].as_str());
                at_path(&sent["json"], name).or(in_field.map(str::to_owned))
            }
            _ => None,
        };
        self.call.key_places().iter().find_map(key_at)
    }

    /// How much of `request` the call spells out. `None` if it cannot have made the request.
    fn fit(&self, request: &Request) -> Option<usize> {
        match (&self.call.operation, request) {
            (Operation::Tool(tool), Request::Call(call)) if tool.name == call.tool => {
                literal_fit(&tool.args, &call.arguments)
            }
            (Operation::Http(http), Request::Http(call)) if http.method == call.method => {
                let sent = call.to_json();
                let body = match &http.body {
                    Body::Json(body) => Some((body, &sent["json"])),
                    Body::Form(body) => Some((body, &sent["form"])),
                    Body::Text(body) => Some((body, &sent["body"])),
                    _ => None,
                };
                let query = http.query.as_ref().map(|query| (query, &sent["query"]));
                let url = Value::from(&*call.url);
                let parts = [(&http.url, &url)].into_iter().chain(query).chain(body);
                parts
                    .map(|(template, sent)| literal_fit(template, sent))
                    .sum()
            }
            _ => None,
        }
    }
}

/// The first of the calls that fit best. A page's request may fit none.
fn best_fit<'a>(
    sources: impl IntoIterator<Item = RequestSource<'a>>,
    request: &Request,
) -> Option<RequestSource<'a>> {
    let is_http = matches!(request, Request::Http(_));
    let sources = sources.into_iter();
    let sources = sources.filter(|source| source.call.http().is_some() == is_http);
    sources.min_by_key(|source| Reverse(source.fit(request)))
}

/// The length of the literal text of `template`, if `value` has all of that text.
fn literal_fit(template: &Template, value: &Value) -> Option<usize> {
    match template {
        Template::Literal(literal) => value_fit(literal, value),
        // A text with an unset flag is left out of the request.
        Template::Text(parts) if !value.is_null() => {
            let literals = parts.iter().map(|part| match part {
                Part::Literal(literal) => text_fit(literal, value),
                Part::Reference { .. } => Some(0),
            });
            literals.sum()
        }
        Template::Object(fields) => {
            let fit = |(name, field): &(String, _)| literal_fit(field, &value[name]);
            fields.iter().map(fit).sum()
        }
        Template::First(choices) => {
            let fits = choices.iter().map(|choice| literal_fit(choice, value));
            fits.max().flatten()
        }
        _ => Some(0),
    }
}

fn value_fit(literal: &Value, value: &Value) -> Option<usize> {
    match literal {
        Value::Object(fields) => {
            let fit = |(name, field)| value_fit(field, &value[name as &String]);
            fields.iter().map(fit).sum()
        }
        Value::Null | Value::Array(_) => Some(0),
        Value::String(text) => text_fit(text, value),
        scalar => text_fit(&scalar.to_string(), value),
    }
}

/// A query or a form has its numbers as text, and a URL gains a query, so this is a loose test.
fn text_fit(literal: &str, value: &Value) -> Option<usize> {
    let is_there = match value {
        Value::String(text) => text.contains(literal),
        other => other.to_string().contains(literal),
    };
    is_there.then_some(literal.len())
}

/// The steps that `template` reads, in the step at `index`. A for-each stands for its last step.
fn steps_read_by(pipeline: &Pipeline, template: &Template, index: usize) -> Vec<Position> {
    let action = pipeline.steps.get(index).map(|step| &step.action);
    let mut found = Vec::new();
    template.visit(&mut |reference| match (&reference.root, action) {
        (Root::Step(StepRef::Sibling(inner)), _) => found.push((index, Some(*inner))),
        (Root::Step(StepRef::Top(top)), _) => {
            let inner = pipeline.steps.get(*top).map_or(&[][..], nested);
            found.push((*top, inner.len().checked_sub(1)));
        }
        // A for-each's list cannot read `$item`, so this goes one level deep.
        (Root::Item, Some(Action::ForEach(each))) => {
            found.extend(steps_read_by(pipeline, &each.items, index));
        }
        _ => {}
    });
    found
}

fn step_at(pipeline: &Pipeline, (index, inner): Position) -> Option<&Step> {
    let step = pipeline.steps.get(index)?;
    inner.map_or(Some(step), |inner| nested(step).get(inner))
}

fn nested(step: &Step) -> &[Step] {
    match &step.action {
        Action::ForEach(each) => &each.steps,
        _ => &[],
    }
}

fn call_of(step: &Step) -> Option<&Call> {
    match &step.action {
        Action::Call(call) => Some(call),
        _ => None,
    }
}
