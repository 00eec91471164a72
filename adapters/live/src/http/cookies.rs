//! Keeps the cookies that servers set, in memory, and sends each back to its own origin only.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cookie_store::Cookie;
use surf::middleware::{Middleware, Next};
use url::{Origin, Url};

/// Past this many, an origin's oldest cookie is dropped. It exceeds the requests in flight.
const MAX_COOKIES: usize = 150;
const MAX_COOKIE_BYTES: usize = 4096;

/// Each origin's cookies, in the order in which they were last set.
#[derive(Default)]
pub(super) struct CookieJar(Mutex<HashMap<Origin, Vec<Cookie<'static>>>>);

#[surf::utils::async_trait]
impl Middleware for CookieJar {
    async fn handle(
        &self,
        mut request: surf::Request,
        client: surf::Client,
        next: Next<'_>,
    ) -> surf::Result {
        let url = request.url().clone();
        let configured = request.header("cookie").map(|value| value.as_str());
        if let Some(header) = self.header(&url, configured) {
            request.set_header("cookie", header);
        }
        let response = next.run(request, client).await?;
        for value in response.header("set-cookie").into_iter().flatten() {
            self.store(&url, value.as_str());
        }
        Ok(response)
    }
}

impl CookieJar {
    /// The `Cookie` header for `url`. A cookie that the user configured wins over a server's.
    fn header(&self, url: &Url, configured: Option<&str>) -> Option<String> {
        let is_configured = |name: &str| {
            let mut pairs = configured.unwrap_or_default().split(';');
            pairs.any(|pair| pair.split('=').next().map(str::trim) == Some(name))
        };
        let jar = self.lock();
        let mut cookies: Vec<_> = (jar.get(&url.origin())?.iter())
            .filter(|cookie| cookie.matches(url) && !cookie.is_expired())
            .filter(|cookie| !is_configured(cookie.name()))
            .collect();
        // Servers read the first of a name, which should be the most specific (RFC 6265, 5.4).
        cookies.sort_by_key(|cookie| std::cmp::Reverse(cookie.path.len()));
        let stored = cookies.iter().map(|cookie| cookie.stripped().to_string());
        let pairs: Vec<_> = configured
            .map(str::to_owned)
            .into_iter()
            .chain(stored)
            .collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }

    fn store(&self, url: &Url, set_cookie: &str) {
        let cookie = Cookie::parse(set_cookie.to_owned(), url).ok();
        let fits = |cookie: &Cookie| cookie.name().len() + cookie.value().len() <= MAX_COOKIE_BYTES;
        let Some(cookie) = cookie.filter(fits) else {
            return;
        };
        let mut jar = self.lock();
        let cookies = jar.entry(url.origin()).or_default();
        cookies.retain(|old| old.name() != cookie.name() || *old.path != *cookie.path);
        cookies.push(cookie);
        cookies.retain(|cookie| !cookie.is_expired());
        if cookies.len() > MAX_COOKIES {
            cookies.remove(0);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Origin, Vec<Cookie<'static>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_cookie_keeps_to_its_origin_path_and_lifetime() {
        let jar = CookieJar::default();
        for cookie in [
            "a=old; Path=/",
            "a=\"1%20\"; Path=/; Domain=h.test; HttpOnly",
            "b=2; Path=/deep",
            "gone=3; Path=/",
            "gone=; Path=/; Max-Age=0",
            "nonsense",
        ] {
            jar.store(&url("https://h.test/"), cookie);
        }
        for (to, configured, header) in [
            ("https://h.test/x", None, Some("a=\"1%20\"")),
            ("https://h.test/deep/x", None, Some("b=2; a=\"1%20\"")),
            (
                "https://h.test/deep",
                Some("z=0; a=9"),
                Some("z=0; a=9; b=2"),
            ),
            ("https://sub.h.test/", None, None),
            ("https://h.test:8443/", None, None),
            ("http://h.test/", None, None),
        ] {
            assert_eq!(jar.header(&url(to), configured).as_deref(), header, "{to}");
        }
    }

    #[test]
    fn only_the_newest_cookies_are_kept() {
        let (jar, url) = (CookieJar::default(), url("https://h.test/"));
        (0..1000).for_each(|number| jar.store(&url, &format!("c{number}=1")));
        jar.store(&url, &format!("huge={}", "x".repeat(MAX_COOKIE_BYTES)));
        let header = jar.header(&url, None).unwrap();
        assert!(header.starts_with("c850=1; ") && header.ends_with("; c999=1"));
    }
}
