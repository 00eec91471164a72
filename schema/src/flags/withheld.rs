//! Keeping the flags that a caller may give away from those that it may not.

use serde_json::{Map, Value};

use super::{Flag, Flags};
use crate::{Command, Host, Inputs};

#[doc(hidden)]
impl Command {
    /// A flag among `given` that sets what a withheld flag owns, if there is one.
    ///
    /// `inputs` is what [`Self::bind_values`] made of `given`.
    pub fn flag_overriding_withheld(
        &self,
        given: &Map<String, Value>,
        inputs: &Inputs,
        is_withheld: impl Fn(&Flag) -> bool,
        host: &impl Host,
    ) -> Option<&Flag> {
        let flags = self.flag_set();
        let (withheld, offered): (Vec<_>, Vec<_>) =
            flags.all.iter().partition(|flag| is_withheld(flag));
        let is_given = |flag: &Flag| given.contains_key(&flag.name);
        let overrides = |flag: &Flag, owner: &Flag| {
            if self.pipeline().plain {
                return flags.overlap(flag, owner, &inputs.flags);
            }
            flag.maps_to.as_ref() == Some(&owner.parameter)
                && !is_given(owner)
                && owner.has_own_value(host)
        };
        offered
            .into_iter()
            .find(|flag| is_given(flag) && withheld.iter().any(|owner| overrides(flag, owner)))
    }
}

impl Flags {
    /// Whether the argument of `flag` replaces any of `owner`'s, or reaches its place from above.
    ///
    /// Two flags may name one argument, as `--text` and `--text-file` do, while `owner` is unset.
    fn overlap(&self, flag: &Flag, owner: &Flag, values: &Map<String, Value>) -> bool {
        let sent = values.get(&flag.name);
        let Some(value) = sent.filter(|_| !flag.local && !owner.local) else {
            return false;
        };
        let owned = values.get(&owner.name);
        let (keys, owner_keys) = (self.keys_of(flag.target()), self.keys_of(owner.target()));
        if let Some(below) = keys.strip_prefix(owner_keys.as_slice()) {
            return owned.is_some_and(|owned| reaches(owned, below, true));
        }
        let below = owner_keys.strip_prefix(keys.as_slice());
        below.is_some_and(|below| reaches(value, below, owned.is_some()))
    }
}

impl Flag {
    fn has_own_value(&self, host: &dyn Host) -> bool {
        let by_transform = self.transform.as_ref().and_then(|one| one.fallback());
        by_transform.is_some() || !matches!(self.fallback(host), Ok(None))
    }
}

/// Whether `value` has something at `keys`; `blocked` is the answer if a non-object is in the way.
///
/// Letter case is ignored, as servers written in Go ignore it.
fn reaches(value: &Value, keys: &[&str], blocked: bool) -> bool {
    match (keys.split_first(), value) {
        (None, _) => true,
        (Some((key, rest)), Value::Object(fields)) => fields
            .iter()
            .any(|(name, field)| name.eq_ignore_ascii_case(key) && reaches(field, rest, blocked)),
        (Some(_), _) => blocked,
    }
}
