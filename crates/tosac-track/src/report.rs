//! Daily and weekly reports, and the description of an alert that messages share with them.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

use crate::alerts::{Alert, Change, Direction, Failure};
use crate::config::Config;
use crate::detect::{Analysis, Rule, relative_change};
use crate::document::{Block, Document, Text, Tone};
use crate::store::median;
use crate::words;

const MAX_ROWS: usize = 15;
const MAX_SUSPECTS: usize = 5;

pub(crate) fn commit_text(config: &Config, commit: &str) -> Text {
    Text { link: config.commit_link(commit), ..words::commit(commit).into() }
}

pub(crate) fn percent_text(percent: f64, direction: Direction) -> Text {
    let tone = if direction == Direction::Regression { Tone::Bad } else { Tone::Good };
    Text { tone, ..words::percent(percent).into() }
}

fn change_row(change: &Change) -> Vec<Text> {
    let remark = match change.rule {
        Rule::Step => "lasting",
        Rule::Threshold => "not yet confirmed",
        Rule::Drift => "several small steps",
    };
    vec![
        change.benchmark.as_str().into(),
        words::value(change.before, &change.unit).into(),
        words::value(change.after, &change.unit).into(),
        percent_text(change.percent, change.direction),
        remark.into(),
    ]
}

fn failure_row(failure: &Failure) -> Vec<Text> {
    let reason: String = failure.reason.as_deref().unwrap_or("missing").chars().take(200).collect();
    let state =
        failure.recovered.map_or("still out".to_owned(), |date| format!("back on {}", words::date(date)));
    vec![failure.benchmark.as_str().into(), reason.into(), state.into()]
}

/// Adds a section on `alert`.
pub fn describe(document: &mut Document, alert: &Alert, config: &Config) {
    let link = (config.dashboard_url.as_ref())
        .map(|url| format!("{url}#view=alert&on={}&run={}", alert.testbed.id(), alert.run));
    document.heading(Text { link, ..format!("{}: {}", words::date(alert.date), alert.summary).into() });
    let mut place = vec![format!("Run {} on {}, at ", alert.run, alert.testbed.label()).into()];
    place.push(commit_text(config, &alert.commit));
    match alert.last_good.as_deref() {
        None | Some("") => place.push(".".into()),
        Some(good) if good == alert.commit => {
            place.push(". The run before had the same commit, so look outside the code.".into());
        }
        Some(good) => place.extend([". Last good: ".into(), commit_text(config, good), ".".into()]),
    }
    document.blocks.push(Block::Paragraph(place));
    if let Some(acknowledgement) = &alert.acknowledged {
        let text = format!("Acknowledged on {}. {}", words::date(acknowledgement.date), acknowledgement.note);
        document.paragraph(text.trim_end());
    }
    let changes = alert.changes.iter().map(change_row);
    document.table(&["Benchmark", ">Before", ">After", ">Change", "State"], changes, MAX_ROWS);
    document.table(&["Benchmark", "Failure", "State"], alert.failures.iter().map(failure_row), MAX_ROWS);
    let suspects = alert.suspects.iter().map(|suspect| {
        let (subject, author) = (suspect.subject.as_str(), suspect.author.as_str());
        vec![
            commit_text(config, &suspect.commit),
            subject.into(),
            author.into(),
            suspect.files.join(", ").into(),
        ]
    });
    document.table(&["Likeliest commits", "Subject", "Author", "Related files"], suspects, MAX_SUSPECTS);
}

fn day(moment: Timestamp) -> Date {
    Offset::UTC.to_datetime(moment).date()
}

/// Whole days in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    first: Date,
    last: Date,
}

impl Period {
    /// The `days` days that end with the day of `moment`.
    pub fn ending(moment: Timestamp, days: i64) -> Self {
        let last = day(moment);
        Self { first: last.saturating_sub((days - 1).days()), last }
    }

    pub fn holds(&self, moment: Timestamp) -> bool {
        (self.first..=self.last).contains(&day(moment))
    }

    fn runs_of(&self, analysis: &Analysis) -> Range<usize> {
        let runs = &analysis.history.runs;
        runs.partition_point(|run| day(run.date) < self.first)
            ..runs.partition_point(|run| day(run.date) <= self.last)
    }
}

/// The report on `period`. `alerts` are those that began in it.
pub fn report(analyses: &[Analysis], alerts: &[Alert], period: Period, config: &Config) -> Document {
    let mut document = Document::new(if period.first == period.last {
        format!("Performance on {}", period.last)
    } else {
        format!("Performance from {} to {}", period.first, period.last)
    });
    let total = |direction| alerts.iter().map(|alert| alert.count(direction)).sum();
    document.paragraph(format!(
        "{} and {}: {}, {}, {} failing or missing.",
        words::count(analyses.iter().map(|analysis| period.runs_of(analysis).len()).sum(), "run"),
        words::count(alerts.len(), "alert"),
        words::count(total(Direction::Regression), "regression"),
        words::count(total(Direction::Improvement), "improvement"),
        alerts.iter().map(|alert| alert.failures.len()).sum::<usize>(),
    ));
    let testbeds = analyses.iter().map(|analysis| testbed_row(analysis, period, config));
    let headings = ["Machine", ">Runs", ">Benchmarks", ">Typical change", ">Not running", "Newest commit"];
    document.table(&headings, testbeds, usize::MAX);
    for alert in alerts.iter().rev() {
        describe(&mut document, alert, config);
    }
    document
}

fn testbed_row(analysis: &Analysis, period: Period, config: &Config) -> Vec<Text> {
    let runs = period.runs_of(analysis);
    let mut measured = 0;
    let mut changes = Vec::new();
    for series in &analysis.history.series {
        let last_before = |end: usize| {
            let earlier = &series.points[..series.points.partition_point(|point| point.run < end)];
            earlier.iter().rfind(|point| !analysis.disturbed[point.run])
        };
        let Some(last) = last_before(runs.end).filter(|point| point.run >= runs.start) else { continue };
        measured += 1;
        changes.extend(last_before(runs.start).map(|first| relative_change(first.value, last.value) * 100.0));
    }
    let out = (analysis.outages.iter())
        .filter(|outage| outage.run < runs.end && outage.recovered_run.is_none_or(|run| run >= runs.end));
    let newest = runs.clone().last().map(|run| commit_text(config, &analysis.history.runs[run].commit));
    vec![
        analysis.history.testbed.label().into(),
        runs.len().to_string().into(),
        measured.to_string().into(),
        median(&changes).map(words::percent).unwrap_or_default().into(),
        out.count().to_string().into(),
        newest.unwrap_or_else(|| "no run".into()),
    ]
}
