//! Sends one call or download, with the credentials that belong to each address on its way.

use stepgraph_engine::{Cause, Fault, Update};

use super::redirect::Redirects;
use super::{Api, has_placeholder};
use crate::http::{Address, Client, Request, Response};

/// Every address here is in its concealed form. Only [`Api::send`] puts credentials in one.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) client: &'a Client,
    pub(crate) api: Option<&'a Api>,
    /// If not, the API only restores the credentials that it had put in a link itself.
    pub(crate) sends_credentials: bool,
}

impl Route<'_> {
    /// The address that `full_url` makes of the API's URL.
    pub(crate) fn address(&self, full_url: impl FnOnce(&str) -> String) -> Result<Address, Fault> {
        let url = full_url(self.api.map_or("", |api| &api.url));
        if self.api.is_none() && url.starts_with(['/', '?']) {
            let message = "the URL is a path, and the step has no API; name one in its `server`";
            return Err(Fault::new(Cause::Unusable, message));
        }
        Address::parse(&url)
    }

    /// Sends the GET of a download and follows its redirects. Any status is a response.
    ///
    /// Also gives the request that the response answers, with only the credentials that may go there.
    pub(crate) async fn get(&self, request: Request) -> Result<(Response, Request), Fault> {
        self.follow(request, &mut Redirects::new(&[])).await
    }

    pub(super) async fn follow(
        &self,
        mut request: Request,
        redirects: &mut Redirects<'_>,
    ) -> Result<(Response, Request), Fault> {
        loop {
            let response = self.send_once(&request).await?;
            let Some(location) = redirects.location(&response) else {
                return Ok((response, request));
            };
            let next = response.redirect_target(&self.conceal(location.to_owned()))?;
            request = redirects.follow(request, response.status(), next)?;
            response.finish();
        }
    }

    async fn send_once(&self, request: &Request) -> Result<Response, Fault> {
        let address = request.address();
        if let Some(api) = self.api.filter(|api| api.owns(address)) {
            let sent = api.send(self.client, request, self.sends_credentials);
            return Ok(Box::pin(sent).await?.shown_at(address.clone()));
        }
        if has_placeholder(address.target()) {
            request.report(Update::Warning(format!(
                "a link to {} is sent without the API's credential that was in it; if that host \
                 belongs to the API, add it to `origins`",
                address.origin()
            )));
        }
        self.client.send_once(request).await
    }

    /// The data `text`, with a placeholder for each of the API's credentials.
    pub(crate) fn conceal(&self, mut text: String) -> String {
        if let Some(api) = self.api {
            api.echoes().conceal(&mut text);
        }
        text
    }

    /// The message `text`, without the API's credentials.
    pub(crate) fn mask(&self, text: &str) -> String {
        (self.api).map_or_else(|| text.to_owned(), |api| api.echoes().mask(text))
    }
}
