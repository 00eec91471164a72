//! Notices a sign-in or error page that comes with a 200 in the place of a file.

use std::path::Path;

use stepgraph_engine::{Cause, Fault};

use crate::http::{Address, Response};

const PAGE_EXTENSIONS: [&str; 4] = ["html", "htm", "xhtml", "shtml"];
/// A program on the server, which may send a page or a file.
const SCRIPT_EXTENSIONS: [&str; 10] = [
    "php", "asp", "aspx", "ashx", "jsp", "cgi", "pl", "cfm", "do", "action",
];

/// Fails if `response` is a web page, and the name of the output, or else of the link, says that
/// the file is none.
pub(super) async fn refuse_unexpected(
    response: &mut Response,
    link: &Address,
    output_name: &str,
) -> Result<(), Fault> {
    let was_redirected = response.address().url() != link.url();
    let Some(extension) = expected_type(output_name, link.url().path(), was_redirected) else {
        return Ok(());
    };
    if !is_page(response).await? {
        return Ok(());
    }
    let source = if was_redirected {
        format!("{link} redirects to {}, which", response.address())
    } else {
        link.to_string()
    };
    let message = format!(
        "{source} sent a web page, not a .{extension} file; the link has probably expired or needs \
         a login. To save the page, give it a name that ends in .html"
    );
    Err(Fault::new(Cause::Auth, message))
}

/// The extension that says that the file is no page, if either name has one.
fn expected_type(output_name: &str, link_path: &str, was_redirected: bool) -> Option<String> {
    let is_page = |extension: &String| PAGE_EXTENSIONS.contains(&extension.as_str());
    // What follows the dot in `v1.2` or `jane.doe` is no type, so an unknown one counts for less.
    let names_a_type = |extension: &String| {
        let is_plausible = was_redirected && extension.starts_with(char::is_alphabetic);
        let is_known = mime_guess::from_ext(extension).first().is_some();
        (is_known || is_plausible) && !SCRIPT_EXTENSIONS.contains(&extension.as_str())
    };
    let [output, link] = [output_name, link_path].map(|name| extension(name).filter(names_a_type));
    if output.as_deref() == Some("txt") && link.as_ref().is_some_and(is_page) {
        return None;
    }
    output.or(link).filter(|extension| !is_page(extension))
}

fn extension(name: &str) -> Option<String> {
    Some(Path::new(name).extension()?.to_str()?.to_ascii_lowercase())
}

/// The type alone is not enough: scripts label whatever they print `text/html` by default.
async fn is_page(response: &mut Response) -> Result<bool, Fault> {
    let media_type = response.media_type();
    let disposition = response.header("content-disposition").unwrap_or_default();
    if !matches!(
        media_type.as_deref(),
        Some("text/html" | "application/xhtml+xml")
    ) || disposition.to_ascii_lowercase().starts_with("attachment")
    {
        return Ok(false);
    }
    if matches!(
        response.header("content-encoding"),
        Some("gzip" | "deflate" | "br" | "zstd")
    ) {
        return Ok(true);
    }
    let start = String::from_utf8_lossy(response.peek().await?).to_ascii_lowercase();
    let text = start.trim_start_matches('\u{feff}').trim_start();
    let is_other_markup = ["<?xml", "<svg"].iter().any(|tag| text.starts_with(tag));
    let is_blank_so_far = text.is_empty() && response.content_length() > Some(start.len() as u64);
    Ok(is_blank_so_far || text.starts_with('<') && (!is_other_markup || text.contains("<html")))
}
