//! Decides which parts of a server's configuration are credentials, to be masked in messages.

use stepgraph_schema::Endpoint;
use stepgraph_schema::mask::Masker;

use crate::http::Address;

/// Some hosts put the key in the URL's path. A segment this long is taken for one.
const MIN_KEY_IN_PATH: usize = 24;

pub(crate) fn masker_for(endpoint: &Endpoint) -> Masker {
    let mut masker = Masker::default();
    match endpoint {
        Endpoint::Stdio(stdio) => stdio.env.iter().for_each(|(_, value)| masker.add(value)),
        Endpoint::Http(http) => {
            add_header_secrets(&mut masker, &http.headers);
            add_url_secrets(&mut masker, &http.url);
        }
        _ => {}
    }
    masker
}

fn add_header_secrets(masker: &mut Masker, headers: &[(String, String)]) {
    for (_, value) in headers {
        masker.add(value);
        // What follows the scheme in `Bearer abc`.
        masker.add(value.split_once(' ').map_or("", |(_, token)| token));
    }
}

fn add_url_secrets(masker: &mut Masker, text: &str) {
    let Ok(address) = Address::parse(text) else {
        return masker.add(text.split_once('?').map_or("", |(_, query)| query));
    };
    address.add_secrets_to(masker);
    add_path_secrets(masker, &address);
}

pub(crate) fn add_path_secrets(masker: &mut Masker, address: &Address) {
    let segments = address.url().path().split('/');
    let keys = segments.filter(|segment| segment.len() >= MIN_KEY_IN_PATH);
    keys.for_each(|key| masker.add(key));
}
