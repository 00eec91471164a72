//! From a step's `url` to the one that is sent, with every value kept in its place.

use serde_json::Value;
use stepgraph_schema::model::{Part, Reference, Root, Template, is_web_url};

use crate::eval::{Scope, excerpt, exists, text_of, unwrap_single};
use crate::nodes::{CORRECT_THE_ENVELOPE, advised, missing_value};
use crate::secrets::percent_encode;
use crate::{Failure, FailureKind};

/// An http or https URL, or a path that starts with `/` or `?`.
///
/// `list` is the template of the for-each around the step, if there is one.
pub(crate) fn evaluate_url<'a>(
    scope: &Scope<'a>,
    template: &'a Template,
    list: Option<&'a Template>,
) -> Result<String, Box<Failure>> {
    let url = match template {
        Template::First(choices) if let Some((last, others)) = choices.split_last() => {
            let found = others
                .iter()
                .find(|choice| scope.existing(choice).is_some());
            return evaluate_url(scope, found.unwrap_or(last), list);
        }
        Template::Literal(path) => text_of(path).trim().to_owned(),
        Template::Text(parts) => interpolate(scope, parts, list)?,
        _ => {
            let mut base = None;
            template.visit(&mut |reference| base = base.take().or(base_of(scope, reference, list)));
            resolve(&*scope.evaluate(template)?, base)?
        }
    };
    let url = url.split('#').next().unwrap_or_default();
    Ok(match is_web_url(url) || url.starts_with(['/', '?']) {
        true => url.to_owned(),
        false => format!("/{url}"),
    })
}

fn interpolate<'a>(
    scope: &Scope<'a>,
    parts: &'a [Part],
    list: Option<&'a Template>,
) -> Result<String, Box<Failure>> {
    let mut url = String::new();
    let mut values = Vec::new();
    for (position, part) in parts.iter().enumerate() {
        let text = || scope.interpolate(std::slice::from_ref(part));
        match part {
            Part::Reference {
                reference,
                percent_encode: false,
            } if position == 0 => {
                text()?;
                url = resolve(&*scope.read(reference)?, base_of(scope, reference, list))?;
            }
            Part::Reference {
                reference,
                percent_encode: true,
            } => {
                text()?;
                values.push((url.len(), reference));
                let value = scope.read(reference)?;
                url += &percent_encode(&text_of(unwrap_single(&value)), scope.seed);
            }
            _ => url += &text()?,
        }
    }
    for (start, reference) in values {
        check_segment(&url, start, reference)?;
    }
    Ok(url)
}

/// Servers read an empty segment, `.` and `..` as another path, however they are encoded.
fn check_segment(url: &str, start: usize, reference: &Reference) -> Result<(), Box<Failure>> {
    let (before, after) = url.split_at_checked(start).unwrap_or((url, ""));
    let head = before.rsplit('/').next().unwrap_or_default();
    let tail = after.split(['/', '?', '#']).next().unwrap_or_default();
    let segment = format!("{head}{tail}");
    let cause = format!(
        "{} is \"{tail}\", which would change the URL's path",
        reference.text
    );
    match &*segment {
        _ if before.contains('?') => Ok(()),
        "" => Err(missing_value(cause)),
        "." | ".." => Err(advised(FailureKind::Failed, cause, "Use another value.")),
        _ => Ok(()),
    }
}

/// The URL with `rel="next"` in the `Link` header of `page`, as RFC 8288 writes it.
pub(crate) fn next_link(links: &str, page: Option<&Value>) -> Result<Option<String>, Box<Failure>> {
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, value)| {
            let mut relations = value.split([' ', '"', ',']);
            name.trim().eq_ignore_ascii_case("rel")
                && relations.any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    let next = links.find(|(_, parameters)| parameters.split(';').any(is_next));
    let base = page.and_then(|page| page["raw"]["url"].as_str().map(str::to_owned));
    next.map(|(url, _)| resolve(&url.into(), base)).transpose()
}

/// A URL that a value gives. A relative one is resolved against the request that gave it.
fn resolve(value: &Value, base: Option<String>) -> Result<String, Box<Failure>> {
    let value = unwrap_single(value);
    let cause = || {
        format!(
            "`url` gives {}, not a URL",
            excerpt(&value.to_string(), 200)
        )
    };
    let url = match value {
        _ if !exists(value) => return Err(missing_value(cause())),
        Value::String(url) => url.trim(),
        Value::Array(_) => {
            return Err(advised(
                FailureKind::Failed,
                cause(),
                "Fetch a list with `forEach`.",
            ));
        }
        _ => return Err(advised(FailureKind::Failed, cause(), CORRECT_THE_ENVELOPE)),
    };
    if is_web_url(url) {
        return Ok(url.to_owned());
    }
    let resolved = match base {
        Some(base) => url::Url::parse(&base).and_then(|base| base.join(url)),
        None => url::Url::parse(url),
    };
    match resolved {
        Ok(url) if is_web_url(url.as_str()) => Ok(url.into()),
        Err(url::ParseError::RelativeUrlWithoutBase) => Ok(url.to_owned()),
        _ => {
            let cause = format!("\"{}\" is not an http or https URL", excerpt(url, 200));
            Err(advised(FailureKind::Failed, cause, CORRECT_THE_ENVELOPE))
        }
    }
}

/// The URL of the HTTP call whose reply `reference` reads.
fn base_of<'a>(
    scope: &Scope<'a>,
    reference: &'a Reference,
    list: Option<&'a Template>,
) -> Option<String> {
    let root = scope.outline(&reference.root)?;
    let call = root.get(0).unwrap_or(root);
    let mut base = call["raw"]["url"].as_str().map(str::to_owned);
    if let (Root::Item, Some(list)) = (&reference.root, list) {
        list.visit(&mut |reference| base = base.take().or(base_of(scope, reference, None)));
    }
    base.filter(|base| is_web_url(base))
}

/// `url` itself if it is absolute, and else `url` under `api_url`, whose own query is kept.
pub(crate) fn join_path(api_url: &str, url: &str) -> String {
    if is_web_url(url) {
        return url.to_owned();
    }
    let (base, own_query) = api_url.split_once('?').unwrap_or((api_url, ""));
    let base = if url.starts_with('?') {
        base
    } else {
        base.trim_end_matches('/')
    };
    let separator = match (own_query, url.contains('?')) {
        ("", _) => "",
        (_, true) => "&",
        (_, false) => "?",
    };
    format!("{base}{url}{separator}{own_query}")
}

/// Gives the query parameter `name` these values, in place of any that it has.
pub(crate) fn set_query(url: &mut String, name: &str, values: &[String], seed: u64) {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let is_other = |pair: &&str| {
        let mut parsed = url::form_urlencoded::parse(pair.as_bytes());
        parsed.next().is_some_and(|(other, _)| other != name)
    };
    let name = percent_encode(name, seed);
    let added = values
        .iter()
        .map(|value| format!("{name}={}", percent_encode(value, seed)));
    let pairs = query.split('&').filter(is_other).map(str::to_owned);
    let query = pairs.chain(added).collect::<Vec<_>>().join("&");
    let separator = if query.is_empty() { "" } else { "?" };
    *url = format!("{path}{separator}{query}");
}

pub(crate) fn query_value(url: &str, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(url.split_once('?')?.1.as_bytes());
    pairs.find_map(|(other, value)| (other == name).then(|| value.into_owned()))
}
