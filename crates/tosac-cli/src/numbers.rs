//! The kinds of number that several flags take.

use std::time::Duration;

pub fn finite(text: &str) -> Result<f64, String> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or("expected a number".into())
}

pub fn positive(text: &str) -> Result<f64, String> {
    finite(text).ok().filter(|&value| value > 0.0).ok_or("expected a number above 0".into())
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, 0 or more")
}

#[cfg(feature = "lab")]
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    number.filter(|&percent| percent >= 0.0).ok_or("expected a percentage, 0 or more")
}

/// A percentage of a whole.
#[cfg(feature = "lab")]
pub fn share(text: &str) -> Result<f64, &'static str> {
    percent(text).ok().filter(|&percent| percent <= 100.0).ok_or("expected a percentage from 0 to 100")
}
