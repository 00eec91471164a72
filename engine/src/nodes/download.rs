//! A download step: announce the link, fetch it, and renew it once if it has expired.

use std::borrow::Cow;

use serde_json::{Map, Value};
use stepgraph_schema::model;

use super::link::{link, newest_link};
use super::source::renewable;
use super::target::{DEFAULT_NAME, output, target};
use super::transfer::{Fetched, Transfer};
use super::{Context, Decision, Input, Next, Node};
use crate::eval::{Scope, text_of};
use crate::{Failure, Notice, StepId};

#[derive(Default)]
pub(crate) struct Download {
    /// Read and announced once, and again after a resume.
    url: Option<String>,
    transfer: Option<Box<Transfer>>,
    renewal: Renewal,
}

#[derive(Default)]
enum Renewal {
    #[default]
    Unused,
    /// A private copy of the link's step is at work, so that step stays done for its readers.
    Asking {
        source: StepId,
        node: Box<Node>,
        dead_link: Box<Failure>,
    },
    Answered {
        dead_link: Box<Failure>,
    },
    Used,
}

impl Download {
    pub(super) fn transfer(&mut self) -> Option<&mut Transfer> {
        self.transfer.as_deref_mut()
    }

    pub(super) fn reopen(&mut self) {
        self.url = None;
        self.renewal = Renewal::Unused;
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        download: &model::Download,
        input: Input,
    ) -> Decision {
        match &mut self.renewal {
            Renewal::Asking {
                source,
                node,
                dead_link,
            } => {
                let source = *source;
                let next = ask(cx, source, node, input)
                    .map_err(|failure| unrenewed(dead_link, failure))?;
                let Next::Done(value) = next else {
                    return Ok(next);
                };
                self.renewal = Renewal::Answered {
                    dead_link: dead_link.clone(),
                };
                Ok(Next::Renewed(source, value))
            }
            Renewal::Answered { dead_link } => {
                let url =
                    newest_link(cx, download).map_err(|failure| unrenewed(dead_link, failure))?;
                self.point_at(url);
                self.renewal = Renewal::Used;
                self.fetch(cx, download, input)
            }
            Renewal::Unused | Renewal::Used => self.fetch(cx, download, input),
        }
    }

    fn fetch(
        &mut self,
        cx: &mut Context<'_>,
        download: &model::Download,
        input: Input,
    ) -> Decision {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => self.announce(cx, download)?,
        };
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
        let headers = headers(&cx.scope, download)?;
        match transfer.handle(cx, headers, input)? {
            Fetched::Pending(next) => Ok(next),
            Fetched::File { path, size } => Ok(Next::Done(file_value(
                cx.job,
                Some(url),
                Some((path, size)),
            ))),
            Fetched::DeadLink(failure) => self.renew(cx, download, &url, failure),
        }
    }

    fn announce(
        &mut self,
        cx: &mut Context<'_>,
        download: &model::Download,
    ) -> Result<String, Box<Failure>> {
        let url = link(&cx.scope, download)?;
        let job_id = cx.job.map(|job| text_of(job).into_owned());
        cx.notices.push(Notice::Link {
            step: cx.id,
            job_id,
            url: url.clone(),
        });
        self.point_at(url.clone());
        Ok(url)
    }

    fn point_at(&mut self, url: String) {
        if let Some(transfer) = &mut self.transfer {
            transfer.url.clone_from(&url);
            transfer.reopen();
        }
        self.url = Some(url);
    }

    fn renew(
        &mut self,
        cx: &mut Context<'_>,
        download: &model::Download,
        url: &str,
        dead_link: Box<Failure>,
    ) -> Decision {
        let cause = format!("{}; getting a fresh link", dead_link.message);
        if let Renewal::Used = self.renewal {
            return Err(dead_link);
        }
        // Another download may have asked already, and one answer serves a whole list.
        if let Some(newer) = newest_link(cx, download)
            .ok()
            .filter(|newest| newest != url)
        {
            self.point_at(newer);
        } else if let Some(source) = renewable(cx, &download.url, url)
            && let Some(node) = cx.plan.step(source).and_then(Node::new)
        {
            self.renewal = Renewal::Asking {
                source,
                node,
                dead_link,
            };
        } else {
            return Err(dead_link);
        }
        Ok(cx.retry_at(cx.now, cause))
    }
}

/// Lets `node` act as the step `source` would, under this step's name.
fn ask(cx: &mut Context<'_>, source: StepId, node: &mut Node, input: Input) -> Decision {
    let mut as_source = Context {
        step: cx.plan.step(source).unwrap_or(cx.step),
        scope: cx.scopes.of(source),
        notices: cx.notices,
        claims: cx.claims,
        ..*cx
    };
    node.handle(&mut as_source, input)
}

fn unrenewed(dead_link: &Failure, mut failure: Box<Failure>) -> Box<Failure> {
    failure.message = format!("{dead_link}; then no fresh link came: {failure}");
    failure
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
