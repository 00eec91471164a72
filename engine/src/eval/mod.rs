//! Evaluation of templates and conditions.

mod absent;
mod condition;
mod kept;
mod path;
mod server_json;
mod template;
mod value;

use serde_json::Value;
use stepgraph_schema::Inputs;
use stepgraph_schema::model::StepRef;

pub(crate) use absent::{Absent, Found};
pub(crate) use condition::{equal, exists, sole};
pub(crate) use kept::Kept;
pub use server_json::parse_server_json;
pub use value::call_value;
pub(crate) use value::{deeper_than, excerpt, job_id_in, text_of};

/// What references can read at one moment of one step.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) inputs: &'a Inputs,
    pub(crate) seed: u64,
    pub(crate) top: &'a [Option<Kept>],
    pub(crate) siblings: &'a [Option<Kept>],
    pub(crate) item: Option<(usize, &'a Value)>,
    pub(crate) reply: Option<&'a Value>,
}

impl<'a> Scope<'a> {
    /// A scope in which no step has run.
    pub(crate) fn new(inputs: &'a Inputs, seed: u64) -> Self {
        Self {
            inputs,
            seed,
            top: &[],
            siblings: &[],
            item: None,
            reply: None,
        }
    }

    pub(crate) fn with_reply(self, reply: Option<&'a Value>) -> Self {
        Self { reply, ..self }
    }

    fn step(&self, step: StepRef) -> Option<&'a Value> {
        let kept = match step {
            StepRef::Top(index) => self.top.get(index),
            StepRef::Sibling(index) => self.siblings.get(index),
        };
        kept?.as_ref().map(Kept::get)
    }
}
