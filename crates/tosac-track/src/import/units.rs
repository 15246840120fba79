//! Units as sources spell them. Every time is stored in nanoseconds.

use crate::direction::is_rate_or_gain;
use crate::store::Measurement;
use crate::table::DecimalMark;

fn nanoseconds_in(unit: &str) -> Option<f64> {
    let unit = unit.trim().trim_end_matches('.').to_lowercase();
    Some(match unit.trim_end_matches("/iter").trim_end_matches("/op") {
        "ps" => 1e-3,
        "ns" | "nsec" | "nanosecond" | "nanoseconds" => 1.0,
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => 1e3,
        "ms" | "msec" | "millisecond" | "milliseconds" => 1e6,
        "s" | "sec" | "secs" | "second" | "seconds" => 1e9,
        _ => return None,
    })
}

pub(super) fn is_time(unit: &str) -> bool {
    nanoseconds_in(unit).is_some()
}

/// Samples in `unit`, as they are stored.
pub fn measurement(benchmark: impl Into<String>, mut samples: Vec<f64>, unit: &str) -> Measurement {
    if let Some(factor) = nanoseconds_in(unit) {
        // Through decimal text, so that 1.1 us and 1100 ns are the same sample.
        let exponent = factor.log10().round();
        for sample in samples.iter_mut().filter(|_| factor != 1.0) {
            *sample = format!("{sample}e{exponent}").parse().unwrap_or(f64::NAN);
        }
        return Measurement::timed(benchmark, samples);
    }
    Measurement { unit: unit.to_owned(), ..Measurement::timed(benchmark, samples) }
}

/// The multiple that a unit begins with, and the rest: 1024 and `B/s` for `KiB/s`.
fn split_multiple(unit: &str) -> (f64, &str) {
    const MULTIPLES: [(&str, f64); 9] = [
        ("Ki", 1024.0),
        ("Mi", 1_048_576.0),
        ("Gi", 1_073_741_824.0),
        ("Ti", 1_099_511_627_776.0),
        ("k", 1e3),
        ("K", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
    ];
    let split = |(prefix, factor): &(&str, f64)| {
        Some((*factor, unit.strip_prefix(prefix).filter(|it| !it.is_empty())?))
    };
    MULTIPLES.iter().find_map(split).unwrap_or((1.0, unit))
}

/// What to multiply by to get from one unit to the other, if they differ only in multiple or spelling.
pub(super) fn conversion(from: &str, to: &str) -> Option<f64> {
    // Letter case matters for bits and bytes, and for milli and mega.
    let spelled = |unit: &str| {
        let unit = unit.replace("bytes", "B").replace("byte", "B").replace(" per ", "/");
        let letter = |(index, c): (usize, char)| {
            if c == 'B' || c == 'M' && index == 0 { c } else { c.to_ascii_lowercase() }
        };
        unit.char_indices().map(letter).collect::<String>().replace("/second", "/s").replace("/sec", "/s")
    };
    let readings = |unit| [(1.0, unit), split_multiple(unit)];
    let mut pairs = readings(from).into_iter().flat_map(|own| readings(to).map(|other| (own, other)));
    pairs.find(|(own, other)| spelled(own.1) == spelled(other.1)).map(|(own, other)| own.0 / other.0)
}

/// Splits `time (ms)`, `time [GB/s]` or `time_ms` into the name and the unit.
pub(super) fn split_heading(heading: &str) -> (&str, Option<&str>) {
    let bracketed = heading.strip_suffix([')', ']']).and_then(|open| open.rsplit_once(['(', '[']));
    let split = match bracketed {
        Some((_, unit)) => bracketed.filter(|_| is_unit(unit)),
        None => heading.rsplit_once(['_', ' ']).filter(|(_, unit)| is_time(unit) && *unit != "s"),
    };
    match split {
        Some((name, unit)) if !name.trim().is_empty() => (name.trim(), Some(unit.trim())),
        _ => (heading, None),
    }
}

pub(super) fn is_unit(text: &str) -> bool {
    is_time(text) || is_rate_or_gain(text) || is_count(text)
}

fn is_count(unit: &str) -> bool {
    ["cycles", "instructions", "bytes", "b", "kb", "mb", "gb", "kib", "mib", "gib", "%", "x", "×"]
        .contains(&unit.trim().to_lowercase().as_str())
}

/// Splits a cell such as `1,5 ms` into the number and the unit.
pub(super) fn split_cell(cell: &str) -> (&str, Option<&str>) {
    let number = cell.trim_end_matches(|c: char| c.is_alphabetic() || "/%×".contains(c));
    match &cell[number.len()..] {
        "" => (cell, None),
        unit if !number.is_empty() && is_unit(unit) => (number.trim_end(), Some(unit)),
        _ => (cell, None),
    }
}

/// The name of the result that [`last_number`] finds.
pub(crate) const PRINTED_NUMBER: &str = "printed value";

/// The last number that stands alone in a program's output, with the unit after it if there is one.
pub(crate) fn last_number(output: &str) -> Option<Measurement> {
    output.lines().rev().find_map(|line| {
        let words: Vec<&str> = line.split([' ', '\t', '=', ':']).filter(|word| !word.is_empty()).collect();
        words.iter().enumerate().rev().find_map(|(index, word)| {
            let (number, attached) = split_cell(word.trim_end_matches([',', ';', '.']));
            let value = DecimalMark::Point.parse(number)?;
            let following =
                words.get(index + 1).copied().filter(|unit| is_time(unit) || is_rate_or_gain(unit));
            Some(measurement(PRINTED_NUMBER, vec![value], attached.or(following).unwrap_or_default()))
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn units_convert_only_between_multiples_and_spellings() {
        let pairs = [
            ("GB/s", "MB/s"),
            ("KiB", "bytes"),
            ("Tokens/sec", "tokens/s"),
            ("TOPS", "GOPS"),
            ("Mb/s", "MB/s"),
            ("mJ", "MJ"),
        ];
        let factors = pairs.map(|(from, to)| super::conversion(from, to));
        assert_eq!(factors, [Some(1e3), Some(1024.0), Some(1.0), Some(1e3), None, None]);
    }

    #[test]
    fn finds_the_figure_in_a_programs_output() {
        let read = |output| super::last_number(output).map(|result| (result.samples[0], result.unit));
        assert_eq!(
            read("DEVICE KERNEL DURATION [ns] total: 11398328.00 ns\ndone\n"),
            Some((11398328.0, "ns".into()))
        );
        assert_eq!(read("run 3 took=1.1us"), Some((1100.0, "ns".into())));
        assert_eq!(read("1,250 ops/s"), Some((1250.0, "ops/s".into())));
        assert_eq!(read("built v2 for x86"), None);
    }
}
