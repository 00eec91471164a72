//! Edited copies of a command, which bring `onError: continue`, `--reload` and a server that can
//! be searched to any scenario.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use stepgraph_engine::StepId;
use stepgraph_schema::Command;
use stepgraph_schema::model::Action;

use super::declarations::Declarations;
use super::keyed_jobs::{FOUND, FOUND_HEADERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    /// The step gets `onError: continue`.
    ContinueOnError,
    /// The for-each around the step gets `onError: continue`, or else the step itself.
    ContinueOuterOnError,
    /// A call claims to be idempotent, and has `args` or a `query` that fail before it is sent. The run is
    /// then resumed with the real envelope, as with `--reload`.
    Mistake,
}

/// Values stay raw text, so that no number is rounded and no key is moved inside them.
type Object = BTreeMap<String, Box<RawValue>>;

impl Edit {
    pub(super) const ALL: [Self; 3] = [
        Self::ContinueOnError,
        Self::ContinueOuterOnError,
        Self::Mistake,
    ];

    pub(super) fn describe(self, step: StepId) -> String {
        match self {
            Self::ContinueOnError => format!("step {step} gets `onError: continue`"),
            Self::ContinueOuterOnError => format!("step {} gets `onError: continue`", step.index()),
            Self::Mistake => {
                format!("step {step} gets bad arguments, until a resume with --reload")
            }
        }
    }

    /// `None` if the edit does not fit the step.
    pub(super) fn apply(
        self,
        command: &Command,
        declared: Declarations<'_>,
        step: StepId,
    ) -> Option<Command> {
        let is_mistake = self == Self::Mistake;
        if declared.continues_on_error(step) || (is_mistake && declared.call(step).is_none()) {
            return None;
        }
        let nested = step.nested().filter(|_| self != Self::ContinueOuterOnError);
        let change = |fields: &mut Object| {
            if !is_mistake {
                return set(fields, "onError", r#""continue""#);
            }
            let is_http = declared.call(step)?.http().is_some();
            let name = if is_http { "query" } else { "args" };
            // The real ones stay in, so that the step still waits for the steps that they read.
            let args = take(fields, name);
            let args = args.as_deref().map_or("{}", RawValue::get);
            let args = format!(r#"{{"$first": [{{"$parse": "[1]"}}, {args}]}}"#);
            set(fields, name, &args)?;
            take(fields, "idempotencyKey");
            take(fields, "lookup");
            set(fields, "idempotent", "true")
        };
        edit_command(command, step.index(), nested, change)
    }
}

/// A copy whose lookups send the same requests, and read the simulated server's list of jobs.
/// A script cannot list the jobs that a fault has started.
pub(super) fn with_simulated_lookups(command: &Command) -> Option<Command> {
    let change = |fields: &mut Object| {
        let mut lookup = take(fields, "lookup")?;
        edit_object(&mut lookup, |lookup| {
            for name in ["paginate", "failWhen", "retryWhen", "acceptStatus"] {
                take(lookup, name);
            }
            set(lookup, "found", &format!("{FOUND:?}"))?;
            let reads_headers = take(lookup, "foundHeaders").is_some();
            match reads_headers {
                true => set(lookup, "foundHeaders", &format!("{FOUND_HEADERS:?}")),
                false => Some(()),
            }
        })?;
        set(fields, "lookup", lookup.get())
    };
    let mut edited = command.clone();
    for (index, outer) in command.pipeline().steps.iter().enumerate() {
        let steps = match &outer.action {
            Action::ForEach(each) => &each.steps[..],
            _ => std::slice::from_ref(outer),
        };
        for (nested, step) in steps.iter().enumerate() {
            if matches!(&step.action, Action::Call(call) if call.lookup.is_some()) {
                edited = edit_command(&edited, index, Some(nested), change)?;
            }
        }
    }
    Some(edited)
}

/// Changes the step at `index`, or the one at `nested` in its `steps` if it has those.
fn edit_command(
    command: &Command,
    index: usize,
    nested: Option<usize>,
    change: impl FnOnce(&mut Object) -> Option<()>,
) -> Option<Command> {
    let mut envelope: Object = serde_json::from_str(command.definition().as_str()?).ok()?;
    let commands = envelope.get_mut("toolOverrides")?;
    edit_object(commands, |commands| {
        edit_object(commands.values_mut().next()?, |command| {
            edit_step(command, "pipeline", index, |outer| {
                let has_steps = outer.keys().any(|key| key.eq_ignore_ascii_case("steps"));
                match nested.filter(|_| has_steps) {
                    Some(nested) => edit_step(outer, "steps", nested, change),
                    None => change(outer),
                }
            })
        })
    })?;
    let definition = serde_json::to_string(&envelope).ok()?.into();
    let edited = Command::from_definition(&definition).ok()?;
    edited.with_headers_of(command).ok()
}

/// Field names in an envelope may have any letter case.
fn take(object: &mut Object, name: &str) -> Option<Box<RawValue>> {
    let key = object.keys().find(|key| key.eq_ignore_ascii_case(name))?;
    object.remove(&key.clone())
}

fn set(object: &mut Object, name: &str, json: &str) -> Option<()> {
    take(object, name);
    object.insert(name.into(), RawValue::from_string(json.into()).ok()?);
    Some(())
}

fn edit_object(
    json: &mut Box<RawValue>,
    change: impl FnOnce(&mut Object) -> Option<()>,
) -> Option<()> {
    let mut object = serde_json::from_str(json.get()).ok()?;
    change(&mut object)?;
    *json = to_raw_value(&object).ok()?;
    Some(())
}

fn edit_step(
    object: &mut Object,
    list: &str,
    index: usize,
    change: impl FnOnce(&mut Object) -> Option<()>,
) -> Option<()> {
    let mut steps: Vec<Box<RawValue>> = serde_json::from_str(take(object, list)?.get()).ok()?;
    edit_object(steps.get_mut(index)?, change)?;
    object.insert(list.into(), to_raw_value(&steps).ok()?);
    Some(())
}
