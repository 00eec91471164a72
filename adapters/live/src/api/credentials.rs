//! An API's origins, and the credentials that go to them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use percent_encoding::utf8_percent_encode;
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::mask::URL_RESERVED;
use stepgraph_schema::{Endpoint, Server};
use url::form_urlencoded;

use super::echo::{Echoes, Place, has_placeholder};
use crate::headers_helper::{Headers, HeadersHelper};
use crate::http::{Address, Client, Request, Response};

pub(crate) struct Api {
    name: String,
    /// Without its password and query, which have become `headers` and `query`.
    pub(super) url: String,
    /// Its own first.
    origins: Vec<Address>,
    headers: Vec<(String, String)>,
    /// Each name, and its `name=value` as it is sent.
    query: Vec<(String, String)>,
    helper: Option<HeadersHelper>,
    echoes: Mutex<Echoes>,
}

impl Api {
    pub(crate) fn new(name: &str, server: &Server) -> Result<Self, Fault> {
        let (url, headers, query, origins) = match &server.endpoint {
            Endpoint::Api(api) => (&api.url, &api.headers, &api.query[..], &api.origins[..]),
            Endpoint::Http(http) => (&http.url, &http.headers, &[][..], &[][..]),
            _ => {
                let message = format!("`{name}` is a program, which takes no HTTP calls");
                return Err(Fault::new(Cause::Unusable, message));
            }
        };
        let parse = |url: &String| Address::parse(url).map_err(|fault| label(name, fault));
        let address = parse(url)?;
        let (path, own_query) = address.path_and_query();
        let encode = |text| utf8_percent_encode(text, URL_RESERVED);
        let configured = query.iter();
        let configured =
            configured.map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let pairs = own_query.split('&').map(str::to_owned).chain(configured);

        let basic = address.basic_auth();
        let basic = basic.map(|value| ("Authorization".to_owned(), value));
        let headers: Vec<_> = basic.into_iter().chain(headers.iter().cloned()).collect();
        let origins = [url].into_iter().chain(origins).map(parse);
        let origins = origins.collect::<Result<Vec<_>, _>>()?;

        let mut echoes = Echoes::new(&origins);
        echoes.add_url(&address);
        for (name, value) in &headers {
            echoes.add(Place::Header, name, value);
        }
        let add_pair = |pair: String| {
            let (name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
            echoes.add(Place::Query, &name, &value);
            Some((name.into_owned(), pair))
        };
        let query = pairs.filter_map(add_pair).collect();
        Ok(Self {
            name: name.to_owned(),
            url: address.origin() + path,
            origins,
            headers,
            query,
            helper: HeadersHelper::of(server),
            echoes: Mutex::new(echoes),
        })
    }

    pub(crate) fn owns(&self, address: &Address) -> bool {
        self.origins.iter().any(|own| own.same_origin(address))
    }

    /// Whether `url` has the placeholder of a credential that is known so far.
    pub(crate) fn has_echoed(&self, url: &str) -> bool {
        self.echoes().restore(url) != url
    }

    pub(crate) fn has_helper(&self) -> bool {
        self.helper.is_some()
    }

    pub(super) fn echoes(&self) -> MutexGuard<'_, Echoes> {
        self.echoes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends `request`, whose address the API [`owns`](Self::owns), without following redirects.
    ///
    /// A request that was refused with a 401 did not run, so it is sent once more if a helper
    /// can give new headers.
    pub(super) async fn send(
        &self,
        client: &Client,
        request: &Request,
        with_credentials: bool,
    ) -> Result<Response, Fault> {
        let is_needed = with_credentials || has_placeholder(&request.address().to_text());
        let Some(helper) = self.helper.as_ref().filter(|_| is_needed) else {
            let request = self.authorize(request, &[], with_credentials)?;
            return client.send_once(&request).await;
        };
        let send = async |refused: Option<&Headers>| {
            let headers = helper.headers(refused, request).await;
            let headers = headers.map_err(|fault| label(&self.name, fault))?;
            for (name, value) in headers.iter() {
                self.echoes().add(Place::Header, name, value);
            }
            let request = self.authorize(request, &headers, with_credentials)?;
            Ok::<_, Fault>((client.send_once(&request).await?, headers))
        };
        let (response, headers) = send(None).await?;
        if response.status() != 401 {
            return Ok(response);
        }
        response.finish();
        Ok(send(Some(&headers)).await?.0)
    }

    fn authorize(
        &self,
        request: &Request,
        from_helper: &[(String, String)],
        with_credentials: bool,
    ) -> Result<Request, Fault> {
        let mut address = Address::parse(&self.echoes().restore(&request.address().to_text()))?;
        if !self.owns(&address) {
            let message = format!("{} has a credential in its host", request.address());
            return Err(Fault::new(Cause::Unusable, message));
        }
        let mut request = request.clone();
        if with_credentials {
            let present: Vec<_> = address.url().query_pairs().into_owned().collect();
            for (name, pair) in &self.query {
                if present.iter().all(|(other, _)| other != name) {
                    address = address.with_query_pair(pair)?;
                }
            }
            for (name, value) in self.headers.iter().chain(from_helper) {
                request = request.api_header(name, value);
            }
        }
        Ok(request.at(address))
    }
}

fn label(name: &str, fault: Fault) -> Fault {
    Fault::new(fault.cause, format!("for the API `{name}`, {fault}"))
}
