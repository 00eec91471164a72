//! Dotted paths, and the JSONPath that they turn into.

use jsonpath_rust::parser::model::{Segment, Selector};
use jsonpath_rust::parser::parse_json_path;

use crate::model::{KEY_PLACEHOLDER, MAX_DEPTH, Path, Query};
use crate::text::quoted;

const MAX_DESCENTS: usize = 2;
/// The parser of filters backtracks, so its time grows quickly with their depth.
const MAX_PARENTHESES: usize = 8;
/// Each `[a,b,…]` multiplies the nodes that a query visits.
const MAX_COMBINATIONS: usize = 256;
const FUNCTIONS: [&str; 5] = ["length", "count", "match", "search", "value"];

enum Piece<'a> {
    Key(String),
    Descent,
    /// What stands between brackets, other than one name or index.
    Selector(&'a str),
}

/// Reads what follows a reference's root: nothing, or text that starts with `.` or `[`.
pub(super) fn parse(written: &str, has_key: bool) -> Result<Path, String> {
    // In quotes it would silently match nothing, and the job would count as never started.
    let spellings = [
        "'${key}'",
        "\"${key}\"",
        "'$key'",
        "\"$key\"",
        "${key}",
        "$key",
    ];
    let spellings = spellings.into_iter().filter(|_| has_key);
    let quoted = format!("'{KEY_PLACEHOLDER}'");
    let source = spellings.fold(written.to_owned(), |text, key| text.replace(key, &quoted));
    let mut pieces = split(&source)?.into_iter().peekable();
    let mut keys = Vec::new();
    while let Some(Piece::Key(key)) = pieces.next_if(|piece| matches!(piece, Piece::Key(_))) {
        keys.push(key);
    }
    let query = pieces.peek().is_some().then(|| query(pieces)).transpose()?;
    if keys
        .iter()
        .any(|key| has_key && key.contains(KEY_PLACEHOLDER))
    {
        return Err("in a path, `$key` can only be used in a filter".into());
    }
    let text = match written.strip_prefix('.') {
        Some(rest) if !rest.starts_with('.') => rest,
        _ => written,
    };
    let text = text.to_owned();
    Ok(Path { keys, query, text })
}

/// The characters of `text` that are not inside quotes, with their offsets.
///
/// Quotes count only between brackets, since a dotted name may have an apostrophe.
pub(super) fn unquoted(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut escaped, mut depth) = (None, false, 0_usize);
    text.char_indices().filter(move |&(_, letter)| {
        match (quote, letter) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(open), _) => quote = (letter != open).then_some(open),
            (None, '\'' | '"') if depth > 0 => quote = Some(letter),
            (None, _) => {
                depth =
                    (depth + usize::from(letter == '[')).saturating_sub(usize::from(letter == ']'));
                return true;
            }
        }
        false
    })
}

fn split(mut rest: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        if pieces.len() >= MAX_DEPTH {
            return Err(format!("it is deeper than the limit of {MAX_DEPTH}"));
        }
        if rest.starts_with('[') {
            let inner;
            (inner, rest) = bracketed(rest).ok_or("a `[` or a quote is not closed")?;
            pieces.push(single_key(inner).map_or(Piece::Selector(inner), Piece::Key));
            continue;
        }
        rest = rest.strip_prefix('.').ok_or("a `.` is missing after `]`")?;
        if let Some(after) = rest.strip_prefix('.') {
            pieces.push(Piece::Descent);
            rest = after;
        }
        let name;
        (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        match name {
            "" if rest.starts_with('[') => {}
            "" => return Err("a name is missing after a `.`".into()),
            "*" => pieces.push(Piece::Selector("*")),
            _ if name.contains(']') => return Err("a `]` has no `[`".into()),
            _ => pieces.push(Piece::Key(name.to_owned())),
        }
    }
    Ok(pieces)
}

/// What is inside the bracket that `text` starts with, and what follows it.
fn bracketed(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0_isize;
    let (end, _) = unquoted(text).find(|(_, letter)| {
        depth += isize::from(*letter == '[') - isize::from(*letter == ']');
        depth == 0
    })?;
    Some((text.get(1..end)?.trim(), text.get(end + 1..)?))
}

