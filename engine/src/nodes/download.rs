//! A download step: announce the link, fetch it, and renew it once if it has expired.

use std::borrow::Cow;

use serde_json::{Map, Value};
use stepgraph_schema::model::{self, Action, StepRef};

use super::source::{item_list, sources};
use super::target::{DEFAULT_NAME, output, target};
use super::transfer::{Fetched, Transfer};
use super::{Context, Decision, Input, Next, Node, advised, is_repeatable};
use crate::eval::{Scope, excerpt, text_of};
use crate::{Failure, FailureKind, Notice};

#[derive(Default)]
pub(crate) struct Download {
    transfer: Option<Box<Transfer>>,
    announced: bool,
    renewal: Renewal,
    /// The answer of the step that was asked again.
    renewed: Option<(StepRef, Value)>,
}

#[derive(Default)]
enum Renewal {
    #[default]
    Unused,
    /// A private copy of the link's step is at work, so no other reader of that step is disturbed.
    Asking {
        source: StepRef,
        node: Box<Node>,
        dead_link: Box<Failure>,
    },
    Used,
}

impl Download {
    pub(super) fn transfer(&mut self) -> Option<&mut Transfer> {
        self.transfer.as_deref_mut()
    }

    pub(super) fn reopen(&mut self) {
        self.announced = false;
        self.renewal = Renewal::Unused;
        self.transfer
            .iter_mut()
            .for_each(|transfer| transfer.reopen());
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        download: &model::Download,
        input: Input,
    ) -> Decision {
        if let Renewal::Asking { .. } = self.renewal {
            return self.ask(cx, download, input);
        }
        let url = match &self.transfer {
            Some(transfer) => transfer.url.clone(),
            None => link(&cx.scope, download)?,
        };
        if !std::mem::replace(&mut self.announced, true) {
            let job_id = cx.job.map(|job| text_of(job).into_owned());
            cx.notices.push(Notice::Link {
                step: cx.id,
                job_id,
                url: url.clone(),
            });
        }
        let Some(output) = output(&cx.scope, download.output_flag.as_deref()) else {
            return Ok(Next::Done(file_value(cx.job, Some(url), None)));
        };
        let transfer = match &mut self.transfer {
            Some(transfer) => transfer,
            none => {
                let target = target(cx, output, download.filename.as_ref(), DEFAULT_NAME.into())?;
                none.insert(Box::new(Transfer::new(url.clone(), target)))
            }
        };
        let renewed = self
            .renewed
            .as_ref()
            .map(|(source, value)| (*source, value));
        let headers = headers(
            &Scope {
                renewed,
                ..cx.scope
            },
            download,
        )?;
        match transfer.handle(cx, headers, input)? {
            Fetched::Pending(next) => Ok(next),
            Fetched::File { path, size } => Ok(Next::Done(file_value(
                cx.job,
                Some(url),
                Some((path, size)),
            ))),
            Fetched::DeadLink(failure) => self.start_renewal(cx, download, failure),
        }
    }

    fn start_renewal(
        &mut self,
        cx: &mut Context<'_>,
        download: &model::Download,
        dead_link: Box<Failure>,
    ) -> Decision {
        let askable = sources(cx, &download.url)
            .into_iter()
            .find_map(|(source, step)| match &step.action {
                Action::Call(call) if is_repeatable(call) => Some((source, Node::new(step)?)),
                _ => None,
            });
        let (Renewal::Unused, Some((source, node))) = (&self.renewal, askable) else {
            return Err(dead_link);
        };
        let cause = format!("{}; asking for a fresh link", dead_link.message);
        self.renewal = Renewal::Asking {
            source,
            node,
            dead_link,
        };
        Ok(cx.retry_at(cx.now, cause))
    }

    fn ask(&mut self, cx: &mut Context<'_>, download: &model::Download, input: Input) -> Decision {
        let Renewal::Asking {
            source,
            node,
            dead_link,
        } = &mut self.renewal
        else {
            return Ok(Next::WaitUntil(cx.now));
        };
        let source = *source;
        let step = cx.plan.resolve(cx.id, source).unwrap_or(cx.step);
        let explain = |mut failure: Box<Failure>| {
            failure.message = format!(
                "{}; then no fresh link came: {}",
                dead_link.message, failure.message
            );
            failure
        };
        let value = match node
            .handle(
                &mut Context {
                    step,
                    notices: cx.notices,
                    ..*cx
                },
                input,
            )
            .map_err(explain)?
        {
            Next::Done(value) => value,
            other => return Ok(other),
        };
        let url = fresh_link(cx, download, source, &value).map_err(explain)?;
        if let Some(transfer) = &mut self.transfer {
            transfer.url = url;
            transfer.reopen();
        }
        self.renewal = Renewal::Used;
        self.renewed = Some((source, value));
        Ok(Next::WaitUntil(cx.now))
    }
}

/// The link as the step would read it had `source` answered `value`.
fn fresh_link(
    cx: &Context<'_>,
    download: &model::Download,
    source: StepRef,
    value: &Value,
) -> Result<String, Box<Failure>> {
    let scope = Scope {
        renewed: Some((source, value)),
        ..cx.scope
    };
    let (Some(list), Some((index, _))) = (item_list(cx), scope.item) else {
        return link(&scope, download);
    };
    let (before, now) = (cx.scope.required(list)?, scope.required(list)?);
    let item = match (&*before, &*now) {
        (Value::Array(before), Value::Array(now)) => {
            now.get(index).filter(|_| before.len() == now.len())
        }
        (_, single) => Some(single),
    };
    let item =
        item.ok_or_else(|| super::failure(FailureKind::Download, "the list of items has changed"))?;
    link(
        &Scope {
            item: Some((index, item)),
            ..scope
        },
        download,
    )
}

fn link<'a>(scope: &Scope<'a>, download: &'a model::Download) -> Result<String, Box<Failure>> {
    let value = scope.evaluate(&download.url)?;
    match value.as_str().map(str::trim) {
        Some(url) if !url.is_empty() => Ok(url.to_owned()),
        _ => {
            let cause = format!(
                "`downloadURLField` gives {}, not a URL",
                excerpt(&value.to_string(), 200)
            );
            let advice = if value.is_array() {
                "Fetch a list with `forEach`."
            } else {
                "Check the path against the server's reply."
            };
            Err(advised(FailureKind::Failed, cause, advice))
        }
    }
}

fn headers<'a>(
    scope: &Scope<'a>,
    download: &'a model::Download,
) -> Result<Vec<(String, String)>, Box<Failure>> {
    let mut headers = Vec::new();
    for (name, template) in &download.headers {
        let value = scope.optional(template)?;
        headers.extend(
            value
                .as_deref()
                .map(text_of)
                .map(Cow::into_owned)
                .map(|value| (name.clone(), value)),
        );
    }
    Ok(headers)
}

/// The value of a download or a save.
pub(super) fn file_value(
    job: Option<&Value>,
    url: Option<String>,
    file: Option<(String, u64)>,
) -> Value {
    let (path, size) = file.unzip();
    let fields = [
        ("success", Some(Value::Bool(true))),
        ("jobId", job.cloned()),
        ("downloadUrl", url.map(Value::from)),
        ("output", path.map(Value::from)),
        ("size", size.map(Value::from)),
    ];
    let present = fields
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)));
    Value::Object(present.collect::<Map<_, _>>())
}
