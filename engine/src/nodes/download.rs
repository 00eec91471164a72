//! Fetching a link into a file, and renewing the link while it does not work.
//!
//! A download step does this, and so does a save of a `resource_link`.

use serde_json::{Map, Value};

use super::link::Link;
use super::retry::RetryState;
use super::source::{item_list, renewable};
use super::target::{DEFAULT_NAME, output, target};
use super::transfer::{DOWNLOAD_ATTEMPTS, Transfer, TransferOutcome, without_data};
use super::{Context, Next, Node, NodeInput, NodeResult, Purpose};
use crate::eval::text_of;
use crate::report::FailureOrigin;
use crate::rules::Rules;
use crate::time::Millis;
use crate::{Failure, Notice, StepId, Target};

#[derive(Default)]
pub(crate) struct Download {
    /// Read and announced once, and again after a resume.
    url: Option<String>,
    transfer: Option<Box<Transfer>>,
    renewal: Option<Renewal>,
    /// A fresh link has come since the step began or was resumed.
    was_renewed: bool,
    /// Counts the links that were missing or refused.
    retries: RetryState,
    /// The step failed on its link, so a resume begins by asking for another.
    link_failed: bool,
}

struct Renewal {
    source: StepId,
    /// A private copy of the link's step, so that step stays done for its readers. `None` once it
    /// has answered.
    node: Option<Box<Node>>,
    /// What was wrong with the last link. `None` if it has not been tried since a resume.
    problem: Option<Box<Failure>>,
}

impl Download {
    /// For a link that has been read already.
    pub(super) fn of_link(url: String, target: Target) -> Self {
        Self {
            transfer: Some(Box::new(Transfer::new(url.clone(), target))),
            url: Some(url),
            ..Self::default()
        }
    }

    pub(super) fn is_polling(&self) -> bool {
        let node = self
            .renewal
            .as_ref()
            .and_then(|renewal| renewal.node.as_ref());
        node.is_some_and(|node| node.is_polling())
    }

    pub(super) fn transfer(&mut self) -> Option<&mut Transfer> {
        self.transfer.as_deref_mut()
    }

    pub(super) fn reopen(&mut self, link: Link<'_>, rules: &Rules) {
        let mut transfer = self.transfer.take();
        transfer.iter_mut().for_each(|transfer| transfer.reopen());
        *self = Self {
            url: self.url.take().filter(|_| matches!(link, Link::Block(_))),
            transfer,
            link_failed: self.link_failed && rules.retries_links,
            ..Self::default()
        };
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        link: Link<'_>,
        input: NodeInput,
    ) -> NodeResult {
        if std::mem::take(&mut self.link_failed) {
            let failed = self.transfer.as_ref().map(|transfer| &transfer.url);
            match link.newest_url(cx) {
                Ok(newer) if failed != Some(&newer) => self.set_url(cx, link, newer),
                _ => _ = self.start_renewal(cx, link, None),
            }
        }
        let Some(mut renewal) = self.renewal.take() else {
            return self.fetch(cx, link, input);
        };
        let Some(node) = &mut renewal.node else {
            self.was_renewed = true;
            return match (link.newest_url(cx), renewal.problem) {
                (Ok(url), _) => {
                    self.set_url(cx, link, url);
                    self.fetch(cx, link, input)
                }
                (Err(_), None) => self.fetch(cx, link, input),
                (Err(missing), Some(_)) if self.url.is_none() => self.retry(cx, link, missing),
                (Err(missing), Some(problem)) => self.retry(cx, link, chain(&problem, missing)),
            };
        };
        let source = cx.plan.step(renewal.source).unwrap_or(cx.step);
        let result = cx.run_as(source, cx.scopes.of(renewal.source), node, input);
        let next = match (result, &renewal.problem) {
            (Ok(Next::Done(value)), _) => {
                renewal.node = None;
                Next::Renewed(renewal.source, value.into_value())
            }
            (Ok(next), _) => next,
            // The old link may work by now, and it is all that there is.
            (Err(failure), None) => return Ok(cx.retry_at(cx.now, failure.message)),
            (Err(failure), Some(problem)) => return Err(chain(problem, failure)),
        };
        self.renewal = Some(renewal);
        Ok(next)
    }

