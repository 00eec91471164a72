//! The routes of the demo's REST API.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::{Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::job::{FAILURE_MESSAGE, Job, Outcome};
use super::store::{Record, Status, Store};

type Response = hyper::Response<Vec<u8>>;

const ROUTES: &str = "POST /jobs, GET /jobs, GET /jobs/ID and POST /jobs/ID/cancel";

pub(super) struct Api<'a> {
    origin: &'a str,
    store: &'a RefCell<Store>,
    /// The first submit of each `Idempotency-Key`, and the job that it started.
    submits_by_key: RefCell<HashMap<HeaderValue, (Submit, Job)>>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Submit {
    sheet: String,
    outcome: Option<Outcome>,
    polls: Option<u32>,
    tag: Option<String>,
    /// Start the job, then close the connection without a response.
    #[serde(default)]
    drop_reply: bool,
}

impl<'a> Api<'a> {
    pub(super) fn new(origin: &'a str, store: &'a RefCell<Store>) -> Self {
        Self {
            origin,
            store,
            submits_by_key: RefCell::default(),
        }
    }

    /// An error means that the request gets no response.
    pub(super) fn handle(&self, request: &Request<Bytes>) -> io::Result<Response> {
        let (method, path) = (request.method().as_str(), request.uri().path());
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        match (method, segments.as_slice()) {
            ("POST", ["jobs"]) => self.submit(request),
            ("GET", ["jobs"]) => Ok(self.list(request.uri().query().unwrap_or_default())),
            ("GET", ["jobs", id]) => with_job(id, |job| Ok(self.update(job, Record::count_poll))),
            ("POST", ["jobs", id, "cancel"]) => {
                with_job(id, |job| Ok(self.update(job, Record::cancel)))
            }
            ("GET", ["jobs", id, "files", _]) => with_job(id, |job| {
                let csv = job.to_csv()?;
                Ok(response(StatusCode::OK, "text/csv; charset=utf-8", csv))
            }),
            _ => {
                let detail = format!("there is no {method} {path}; the API has {ROUTES}");
                Ok(problem(StatusCode::NOT_FOUND, &detail))
            }
        }
    }

    fn submit(&self, request: &Request<Bytes>) -> io::Result<Response> {
        let submit: Submit = match serde_json::from_slice(request.body()) {
            Ok(submit) => submit,
            Err(error) => return Ok(problem(StatusCode::BAD_REQUEST, &error.to_string())),
        };
        let key = request.headers().get("idempotency-key");
        let mut submits_by_key = self.submits_by_key.borrow_mut();
        match key.and_then(|key| submits_by_key.get(key)) {
            Some((first, job)) if *first == submit => return self.accepted(job.clone()),
            Some(_) => {
                let detail = "this Idempotency-Key was first sent with another body";
                return Ok(problem(StatusCode::UNPROCESSABLE_ENTITY, detail));
            }
            None => {}
        }
        let job = match Job::new(submit.sheet.clone(), submit.outcome, submit.polls) {
            Ok(job) => job,
            Err(rule) => return Ok(problem(StatusCode::BAD_REQUEST, &format!("sheet {rule}"))),
        };
        self.store.borrow_mut().record(job.clone()).tag = submit.tag.clone();
        if let Some(key) = key {
            submits_by_key.insert(key.clone(), (submit.clone(), job.clone()));
        }
        match submit.drop_reply {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => self.accepted(job),
        }
    }

    fn accepted(&self, job: Job) -> io::Result<Response> {
        let location = job.status_path().try_into().map_err(io::Error::other)?;
        let described = self.describe(self.store.borrow_mut().record(job));
        let mut response = json_response(StatusCode::ACCEPTED, &described);
        response.headers_mut().insert(LOCATION, location);
        Ok(response)
    }

    fn list(&self, query: &str) -> Response {
        let tag = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "tag");
        let tag = tag.as_ref().map(|(_, tag)| &**tag);
        let jobs: Vec<Value> = (self.store.borrow().records().iter())
            .filter(|record| tag.is_none() || record.tag.as_deref() == tag)
            .map(|record| self.describe(record))
            .collect();
        json_response(StatusCode::OK, &json!({"data": jobs}))
    }

    fn update(&self, job: Job, change: fn(&mut Record)) -> Response {
        let mut store = self.store.borrow_mut();
        let record = store.record(job);
        change(record);
        json_response(StatusCode::OK, &self.describe(record))
    }

    fn describe(&self, record: &Record) -> Value {
        let (job, status) = (&record.job, record.status());
        let mut described =
            json!({"id": job.to_string(), "sheet": job.node, "tag": record.tag, "status": status});
        match status {
            Status::Succeeded => {
                described["fileUrl"] = format!("{}{}", self.origin, job.file_path()).into();
            }
            Status::Failed => described["error"] = FAILURE_MESSAGE.into(),
            Status::Running | Status::Cancelled => {}
        }
        described
    }
}

fn with_job(segment: &str, handle: impl Fn(Job) -> io::Result<Response>) -> io::Result<Response> {
    let id = percent_decode_str(segment).decode_utf8_lossy();
    match Job::from_id(&id) {
        Some(job) => handle(job),
        None => {
            let detail = format!("there is no job `{id}`; POST /jobs gives a job's id");
            Ok(problem(StatusCode::NOT_FOUND, &detail))
        }
    }
}

/// An error in the format of RFC 9457.
pub(super) fn problem(status: StatusCode, detail: &str) -> Response {
    let body = json!({"status": status.as_u16(), "detail": detail});
    response(status, "application/problem+json", format!("{body}\n"))
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    response(status, "application/json", format!("{body}\n"))
}

fn response(status: StatusCode, media_type: &'static str, body: impl Into<Vec<u8>>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let media_type = HeaderValue::from_static(media_type);
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    response
}
