//! Small helpers for text that ends up in messages.

use std::borrow::Cow;

/// The most characters of a user's word that a message repeats.
const QUOTED_CHARS: usize = 80;

/// Whether `letter` could control a terminal, break a line, or reorder the text around it, as the
/// marks do that make `fdp.exe` look like `exe.pdf`.
pub fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    Cow::Owned(escaped)
}

/// Like [`printable`], but keeps line breaks.
pub(crate) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// `text` in backticks, escaped, and cut if it is long.
pub(crate) fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(QUOTED_CHARS).collect();
    let cut = if shown.len() < text.len() { "…" } else { "" };
    format!("`{}{cut}`", printable(&shown))
}

/// The first few `names`, quoted and joined by commas.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names.by_ref().take(30).map(quoted).collect();
    if names.next().is_some() {
        shown.push("…".into());
    }
    shown.join(", ")
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| -> String {
        let letters = text.chars().take(QUOTED_CHARS);
        letters
            .filter(|letter| letter.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect()
    };
    let word = plain(word);
    candidates
        .into_iter()
        .take(10_000)
        .filter_map(|candidate| {
            let other = plain(candidate);
            let shorter = word.chars().count().min(other.chars().count());
            let distance = strsim::osa_distance(&word, &other);
            let extends = shorter >= 4 && (word.starts_with(&other) || other.starts_with(&word));
            (distance <= (shorter + 1) / 4 || extends).then_some((distance, candidate))
        })
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Advice for a `word` that is none of `candidates`: the closest one, else all of them.
pub(crate) fn suggestion<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str> + Clone,
) -> Option<String> {
    if let Some(candidate) = closest(word, candidates.clone()) {
        return Some(format!("did you mean {}?", quoted(candidate)));
    }
    let all = listed(candidates);
    (!all.is_empty()).then(|| format!("choose from {all}"))
}

/// Advice for a `word` that is none of the `fields` of an object. It names a few of them at most.
pub(crate) fn field_suggestion(word: &str, fields: &[&str]) -> Option<String> {
    const MAX_LISTED: usize = 8;
    const MIN_SIMILARITY: f64 = 0.3;
    if fields.len() <= MAX_LISTED || closest(word, fields.iter().copied()).is_some() {
        return suggestion(word, fields.iter().copied());
    }
    let letters = word.chars().filter(|letter| letter.is_alphanumeric());
    let word = letters
        .take(QUOTED_CHARS)
        .collect::<String>()
        .to_lowercase();
    let similarity = |field: &str| strsim::sorensen_dice(&word, &field.to_lowercase());
    let mut near = fields.to_vec();
    let best = fields
        .iter()
        .map(|field| similarity(field))
        .fold(0.0, f64::max);
    near.retain(|field| similarity(field) >= MIN_SIMILARITY.max(0.75 * best));
    near.sort_by(|a, b| similarity(b).total_cmp(&similarity(a)));
    let near: Vec<_> = near.into_iter().take(3).map(quoted).collect();
    Some(match near.as_slice() {
        [] => "remove it; `stepgraph schema` lists the valid fields".to_owned(),
        _ => format!("did you mean {}?", near.join(" or ")),
    })
}

/// The default name of a command or flag: each capital starts a word.
pub(crate) fn kebab_case(name: &str) -> String {
    let mut kebab = String::with_capacity(name.len() + 4);
    for letter in name.trim().chars() {
        let separator = matches!(letter, '_' | ' ' | '-');
        let word_is_open = !kebab.is_empty() && !kebab.ends_with(['-', '.']);
        if (separator || letter.is_uppercase()) && word_is_open {
            kebab.push('-');
        }
        if !separator {
            kebab.extend(letter.to_lowercase());
        }
    }
    kebab.truncate(kebab.trim_end_matches('-').len());
    kebab
}

/// `bytes` as text: UTF-8, or UTF-16 after a byte-order mark. `Err` holds what could be read.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => Err(text.into_owned()),
    }
}
