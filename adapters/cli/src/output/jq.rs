//! `--jq`.

use std::fmt::Display;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};
use jaq_json::Val;
use serde_json::Value;
use stepgraph_engine::FailureKind;

use crate::error::Error;

pub(super) struct Filter(jaq_core::Filter<JustLut<Val>>);

impl Filter {
    pub(super) fn compile(code: &str) -> Result<Self, Error> {
        let refuse = |problem: Option<String>| {
            let problem = problem.unwrap_or_default();
            Error::invalid(format!("--jq `{code}` is not a valid filter: {problem}"))
                .advise("correct the filter; nothing was sent")
        };
        let definitions = (jaq_core::defs().chain(jaq_std::defs())).chain(jaq_json::defs());
        let functions = (jaq_core::funs().chain(jaq_std::funs())).chain(jaq_json::funs());
        let arena = Arena::default();
        let modules = Loader::new(definitions)
            .load(&arena, File { code, path: () })
            .map_err(|errors| refuse(errors.first().and_then(|(_, error)| explain(error))))?;
        let compiled = Compiler::default().with_funs(functions).compile(modules);
        compiled.map(Self).map_err(|errors| {
            let first = errors.iter().flat_map(|(_, names)| names).next();
            refuse(first.map(|(name, kind)| format!("there is no {} `{name}`", kind.as_str())))
        })
    }

    /// Values cross as text, which keeps every digit of a number.
    pub(super) fn run(&self, input: &Value) -> Result<Vec<Value>, Error> {
        let input = jaq_json::read::parse_single(input.to_string().as_bytes()).map_err(failed)?;
        let context = Ctx::<JustLut<Val>>::new(&self.0.lut, Vars::new([]));
        let mut outputs = Vec::new();
        for output in self.0.id.run((context, input)) {
            let output = match output.map_err(|exception| exception.get_err()) {
                Ok(output) => output.to_string(),
                Err(Ok(error)) => return Err(failed(error)),
                Err(Err(halt)) => match halt.get_halt() {
                    Ok(0) => break,
                    _ => return Err(failed("it halted with an error")),
                },
            };
            let parsed = serde_json::from_str(&output);
            outputs.push(parsed.map_err(|_| failed(format_args!("{output} is not JSON")))?);
        }
        Ok(outputs)
    }
}

fn failed(cause: impl Display) -> Error {
    Error::new(FailureKind::Failed, format!("--jq failed: {cause}"))
        .advise("hold the filter against the result above")
}

fn explain(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(errors) => return errors.first().map(|(_, cause)| cause.clone()),
        load::Error::Lex(errors) => errors.first().map(|(what, at)| (what.as_str(), *at))?,
        load::Error::Parse(errors) => errors.first().map(|(what, at)| (what.as_str(), *at))?,
    };
    Some(match found {
        "" => format!("expected {expected} at its end"),
        found => format!("expected {expected} at `{found}`"),
    })
}