/// The key that `selector` names, if it is one index or one quoted name.
fn single_key(selector: &str) -> Option<String> {
    if let Ok(index) = selector.parse::<u32>() {
        return Some(index.to_string());
    }
    if selector.starts_with('"') {
        return serde_json::from_str(selector).ok();
    }
    let name = selector.strip_prefix('\'')?.strip_suffix('\'')?;
    let alone = unquoted(&format!("[{selector}]")).count() == 2;
    let as_json = name.replace("\\'", "'").replace('"', "\\\"");
    serde_json::from_str(&format!("\"{as_json}\""))
        .ok()
        .filter(|_| alone)
}

fn query<'a>(pieces: impl Iterator<Item = Piece<'a>>) -> Result<Query, String> {
    let mut source = String::from("$");
    let mut singular = true;
    let mut combinations = 1_usize;
    for piece in pieces {
        source += &match piece {
            // A number is an index of a list or a key of an object, whichever is there.
            Piece::Key(key)
                if key
                    .parse::<u32>()
                    .is_ok_and(|index| index.to_string() == key) =>
            {
                format!("[{key},'{key}']")
            }
            Piece::Key(key) if key.contains('\'') => format!("[{}]", serde_json::Value::from(key)),
            Piece::Key(key) => format!("['{}']", key.replace('\\', "\\\\")),
            Piece::Descent => {
                singular = false;
                "..".to_owned()
            }
            Piece::Selector(selector) => {
                singular &= selector.parse::<i64>().is_ok();
                let bracketed = format!("[{selector}]");
                let commas = unquoted(&bracketed).filter(|(_, letter)| *letter == ',');
                combinations = combinations.saturating_mul(commas.count() + 1);
                bracketed
            }
        };
    }
    if combinations > MAX_COMBINATIONS {
        return Err(format!(
            "its lists of selectors pass the limit of {MAX_COMBINATIONS} combinations"
        ));
    }
    check_cost(&source)?;
    let compiled = parse_json_path(&source).map_err(|_| {
        let mut numbers = source.split(|letter: char| !letter.is_ascii_digit());
        match numbers.any(|digits| digits.len() > 15) {
            true => "it is not valid JSONPath, where a number is at most 2^53",
            false => "it is not valid JSONPath",
        }
    })?;
    let selective = compiled.segments.iter().any(is_selective);
    Ok(Query {
        compiled,
        singular,
        selective,
        keyed_source: source.contains(KEY_PLACEHOLDER).then_some(source),
    })
}

fn is_selective(segment: &Segment) -> bool {
    let selects =
        |selector: &Selector| matches!(selector, Selector::Filter(_) | Selector::Slice(..));
    match segment {
        Segment::Descendant(inner) => is_selective(inner),
        Segment::Selector(selector) => selects(selector),
        Segment::Selectors(selectors) => selectors.iter().any(selects),
    }
}

/// Refuses queries whose time could explode, or that would silently match nothing.
fn check_cost(source: &str) -> Result<(), String> {
    let (mut brackets, mut parentheses, mut descents) = (0_usize, 0_usize, 0);
    let mut previous = ' ';
    let mut word = String::new();
    for (_, letter) in unquoted(source).skip(1) {
        match letter {
            '[' => brackets += 1,
            ']' => brackets = brackets.saturating_sub(1),
            '(' if !word.is_empty() && !FUNCTIONS.contains(&&*word) => {
                return Err(format!("JSONPath has no function {}", quoted(&word)));
            }
            '(' => parentheses += 1,
            ')' => parentheses = parentheses.saturating_sub(1),
            '.' if previous == '.' => descents += 1,
            '?' if brackets > 1 => return Err("a filter inside a filter is not allowed".into()),
            '$' => return Err("a filter can read only `@`, the item that it tests".into()),
            _ => {}
        }
        if descents > MAX_DESCENTS {
            return Err(format!("it has more than the limit of {MAX_DESCENTS} `..`"));
        }
        if parentheses + brackets > MAX_PARENTHESES {
            return Err(format!(
                "its brackets nest deeper than the limit of {MAX_PARENTHESES}"
            ));
        }
        if letter.is_alphanumeric() || letter == '_' {
            word.push(letter);
        } else {
            word.clear();
        }
        previous = letter;
    }
    Ok(())
}
