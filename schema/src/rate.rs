//! A limit on requests, as `rateLimit` and `--rate` write it.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

const UNITS: [(&str, u32); 3] = [("s", 1), ("min", 60), ("h", 3600)];

/// So many requests a second, a minute or an hour.
///
/// ```
/// let rate: stepgraph_schema::Rate = "90/min".parse()?;
/// assert_eq!(rate.per_second(), 1.5);
/// # Ok::<(), stepgraph_schema::ParseRateError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    requests: NonZeroU32,
    unit: (&'static str, u32),
}

/// The text is not a [`Rate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a rate is a whole number above 0 and then /s, /min or /h, such as 10/s or 30/min")]
#[non_exhaustive]
pub struct ParseRateError;

impl Rate {
    /// The number of requests in each [`period`](Self::period).
    pub fn requests(self) -> u32 {
        self.requests.get()
    }

    /// A second, a minute or an hour.
    pub fn period(self) -> Duration {
        Duration::from_secs(self.unit.1.into())
    }

    /// The number of requests a second.
    pub fn per_second(self) -> f64 {
        f64::from(self.requests()) / f64::from(self.unit.1)
    }
}

impl FromStr for Rate {
    type Err = ParseRateError;

    fn from_str(text: &str) -> Result<Self, ParseRateError> {
        let (requests, unit) = text.split_once('/').ok_or(ParseRateError)?;
        let unit = UNITS.into_iter().find(|(name, _)| *name == unit.trim());
        Ok(Self {
            requests: requests.trim().parse().map_err(|_| ParseRateError)?,
            unit: unit.ok_or(ParseRateError)?,
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.requests, self.unit.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_a_positive_whole_number_and_a_unit() {
        for (text, per_second) in [("25/s", 25.0), (" 30 / min ", 0.5), ("7200/h", 2.0)] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(rate.per_second(), per_second);
            assert_eq!(rate.to_string(), text.replace(' ', ""));
        }
        for text in [
            "",
            "10",
            "0/s",
            "-1/s",
            "0.5/s",
            "10/m",
            "/s",
            "9999999999/s",
        ] {
            assert_eq!(text.parse::<Rate>(), Err(ParseRateError), "{text}");
        }
    }
}
