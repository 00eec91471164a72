//! Plain HTTP calls: building the request, and what the response means.

mod body;
mod error_body;
mod request;
mod response;
mod url;

pub(crate) use body::{Body, Field};
pub use error_body::error_reason;
pub(crate) use request::{build, headers, next_page, upload_paths};
pub(crate) use response::{call_value, check_status, job_id, large_call_value, retry_after};
pub(crate) use url::{evaluate_url, join_path, next_link, query_value, set_query};
