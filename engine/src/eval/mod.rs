//! Evaluation of templates and conditions.

mod condition;
mod exact_numbers;
mod lazy_json;
mod missing;
mod path;
mod server_json;
mod split;
mod stored_value;
mod template;
mod value;

use serde_json::Value;
use stepgraph_schema::Inputs;
use stepgraph_schema::model::{Reference, Root, StepRef};

use crate::rules::Rules;
pub(crate) use condition::{equal, exists, unwrap_single};
pub(crate) use lazy_json::{LARGE, LazyJson, MAX_TEXT_DEPTH, ReplyPart};
pub(crate) use missing::{Found, Missing};
pub use server_json::parse_server_json;
pub(crate) use server_json::{parse_json, starts_like_json};
pub use split::members_of;
pub(crate) use split::split_content;
pub(crate) use stored_value::StoredValue;
pub use value::current_call_value;
pub(crate) use value::{deeper_than, excerpt, text_of};

/// What references can read at one moment of one step.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) inputs: &'a Inputs,
    pub(crate) seed: u64,
    pub(crate) rules: &'static Rules,
    pub(crate) top: &'a [Option<StoredValue>],
    pub(crate) siblings: &'a [Option<StoredValue>],
    pub(crate) item: Option<(usize, &'a Value)>,
    pub(crate) reply: Option<&'a Value>,
    /// Inside a lookup, the key that its call was sent with.
    pub(crate) key: Option<&'a str>,
}

impl<'a> Scope<'a> {
    /// A scope in which no step has run.
    pub(crate) fn new(inputs: &'a Inputs, seed: u64) -> Self {
        Self::with_rules(inputs, seed, Rules::CURRENT)
    }

    pub(crate) fn with_rules(inputs: &'a Inputs, seed: u64, rules: &'static Rules) -> Self {
        Self {
            inputs,
            seed,
            rules,
            top: &[],
            siblings: &[],
            item: None,
            reply: None,
            key: None,
        }
    }

    pub(crate) fn with_reply(self, reply: Option<&'a Value>) -> Self {
        Self { reply, ..self }
    }

    /// The value that the path of `reference` starts at. Parts off that path may be left out.
    fn root(&self, reference: &Reference) -> Option<&'a Value> {
        match self.step(&reference.root) {
            Some(value) if !value.is_in_outline(&reference.path) => Some(value.whole()),
            _ => self.outline(&reference.root),
        }
    }

    /// The value of `root`, and for a step its [outline](StoredValue::outline).
    pub(crate) fn outline(&self, root: &Root) -> Option<&'a Value> {
        match root {
            Root::Flag(name) => self.inputs.flags.get(name),
            Root::Step(_) => self.step(root).map(StoredValue::outline),
            Root::Reply => self.reply,
            Root::Item => self.item.map(|(_, item)| item),
            Root::Index | Root::Key => None,
        }
    }

    /// The large part of a step's value that `reference` names, if it names one.
    pub(crate) fn large_part(&self, reference: &Reference) -> Option<&'a LazyJson> {
        self.step(&reference.root)?.large_part(&reference.path)
    }

    fn step(&self, root: &Root) -> Option<&'a StoredValue> {
        let stored = match *root {
            Root::Step(StepRef::Top(index)) => self.top.get(index),
            Root::Step(StepRef::Sibling(index)) => self.siblings.get(index),
            _ => None,
        };
        stored?.as_ref()
    }
}
