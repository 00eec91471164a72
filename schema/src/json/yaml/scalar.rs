//! What a scalar without quotes means in the core schema of YAML 1.2.

use serde_json::Value;

/// Why a scalar is refused, and the advice.
pub(super) type Refusal = (&'static str, &'static str);

/// A number with `+` and this many digits is a phone number more often than not.
const PHONE_DIGITS: usize = 7;

/// `text` as JSON. A number keeps every digit.
pub(super) fn to_json(text: &str) -> Result<String, Refusal> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    Ok(match (text, unsigned) {
        ("" | "~" | "null" | "Null" | "NULL", _) => "null".to_owned(),
        ("true" | "True" | "TRUE" | "false" | "False" | "FALSE", _) => text.to_lowercase(),
        (".nan" | ".NaN" | ".NAN", _) | (_, ".inf" | ".Inf" | ".INF") => {
            return Err((
                "JSON has no infinity or NaN",
                "write a finite number, or put text in quotes",
            ));
        }
        _ => match with_radix(text).or_else(|| decimal(text, unsigned)) {
            Some(number) => number?,
            None => Value::from(text).to_string(),
        },
    })
}

fn with_radix(text: &str) -> Option<Result<String, Refusal>> {
    let (digits, radix) = [("0x", 16), ("0o", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)))?;
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return None;
    }
    let too_long = (
        "this is too long for a hexadecimal or octal number",
        "put it in quotes if it is text",
    );
    let number = u64::from_str_radix(digits, radix).map_err(|_| too_long);
    Some(number.map(|number| number.to_string()))
}

fn decimal(text: &str, unsigned: &str) -> Option<Result<String, Refusal>> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let has_valid_exponent = exponent.get(1..).is_none_or(|power| {
        let power = power.strip_prefix(['-', '+']).unwrap_or(power);
        !power.is_empty() && is_digits(power)
    });
    let has_digits = !whole.is_empty() || !fraction.is_empty();
    if !(has_digits && is_digits(whole) && is_digits(fraction) && has_valid_exponent) {
        return None;
    }
    if whole.len() > 1 && whole.starts_with('0') {
        return Some(Err((
            "as a number, this would lose its leading zeros",
            "put it in quotes if it is text, or remove the zeros",
        )));
    }
    if text.starts_with('+') && whole == unsigned && whole.len() >= PHONE_DIGITS {
        return Some(Err((
            "as a number, this would lose its `+`",
            "put it in quotes if it is text, or remove the `+`",
        )));
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let before_point = if whole.is_empty() { "0" } else { "" };
    let after_point = if mantissa.ends_with('.') { "0" } else { "" };
    Some(Ok(format!(
        "{sign}{before_point}{mantissa}{after_point}{exponent}"
    )))
}
