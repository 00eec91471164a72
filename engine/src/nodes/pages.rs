//! A call that is repeated for each page of a list.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;
use stepgraph_schema::model::{self, Paginate};

use super::call::Call;
use super::{Context, Next, NodeInput, NodeResult, advised};
use crate::eval::{Scope, excerpt, text_of};
use crate::protocol::content;
use crate::{Failure, FailureKind};

pub(crate) struct Pages {
    pub(super) call: Call,
    items: Vec<Value>,
    pages: u32,
    cursor: Option<Value>,
    used_cursors: BTreeSet<String>,
    /// The top-level keys that good pages have had.
    known_keys: BTreeSet<String>,
}

impl Pages {
    pub(super) fn new(call: &model::Call) -> Self {
        Self {
            call: Call::new(call),
            items: Vec::new(),
            pages: 0,
            cursor: None,
            used_cursors: BTreeSet::new(),
            known_keys: BTreeSet::new(),
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        paging: &Paginate,
        input: NodeInput,
    ) -> NodeResult {
        let (cursor, count) = (&self.cursor, self.items.len() as u64);
        let turn_page = |arguments: &mut Value| {
            let Value::Object(arguments) = arguments else {
                return;
            };
            let place = match paging.next {
                Some(_) => cursor.clone(),
                // An offset in `args` is where the list starts.
                None => Some(
                    arguments
                        .get(&paging.arg)
                        .and_then(|start| text_of(start).parse::<u64>().ok())
                        .unwrap_or(0)
                        .saturating_add(count)
                        .into(),
                ),
            };
            arguments.extend(place.map(|place| (paging.arg.clone(), place)));
        };
        let mut page = match self.call.handle_with(cx, call, input, turn_page)? {
            Next::Done(page) => page,
            other => return Ok(other),
        };
        if self.take_page(cx.scope.with_reply(Some(&page)), paging)? {
            self.call = Call::new(call);
            return Ok(Next::WaitUntil(cx.now));
        }
        page["content"] = Value::Array(std::mem::take(&mut self.items));
        Ok(Next::Done(page))
    }

    /// Keeps the page's items, and tells whether there is another. A bad page changes nothing.
    fn take_page<'a>(
        &mut self,
        scope: Scope<'a>,
        paging: &'a Paginate,
    ) -> Result<bool, Box<Failure>> {
        let items = self.items_of(scope, paging)?;
        let cursor = paging
            .next
            .as_ref()
            .and_then(|next| scope.existing(next))
            .filter(|cursor| !matches!(&*text_of(cursor), "false" | "[]" | "{}"));
        let more = if paging.next.is_some() {
            cursor.is_some()
        } else {
            !items.is_empty()
        };
        if more && self.pages + 1 >= paging.max_pages {
            let cause = format!(
                "there are more pages than the limit of {} (`maxPages`)",
                paging.max_pages
            );
            return Err(advised(
                FailureKind::Failed,
                cause,
                "Raise `maxPages`, or ask for larger pages.",
            ));
        }
        if let Some(cursor) = cursor.as_deref().map(text_of)
            && !self.used_cursors.insert(cursor.to_string())
        {
            let cause = format!(
                "the server gave the cursor \"{}\" twice",
                excerpt(&cursor, 200)
            );
            return Err(advised(
                FailureKind::Failed,
                cause,
                "Check that `paginate.arg` is the tool's cursor argument.",
            ));
        }
        self.pages += 1;
        self.known_keys.extend(keys_of(scope).into_iter().flatten());
        self.items.extend(items);
        self.cursor = cursor.map(Cow::into_owned);
        Ok(more)
    }

    fn items_of<'a>(
        &self,
        scope: Scope<'a>,
        paging: &'a Paginate,
    ) -> Result<Vec<Value>, Box<Failure>> {
        match scope.required(&paging.items).map(Cow::into_owned) {
            Ok(Value::Array(items)) => Ok(items),
            Ok(Value::Null) => Ok(Vec::new()),
            Ok(other) => {
                let cause = format!(
                    "`paginate.items` gives {}, not a list",
                    excerpt(&other.to_string(), 200)
                );
                Err(advised(
                    FailureKind::Failed,
                    cause,
                    "Point it at the list in the reply.",
                ))
            }
            // Many servers leave an empty list out. A page with new keys is more likely an error.
            Err(_)
                if self.pages > 0
                    && keys_of(scope).is_some_and(|keys| keys.is_subset(&self.known_keys)) =>
            {
                Ok(Vec::new())
            }
            Err(missing) => Err(missing.into()),
        }
    }
}

/// The keys of the page, if its content is an object.
fn keys_of(scope: Scope<'_>) -> Option<BTreeSet<String>> {
    let page = content(scope.reply?, scope.rules);
    Some(page.as_object()?.keys().cloned().collect())
}
