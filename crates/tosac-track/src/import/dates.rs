//! Dates in the spellings that tools and spreadsheets use. Those without a zone are UTC.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

/// How to read `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum DateOrder {
    #[serde(rename = "dmy")]
    DayFirst,
    #[serde(rename = "mdy")]
    MonthFirst,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// 1 January 1970 as spreadsheets count days.
const SPREADSHEET_EPOCH: f64 = 25569.0;

/// A date, or an error that says what is wrong with it, to follow the date in a message.
pub fn parse_date(text: &str, order: Option<DateOrder>) -> Result<Timestamp> {
    match (read(text, DateOrder::DayFirst), read(text, DateOrder::MonthFirst), order) {
        (Some(day_first), Some(month_first), _) if day_first == month_first => Ok(day_first),
        (_, _, Some(order)) => read(text, order).context("is not a date in the order of the others"),
        // Nobody writes the month first with dots.
        (Some(date), Some(_), None) if text.split(' ').next().is_some_and(|day| day.contains('.')) => {
            Ok(date)
        }
        (Some(_), Some(_), None) => {
            bail!("could have its day or its month first; pass --date-order dmy or mdy")
        }
        (Some(date), None, None) | (None, Some(date), None) => Ok(date),
        (None, None, None) => bail!("is not a date"),
    }
}

/// The order that the first telling date, such as `25/12/2024`, shows.
pub(super) fn order_shown_by<'a>(mut dates: impl Iterator<Item = &'a str>) -> Option<DateOrder> {
    dates.find_map(|text| match (read(text, DateOrder::DayFirst), read(text, DateOrder::MonthFirst)) {
        (Some(_), None) => Some(DateOrder::DayFirst),
        (None, Some(_)) => Some(DateOrder::MonthFirst),
        _ => None,
    })
}

pub(super) fn is_date(text: &str) -> bool {
    read(text, DateOrder::DayFirst).or_else(|| read(text, DateOrder::MonthFirst)).is_some()
}

fn read(text: &str, order: DateOrder) -> Option<Timestamp> {
    let text = text.trim().trim_start_matches('\'');
    if text.len() > 64 {
        return None;
    }
    text.parse().ok().or_else(|| from_number(text)).or_else(|| from_words(&text.to_lowercase(), order))
}

/// `20240131`, seconds or milliseconds since 1970, or a spreadsheet's day count.
fn from_number(text: &str) -> Option<Timestamp> {
    let milliseconds = match text.replace(',', ".").parse::<f64>().ok()? {
        19_000_101.0..21_000_101.0 => {
            return Offset::UTC.to_timestamp(text.parse::<Date>().ok()?.into()).ok();
        }
        days @ 30_000.0..70_000.0 => ((days - SPREADSHEET_EPOCH) * 86_400.0).round() * 1e3,
        seconds @ 5e8..5e9 => seconds * 1e3,
        milliseconds @ 5e11..5e12 => milliseconds,
        _ => return None,
    };
    Timestamp::from_millisecond(milliseconds as i64).ok()
}

/// Takes the clock time, with any half of the day and zone, out of `text`.
fn split_time(text: &str) -> Option<(String, Time, Offset)> {
    let Some(colon) = text.find(':') else { return Some((text.to_owned(), Time::MIN, Offset::UTC)) };
    let before = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    let from_hour = &text[before.len()..];
    let length =
        from_hour.find(|c: char| !c.is_ascii_digit() && !":.".contains(c)).unwrap_or(from_hour.len());
    let (clock, after) = from_hour.split_at(length);
    let (hour, rest) = clock.split_once(':')?;
    let mut hour: u8 = hour.parse().ok()?;

    let mut date = before.strip_suffix('t').unwrap_or(before).to_owned();
    let mut offset = Offset::UTC;
    for word in after.split_whitespace() {
        match word.trim_start_matches("utc").trim_start_matches("gmt") {
            "" | "z" => {}
            "am" | "a.m." if hour <= 12 => hour %= 12,
            "pm" | "p.m." if hour <= 12 => hour = hour % 12 + 12,
            zone if zone.starts_with(['+', '-']) => {
                let midnight: Timestamp = format!("1970-01-01T00:00{zone}").parse().ok()?;
                offset = Offset::from_seconds(i32::try_from(-midnight.as_second()).ok()?).ok()?;
            }
            year => date.extend([" ", year]),
        }
    }
    Some((date, format!("{hour:02}:{rest}").parse().ok()?, offset))
}

fn from_words(text: &str, order: DateOrder) -> Option<Timestamp> {
    let (date, time, offset) = split_time(text)?;
    let (mut numbers, mut named_month) = (Vec::new(), None);
    for word in date.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        let names = |name: &&str| word.len() >= 3 && name.starts_with(word);
        let digits =
            ["st", "nd", "rd", "th"].iter().find_map(|suffix| word.strip_suffix(suffix)).unwrap_or(word);
        if let Some(month) = MONTHS.iter().position(names) {
            named_month = Some(month as i16 + 1);
        } else if let Ok(number) = digits.parse::<i16>() {
            numbers.push(number);
        } else if !WEEKDAYS.iter().any(names) && !matches!(word, "at" | "of") {
            return None;
        }
    }
    let (year, month, day) = match (numbers.as_slice(), named_month, order) {
        (&[year, day], Some(month), _) if year > 999 => (year, month, day),
        (&[day, year], Some(month), _) => (year, month, day),
        (&[year, month, day], None, _) if year > 999 => (year, month, day),
        (&[day, month, year], None, DateOrder::DayFirst) => (year, month, day),
        (&[month, day, year], None, DateOrder::MonthFirst) => (year, month, day),
        _ => return None,
    };
    let year = match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        _ => year,
    };
    let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    offset.to_timestamp(date.to_datetime(time)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_moment_agree() {
        for text in [
            "2025-07-16T15:25:00",
            "2025-07-16 20:55:00.000+05:30",
            "2025/07/16 15:25 UTC",
            "16.07.2025 15:25",
            "7/16/25 3:25 PM",
            "16-Jul-2025 15:25:00",
            "July 16th, 2025 at 3:25pm",
            "Wed, 16 Jul 2025 15:25:00 GMT",
            "Wed Jul 16 17:25:00 2025 +0200",
            "1752679500",
            "45854,642361111",
        ] {
            assert_eq!(parse_date(text, None).unwrap().to_string(), "2025-07-16T15:25:00Z", "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_needs_an_order() {
        assert!(parse_date("01/02/2024", None).unwrap_err().to_string().contains("--date-order"));
        let order = order_shown_by(["01/02/2024", "01/13/2024"].into_iter());
        assert_eq!(parse_date("01/02/2024", order).unwrap().to_string(), "2024-01-02T00:00:00Z");
        assert!(parse_date("13/01/2024", order).is_err());
        assert!(parse_date("2024-02-30", None).is_err());
    }
}
