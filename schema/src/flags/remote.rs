//! Flags that are given on one machine, and bound by a worker on another.

use std::path::{Component, Path};

use serde_json::{Map, Value};

use super::{Flag, Given};
use crate::text::quoted;
use crate::{Command, Host, Inputs};

impl Given {
    /// Refuses what a worker would refuse, and binds nothing that only a worker knows.
    pub(crate) fn leave_to_worker(&mut self, command: &Command) {
        self.mistakes.extend(self.refusals(command));
        for (index, flag) in command.flags().iter().enumerate() {
            if flag.is_withheld() || flag.is_left_to_workers() && self.value(index).is_none() {
                self.resolved.insert(index, Ok(None));
            }
        }
    }

    /// The values by flag name. A plain command without flags has its arguments instead.
    pub(crate) fn into_remote_values(
        mut self,
        command: &Command,
    ) -> Result<Map<String, Value>, Vec<String>> {
        self.mistakes.extend(self.refusals(command));
        if !self.mistakes.is_empty() {
            return Err(self.mistakes);
        }
        let mut values = std::mem::take(&mut self.extra);
        for (index, flag) in command.flags().iter().enumerate() {
            values.extend((self.value(index)).map(|value| (flag.name.clone(), value.clone())));
        }
        Ok(values)
    }

    fn refusals(&self, command: &Command) -> Vec<String> {
        let flags = command.flags().iter().enumerate();
        let refused = flags.filter_map(|(index, flag)| flag.refuse_remote(self.value(index)?));
        let undeclared = self.extra.keys().filter(|_| !command.flags().is_empty());
        let undeclared = undeclared.map(|name| command.flag_set().unknown(name));
        refused.chain(undeclared.take(20)).collect()
    }
}

impl Flag {
    /// Whether only a worker knows its value when a row does not set it.
    pub(crate) fn is_left_to_workers(&self) -> bool {
        self.is_withheld() || self.env_default.is_some() && self.default.is_none()
    }

    fn refuse_remote(&self, value: &Value) -> Option<String> {
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let reason = match value.as_str() {
            _ if self.secret => "is secret",
            _ if self.hidden => "is hidden",
            _ if self.reads_file() => "names a file to read",
            Some(path) if self.output && !Path::new(path).components().all(is_inside) => {
                return Some(format!(
                    "{self} is {}, which leaves the workers' output directory; give a relative \
                     path without `..`",
                    quoted(path)
                ));
            }
            _ => return None,
        };
        Some(format!(
            "{self} {reason}, so only the workers may set it; leave it out, and let them take it \
             from its `default` or `envDefault`"
        ))
    }
}

impl Command {
    /// Binds what [`Given::into_remote_values`] gave, or anything that claims to be that.
    pub(crate) fn bind_remote(
        &self,
        values: &Map<String, Value>,
        host: &impl Host,
    ) -> Result<Inputs, Vec<String>> {
        let (flags, plain) = (self.flag_set(), self.pipeline().plain);
        let mut given = Given::default();
        for (name, value) in values {
            match flags
                .all
                .iter()
                .enumerate()
                .find(|(_, flag)| flag.name == *name)
            {
                Some((index, flag)) if flag.output => given.json(index, flag, value),
                Some((index, _)) => given.set(index, Ok(value.clone())),
                None => drop(given.extra.insert(name.clone(), value.clone())),
            }
        }
        given.mistakes.extend(given.refusals(self));
        if !given.mistakes.is_empty() {
            return Err(given.mistakes);
        }
        let inputs = flags.bind(given, plain, host)?;
        match self.flag_overriding_withheld(values, &inputs, Flag::is_withheld, host) {
            Some(flag) => Err(vec![format!(
                "{flag} sets a value that only the workers may set"
            )]),
            None => Ok(inputs),
        }
    }
}
