//! A call that is repeated for each page of a list.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;
use stepgraph_schema::model::{self, Paginate, is_web_url};

use super::call::Call;
use super::{Context, Next, NodeInput, NodeResult, Purpose, Reopen, advised};
use crate::eval::{LARGE, LazyJson, Scope, excerpt, text_of};
use crate::plan::template_json;
use crate::protocol::{CALL_KEYS, content, has_error, http};
use crate::{Failure, FailureKind, Request};

pub(crate) struct Pages {
    pub(super) call: Call,
    /// The items of each page that had any, as text.
    chunks: Vec<LazyJson>,
    count: u64,
    pages: u32,
    cursor: Option<Value>,
    /// Where an HTTP call's first page came from.
    first_url: String,
    used_cursors: BTreeSet<String>,
    /// The top-level keys that good pages have had.
    known_keys: BTreeSet<String>,
}

impl Pages {
    pub(super) fn new(call: &model::Call) -> Self {
        Self {
            call: Call::new(Purpose::of(call)),
            chunks: Vec::new(),
            count: 0,
            pages: 0,
            cursor: None,
            first_url: String::new(),
            used_cursors: BTreeSet::new(),
            known_keys: BTreeSet::new(),
        }
    }

    /// A page that is fetched by its URL is a GET, whatever the first one was.
    fn purpose(&self, call: &model::Call) -> Purpose {
        let by_url = call
            .paginate
            .as_ref()
            .is_some_and(|pages| pages.arg.is_none());
        match call.http() {
            Some(http) if by_url && self.pages > 0 && http.method != "GET" => Purpose::Fetch,
            _ => Purpose::of(call),
        }
    }

    pub(super) fn reopen(&mut self, call: &model::Call, reopen: Reopen) {
        self.call.reopen(self.purpose(call), reopen);
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        paging: &Paginate,
        input: NodeInput,
    ) -> NodeResult {
        let (cursor, count, first_url) = (&self.cursor, self.count, &self.first_url);
        let turn_page = |cx: &Context<'_>| {
            if let (None, Some(http), Some(url)) = (&paging.arg, call.http(), cursor) {
                // A redirect may have led the first page to another origin.
                let own_url = match cx.request(cx.scope, call)? {
                    Request::Http(first) if is_web_url(&first.url) => first.url.clone(),
                    _ => first_url.clone(),
                };
                let call = http::next_page(&cx.scope, http, &text_of(url), &own_url)?;
                return Ok(Request::Http(call.into()));
            }
            let mut request = cx.request(cx.scope, call)?;
            let Some(arg) = &paging.arg else {
                return Ok(request);
            };
            let place = match paging.next {
                Some(_) => cursor.clone(),
                // An offset in the request is where the list starts.
                None => {
                    let start = request.argument(arg).and_then(|start| start.parse().ok());
                    Some(count.saturating_add(start.unwrap_or(0)).into())
                }
            };
            if let Some(place) = place {
                request.set_argument(arg, place, cx.scope.seed);
            }
            Ok(request)
        };
        let page = match self.call.handle_with(cx, call, input, turn_page)? {
            Next::Done(page) => page.into_value(),
            other => return Ok(other),
        };
        if self.take_page(cx.scope.with_reply(Some(&page)), call, paging)? {
            if self.pages == 1 {
                self.first_url = page["raw"]["url"].as_str().unwrap_or_default().to_owned();
            }
            self.call = Call::new(self.purpose(call));
            return Ok(Next::WaitUntil(cx.now));
        }
        let chunks = std::mem::take(&mut self.chunks);
        Ok(Next::Done(with_items(page, chunks).into()))
    }

    /// Keeps the page's items, and tells whether there is another. A bad page changes nothing.
    fn take_page<'a>(
        &mut self,
        scope: Scope<'a>,
        call: &model::Call,
        paging: &'a Paginate,
    ) -> Result<bool, Box<Failure>> {
        let is_http = call.http().is_some();
        let items = self.items_of(scope, paging, is_http)?;
        let cursor = next_cursor(scope, paging, is_http)?;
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
        if let Some(cursor) = cursor.as_ref().map(text_of)
            && !self.used_cursors.insert(cursor.to_string())
        {
            let cause = format!(
                "the server gave the cursor \"{}\" twice",
                excerpt(&cursor, 200)
            );
            return Err(advised(
                FailureKind::Failed,
                cause,
                "Check that `paginate.arg` is the argument that takes the cursor.",
            ));
        }
        self.pages += 1;
        self.known_keys.extend(keys_of(scope).into_iter().flatten());
        self.count += items.len() as u64;
        if !items.is_empty() {
            self.chunks
                .push(LazyJson::from(Value::Array(items)).packed());
        }
        self.cursor = cursor;
        Ok(more)
    }

    /// APIs leave an empty list out, even on the first page. An error is no empty page, and rows
    /// under another key point to a wrong path.
    fn is_empty_http_page(&self, scope: Scope<'_>, paging: &Paginate) -> bool {
        let page = scope.reply.map(|page| &page["content"]);
        page.is_some_and(|page| page.is_object() && !has_error(page))
            && !(self.count == 0 && has_rows(scope, paging))
    }

    fn items_of<'a>(
        &self,
        scope: Scope<'a>,
        paging: &'a Paginate,
        is_http: bool,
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
            Err(_) if is_http && self.is_empty_http_page(scope, paging) => Ok(Vec::new()),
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

