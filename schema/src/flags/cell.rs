//! What the rows of a batch need to know about a flag.

use std::borrow::Cow;

use serde_json::Value;

use super::kind::{boolean, scalar_text};
use super::{Flag, FlagKind, Transform};

impl Flag {
    /// Every name that it can be typed as.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let others = self.long.iter().chain(&self.aliases);
        std::iter::once(&self.name)
            .chain(others)
            .map(String::as_str)
    }

    /// Whether binding replaces its value by the content of the file that it names.
    pub(crate) fn loads_file(&self) -> bool {
        matches!(
            self.transform,
            Some(Transform::FileRead | Transform::FileBase64)
        )
    }

    /// The type that its text is read as, by its `type` or by its transform.
    pub(crate) fn text_kind(&self) -> FlagKind {
        match (&self.transform, self.kind) {
            (Some(Transform::ToInt64), FlagKind::Text) => FlagKind::Integer,
            (Some(Transform::Json | Transform::JsonOrYaml), FlagKind::Text) => FlagKind::Json,
            (_, kind) => kind,
        }
    }

    /// `value` after any transform that only parses it, so that its spellings compare equal.
    ///
    /// A file's content and an `enum_map` can change while the sheet stays the same.
    pub(crate) fn parsed<'a>(&self, value: &'a Value) -> Cow<'a, Value> {
        let parsed = match &self.transform {
            None if self.kind == FlagKind::Json => {
                (value.as_str()).and_then(|text| serde_json::from_str(text).ok())
            }
            None
            | Some(Transform::FileRead | Transform::FileBase64 | Transform::EnumMap { .. }) => None,
            Some(Transform::InvertBool) => {
                scalar_text(value).and_then(|text| Some(boolean(&text)?.into()))
            }
            Some(transform) => transform.apply(value.clone(), &()).ok(),
        };
        parsed.map_or(Cow::Borrowed(value), Cow::Owned)
    }
}
