//! One cell: its value for a flag, and the ways in which spreadsheets damage it.

use std::borrow::Cow;

use super::identity::{is_digits, without_zero_fraction};
use super::table::{Cell, Kind};
use crate::flags::{Flag, FlagKind, Given};

#[rustfmt::skip]
const SPREADSHEET_ERRORS: [&str; 10] = [
    "#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!",
];

/// From 12 digits on, Excel shows and exports a number with an exponent.
const MIN_ROUNDED_EXPONENT: u32 = 11;

/// Sets the flag at `index` to `cell`.
pub(super) fn give(given: &mut Given, index: usize, flag: &Flag, cell: Cell<'_>) {
    let is_json = match (cell.kind, flag.kind) {
        (Kind::Json | Kind::JsonString, FlagKind::Json) => true,
        (Kind::Json, _) => cell.text.starts_with(['[', '{']),
        _ => false,
    };
    let list = (flag.kind == FlagKind::List).then(|| cell.to_container());
    if let Some(value) = list.flatten().or_else(|| is_json.then(|| cell.to_value())) {
        return given.json(index, flag, &value);
    }
    let text = match flag.text_kind() {
        FlagKind::Integer | FlagKind::Bool => whole_number(cell.text),
        FlagKind::Json if matches!(cell.text, "TRUE" | "FALSE") => cell.text.to_lowercase().into(),
        _ => cell.text.into(),
    };
    given.typed(index, flag, &[text]);
}

/// `12` for `12.0` and `1.2E+01`. Any other text stays as it is.
fn whole_number(text: &str) -> Cow<'_, str> {
    let with_exponent = text.contains(['e', 'E']).then(|| text.parse::<f64>().ok());
    match with_exponent.flatten() {
        Some(number) if number.fract() == 0.0 && number.abs() < 1e15 => number.to_string().into(),
        _ => without_zero_fraction(text).into(),
    }
}

/// What is expected of the cells of one column.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub(super) kind: FlagKind,
    /// The rows' keys depend on it.
    pub(super) identifies: bool,
    /// The point in `1.234` is known to be a decimal point.
    pub(super) has_decimal_points: bool,
}

/// Why `cell` cannot be trusted, as the end of a sentence about it.
pub(super) fn find_damage(cell: Cell<'_>, expected: Expected) -> Option<&'static str> {
    let text = cell.text;
    let is_number = matches!(expected.kind, FlagKind::Integer | FlagKind::Number);
    let is_float = expected.kind == FlagKind::Number;
    if cell.kind != Kind::JsonString && !is_float && is_rounded(text) {
        return Some(
            "is a long number that a spreadsheet has rounded; \
             format the column as text, and enter all the digits again",
        );
    }
    if cell.kind != Kind::Text {
        return None;
    }
    Some(if SPREADSHEET_ERRORS.contains(&text) {
        "is a spreadsheet's error; correct the formula, or empty the cell"
    } else if is_number && text.contains(',') && text.split([',', '.']).all(is_signed_digits) {
        "has a comma, which may mark decimals or thousands; write it like 1234.5"
    } else if is_number && may_be_thousands(text) && !(is_float && expected.has_decimal_points) {
        "has a point that may mark decimals or thousands; \
         add a 0 at the end for decimals, or remove the point"
    } else if expected.identifies && (is_local_date(text) || is_date_in_words(text)) {
        "is a date whose spelling depends on who saves the sheet, and it identifies the row; \
         write it like 2024-12-31, or give --key with another column"
    } else {
        return None;
    })
}

/// Whether `text` has a point that cannot separate thousands, as `0.125` and `1.5` do.
pub(super) fn shows_decimal_point(text: &str) -> bool {
    let parts = text.split_once('.');
    parts.is_some_and(|(whole, fraction)| is_signed_digits(whole) && is_digits(fraction))
        && !may_be_thousands(text)
}

fn is_signed_digits(text: &str) -> bool {
    is_digits(text.strip_prefix('-').unwrap_or(text))
}

fn may_be_thousands(text: &str) -> bool {
    let parts = text.trim_start_matches('-').split_once('.');
    parts.is_some_and(|(whole, fraction)| {
        (whole.len() <= 3 && is_digits(whole) && !whole.starts_with('0'))
            && (fraction.len() == 3 && is_digits(fraction))
    })
}

/// Like `1.23457E+15`.
fn is_rounded(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.rsplit_once('+') else {
        return false;
    };
    let mantissa = mantissa.strip_suffix(['E', 'e']).unwrap_or_default();
    mantissa.splitn(2, ['.', ',']).all(is_signed_digits)
        && exponent
            .parse()
            .is_ok_and(|power: u32| power >= MIN_ROUNDED_EXPONENT)
}

/// Like `01/02/2024`, `1/2/24`, `2024/2/1` or `01.02.2024`, with or without a time.
fn is_local_date(text: &str) -> bool {
    let (date, time) = text.split_once(' ').unwrap_or((text, "0:"));
    let has_only_time = time
        .split_once(':')
        .is_some_and(|(hour, _)| is_digits(hour));
    if date.len() > 10 || !has_only_time {
        return false;
    }
    ['/', '.', '-'].into_iter().any(|separator| {
        let mut parts = date
            .split(separator)
            .map(|part| is_digits(part).then_some(part));
        let (Some(Some(first)), Some(Some(second)), Some(Some(third)), None) =
            (parts.next(), parts.next(), parts.next(), parts.next())
        else {
            return false;
        };
        let is_day = |part: &str| part.len() <= 2 && matches!(part.parse(), Ok(1..=31));
        let is_year = |part: &str| matches!(part.parse(), Ok(1900..=2199));
        let has_slashes = separator == '/';
        let ends_in_year = is_year(third) || (has_slashes && third.len() == 2);
        is_day(second)
            && ((is_day(first) && ends_in_year) || (has_slashes && is_year(first) && is_day(third)))
    })
}

/// Like `1 Feb 2024`, `01-Feb-24` or `Feb 1, 2024`.
fn is_date_in_words(text: &str) -> bool {
    const MONTHS: [&str; 12] = [
        "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
    ];
    let is_month = |word: &str| MONTHS.iter().any(|month| word.eq_ignore_ascii_case(month));
    let is_day = |word: &str| word.len() <= 2 && is_digits(word);
    let mut words = text.split([' ', '-', ',']).filter(|word| !word.is_empty());
    let (Some(first), Some(second), Some(year), None) =
        (words.next(), words.next(), words.next(), words.next())
    else {
        return false;
    };
    ((is_day(first) && is_month(second)) || (is_month(first) && is_day(second)))
        && (matches!(year.len(), 2 | 4) && is_digits(year))
}