/// The value of the last page, with the items of all pages as its `content`.
fn with_items(mut page: Value, chunks: Vec<LazyJson>) -> LazyJson {
    let length = |chunk: &LazyJson| match chunk {
        LazyJson::Packed(text) => text.len(),
        _ => 0,
    };
    let is_large = chunks.iter().map(length).sum::<usize>() >= LARGE;
    let items = LazyJson::Chunks(chunks.into());
    if !is_large {
        page["content"] = items.to_value();
        return page.into();
    }
    let [text, raw] = ["text", "raw"].map(|key| LazyJson::from(page[key].take()).packed());
    LazyJson::object(CALL_KEYS.into_iter().zip([items, text, raw]))
}

/// The keys of the page, if its content is an object.
fn keys_of(scope: Scope<'_>) -> Option<BTreeSet<String>> {
    let page = content(scope.reply?, scope.rules);
    Some(page.as_object()?.keys().cloned().collect())
}

/// Deeper down, lists are often metadata, so only one of the name that `items` ends in counts.
fn has_rows(scope: Scope<'_>, paging: &Paginate) -> bool {
    let Some(content) = scope.reply.map(|page| &page["content"]) else {
        return false;
    };
    let path = template_json(&paging.items);
    let name = path.as_str().and_then(|path| path.rsplit('.').next());
    let mut fields = content
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    fields.any(|field| field[0].is_object()) || name.is_some_and(|name| has_list(content, name))
}

fn has_list(value: &Value, name: &str) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    fields.any(|(key, field)| {
        key.eq_ignore_ascii_case(name) && field.get(0).is_some() || has_list(field, name)
    })
}

/// The next page's cursor or URL, unless this page is the last.
fn next_cursor<'a>(
    scope: Scope<'a>,
    paging: &'a Paginate,
    is_http: bool,
) -> Result<Option<Value>, Box<Failure>> {
    let Some((next, cursor)) = paging
        .next
        .as_ref()
        .and_then(|next| Some((next, scope.existing(next)?)))
    else {
        return Ok(None);
    };
    Ok(match &*text_of(&cursor) {
        "false" | "[]" | "{}" => None,
        // Salesforce gives its cursor in a header, and this text after the last page.
        "null" if is_http => None,
        links if paging.arg.is_none() && links.starts_with('<') => {
            http::next_link(links, scope.reply)?.map(Value::from)
        }
        _ if paging.arg.is_none() => Some(http::evaluate_url(&scope, next, None)?.into()),
        _ => Some(Value::clone(&cursor)),
    })
}
