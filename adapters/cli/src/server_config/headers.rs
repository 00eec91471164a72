//! Finding a header that cannot be sent before a job has been paid for.

use stepgraph_live::check_header;
use stepgraph_schema::model::{Action, Step, Template};
use stepgraph_schema::{Endpoint, Server};

use crate::error::Error;

pub(super) fn check_server(name: &str, server: &Server) -> Result<(), Error> {
    let Endpoint::Http(http) = &server.endpoint else {
        return Ok(());
    };
    let mut headers = http.headers.iter();
    headers.try_for_each(|(header, value)| check(header, value, &format!("the server `{name}`")))
}

/// Values with references are judged when they are sent.
pub(crate) fn check_downloads(steps: &[Step]) -> Result<(), Error> {
    steps.iter().try_for_each(|step| match &step.action {
        Action::ForEach(each) => check_downloads(&each.steps),
        Action::Download(download) => download.headers.iter().try_for_each(|(name, value)| {
            let literal = match value {
                Template::Literal(value) => value.as_str(),
                _ => None,
            };
            check(name, literal.unwrap_or_default(), "a download")
        }),
        Action::Call(_) | Action::Save(_) => Ok(()),
    })
}

fn check(name: &str, value: &str, owner: &str) -> Result<(), Error> {
    check_header(name, value).map_err(|fault| {
        Error::invalid(format!("for {owner}, {fault}")).advise("correct it; nothing was sent")
    })
}
