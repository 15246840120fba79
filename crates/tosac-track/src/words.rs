//! Values, changes and commits as people read them.

use jiff::Timestamp;

/// Three significant figures, with times in a fitting unit: `1.25 ms`, `48126`, `3.10 GB/s`.
pub fn value(value: f64, unit: &str) -> String {
    let (scaled, unit) = match unit {
        "ns" if value.abs() >= 999.5e6 => (value / 1e9, "s"),
        "ns" if value.abs() >= 999.5e3 => (value / 1e6, "ms"),
        "ns" if value.abs() >= 999.5 => (value / 1e3, "µs"),
        _ => (value, unit),
    };
    let magnitude = if scaled == 0.0 { 2 } else { (scaled.abs() * 1.0005).log10().floor() as i32 };
    let number = match magnitude {
        -4..=14 => format!("{scaled:.*}", (2 - magnitude).max(0) as usize),
        _ => format!("{scaled:.2e}"),
    };
    if unit.is_empty() { number } else { format!("{number} {unit}") }
}

/// A signed percentage. A change from zero has none.
pub fn percent(percent: f64) -> String {
    if percent.is_finite() { format!("{percent:+.1} %") } else { "from zero".to_owned() }
}

/// A hash cut to ten digits; any other name whole.
pub fn commit(commit: &str) -> &str {
    match commit {
        "" => "unknown commit",
        hash if hash.len() > 12 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => &hash[..10],
        name => name,
    }
}

pub fn date(date: Timestamp) -> String {
    date.strftime("%Y-%m-%d %H:%M").to_string()
}

/// `1 run`, `2 runs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_keep_three_figures() {
        let cases = [(999.7, "ns"), (1.25e6, "ns"), (48126.0, ""), (0.00123, "J"), (0.0, "")];
        assert_eq!(
            cases.map(|(x, unit)| super::value(x, unit)),
            ["1.00 µs", "1.25 ms", "48126", "0.00123 J", "0"]
        );
    }
}