    fn fetch(&mut self, cx: &mut Context<'_>, link: Link<'_>, input: NodeInput) -> NodeResult {
        let url = match self
            .url
            .clone()
            .map_or_else(|| link.url(&cx.scope, item_list(cx)), Ok)
        {
            Ok(url) => url,
            Err(missing) => return self.retry(cx, link, missing),
        };
        if self.url.is_none() {
            self.set_url(cx, link, url.clone());
        }
        let Some(output) = output(&cx.scope, link.output_flag()) else {
            return Ok(Next::Done(file_value(cx.job, Some(url), None).into()));
        };
        // A path is claimed only once the request can leave, so that a resume does not claim another.
        if let Some(next) = link
            .named_api()
            .and_then(|api| cx.await_permit(api, Purpose::Fetch))
        {
            return Ok(next);
        }
        let transfer = match &mut self.transfer {
            Some(transfer) => transfer,
            none => {
                let target = target(cx, output, link.filename(), DEFAULT_NAME.into())?;
                none.insert(Box::new(Transfer::new(url.clone(), target)))
            }
        };
        let request = link.request(&cx.scope, &transfer.url, &transfer.target)?;
        let result = match transfer.handle(cx, request, input) {
            TransferOutcome::Pending(next) => Ok(next),
            TransferOutcome::File { path, size } => {
                let url = Some(without_data(&url));
                Ok(Next::Done(
                    file_value(cx.job, url, Some((path, size))).into(),
                ))
            }
            TransferOutcome::Refused(problem) if cx.scope.rules.retries_links => {
                self.retry(cx, link, problem)
            }
            TransferOutcome::Refused(problem) | TransferOutcome::Unreachable(problem) => {
                self.renew_once(cx, link, problem)
            }
            TransferOutcome::Failed(failure) => Err(failure),
        };
        self.link_failed = result
            .as_ref()
            .is_err_and(|failure| failure.origin != FailureOrigin::Local);
        result
    }

    /// Points the transfer at `url`, and announces it if it is the step's first.
    fn set_url(&mut self, cx: &mut Context<'_>, link: Link<'_>, url: String) {
        if self.url.is_none() {
            let is_saved = output(&cx.scope, link.output_flag()).is_some();
            cx.notify(Notice::Link {
                step: cx.id,
                job_id: cx.job.map(|job| text_of(job).into_owned()),
                url: if is_saved {
                    without_data(&url)
                } else {
                    url.clone()
                },
            });
        }
        if let Some(transfer) = &mut self.transfer {
            transfer.url.clone_from(&url);
            transfer.reopen();
        }
        self.url = Some(url);
    }

    /// Uses up an attempt on a link that is missing or refused, and gets a fresh one if it can.
    fn retry(&mut self, cx: &mut Context<'_>, link: Link<'_>, problem: Box<Failure>) -> NodeResult {
        let is_missing = self.url.is_none();
        if !cx.scope.rules.retries_links
            || (is_missing && problem.origin != FailureOrigin::MissingValue)
        {
            return Err(problem);
        }
        let cause = format!("{}; getting a fresh link", problem.message);
        if self.take_newer_url(cx, link) {
            return Ok(cx.retry_at(cx.now, cause));
        }
        if !self
            .retries
            .allow_another(&cx.step.retry, DOWNLOAD_ATTEMPTS)
        {
            return Err(self.retries.give_up(problem));
        }
        match self.start_renewal(cx, link, Some(problem.clone())) {
            // An expired link is the usual case, and waiting does not help with that.
            true if !self.was_renewed && !is_missing => Ok(cx.retry_at(cx.now, cause)),
            true => Ok(self.retries.pause(cx, cause, Millis(0))),
            false if is_missing => Err(problem),
            // The file may reach its storage a moment after its link was given out.
            false => Ok(self.retries.pause(cx, problem.message, Millis(0))),
        }
    }

    fn renew_once(
        &mut self,
        cx: &mut Context<'_>,
        link: Link<'_>,
        problem: Box<Failure>,
    ) -> NodeResult {
        let may_renew = matches!(link, Link::Url(_)) || cx.scope.rules.retries_links;
        let is_renewed = may_renew
            && !self.was_renewed
            && (self.take_newer_url(cx, link)
                || self.start_renewal(cx, link, Some(problem.clone())));
        if !is_renewed {
            return Err(problem);
        }
        let cause = format!("{}; getting a fresh link", problem.message);
        Ok(cx.retry_at(cx.now, cause))
    }

    /// Another download may have asked already, and one answer serves a whole list.
    fn take_newer_url(&mut self, cx: &mut Context<'_>, link: Link<'_>) -> bool {
        match link.newest_url(cx) {
            Ok(newer) if self.url.as_ref() != Some(&newer) => {
                self.set_url(cx, link, newer);
                true
            }
            _ => false,
        }
    }

    /// False if no step that gave the link is safe to repeat.
    fn start_renewal(
        &mut self,
        cx: &Context<'_>,
        link: Link<'_>,
        problem: Option<Box<Failure>>,
    ) -> bool {
        let url = self.transfer.as_ref().map(|transfer| transfer.url.as_str());
        self.renewal = renewable(cx, link.template(), url).and_then(|source| {
            Some(Renewal {
                source,
                node: Some(Node::new(cx.plan.step(source)?)?),
                problem,
            })
        });
        self.renewal.is_some()
    }
}

fn chain(problem: &Failure, mut failure: Box<Failure>) -> Box<Failure> {
    failure.message = format!("{problem}; then no fresh link came: {failure}");
    failure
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
