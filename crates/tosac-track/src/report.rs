//! Daily and weekly reports, and the description of an alert that messages share with them.

use std::ops::Range;

use anyhow::Result;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use rusqlite::{Connection, OptionalExtension};

use crate::alerts::{Alert, Change, Direction, Failure};
use crate::config::Config;
use crate::detect::{Analysis, Rule, relative_change};
use crate::document::{Block, Document, Text, Tone};
use crate::findings::{Kind, Review, Reviewed};
use crate::history::History;
use crate::store::median;
use crate::words;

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
pub fn describe(document: &mut Document, alert: &Alert, config: &Config, max_rows: usize) {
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
    for acknowledgement in alert.acknowledgements() {
        let text = format!("Acknowledged on {}. {}", words::date(acknowledgement.date), acknowledgement.note);
        document.paragraph(text.trim_end());
    }
    let changes = alert.changes.iter().map(change_row);
    document.table(&["Benchmark", ">Before", ">After", ">Change", "State"], changes, max_rows);
    document.table(&["Benchmark", "Failure", "State"], alert.failures.iter().map(failure_row), max_rows);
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
    days: i64,
}

impl Period {
    /// The `days` days that end with the day of `moment`.
    pub fn ending(moment: Timestamp, days: i64) -> Self {
        let last = day(moment);
        Self { first: last.saturating_sub((days - 1).days()), last, days }
    }

    /// Its last moment.
    pub fn end(&self) -> Timestamp {
        Offset::UTC.to_timestamp(self.last.to_datetime(Time::MAX)).unwrap_or(Timestamp::MAX)
    }

    fn holds(&self, moment: Timestamp) -> bool {
        (self.first..=self.last).contains(&day(moment))
    }

    fn runs_of(&self, analysis: &Analysis) -> Range<usize> {
        let runs = &analysis.history.runs;
        runs.partition_point(|run| day(run.reached) < self.first)
            ..runs.partition_point(|run| day(run.reached) <= self.last)
    }

    /// Notes how far this report goes on a testbed, and gives how far the one before went. What
    /// came after that, even on the same day, has been in no report yet.
    fn take_over(&self, db: &Connection, history: &History) -> Result<Option<Timestamp>> {
        let testbed = history.testbed.id();
        let dates = history.runs.iter().map(|run| run.date);
        if let Some(newest) = dates.filter(|&date| day(date) <= self.last).max() {
            let row = (&testbed, self.days, self.last.to_string(), newest.as_millisecond());
            db.execute("REPLACE INTO reports VALUES (?, ?, ?, ?)", row)?;
        }
        let sql =
            "SELECT date_ms FROM reports WHERE testbed = ? AND days = ? AND last_day >= ? AND last_day < ?
                   ORDER BY last_day DESC";
        let earliest = self.first.saturating_sub(self.days.days());
        let range = (&testbed, self.days, earliest.to_string(), self.last.to_string());
        let before = db.query_row(sql, range, |row| row.get(0)).optional()?;
        Ok(before.map(Timestamp::from_millisecond).transpose()?)
    }
}

/// What became known in `period`, or since the report before it, oldest first. It runs inside the
/// caller's transaction.
pub fn news(db: &Connection, review: &Review, period: Period) -> Result<Vec<Alert>> {
    let mut news = Vec::new();
    for testbed in &review.testbeds {
        let reported = period.take_over(db, &testbed.analysis.history)?;
        let is_new =
            |known| period.holds(known) || day(known) < period.first && reported.is_some_and(|it| known > it);
        let alerts = testbed.alerts().into_iter();
        news.extend(alerts.filter_map(|alert| {
            alert.narrowed(|it| !it.withdrawn && it.kind != Kind::Stopped && is_new(it.known))
        }));
    }
    news.sort_by_key(|alert| alert.date);
    Ok(news)
}

/// A warning, if the testbed's next run was overdue at `moment` and nobody has acknowledged that.
fn silence(Reviewed { analysis, findings }: &Reviewed, config: &Config, moment: Timestamp) -> Option<Text> {
    let history = &analysis.history;
    let (last, _) = history.last_and_overdue(config, moment).filter(|&(_, overdue)| overdue <= moment)?;
    let is_news = match findings.iter().find(|it| it.kind == Kind::Stopped && !it.withdrawn) {
        Some(stopped) if Some(last) == history.newest_date() => stopped.is_open(),
        _ => !history.is_archive(config, moment),
    };
    let text = format!("Stopped: no run on {} since {}.", history.testbed.label(), words::date(last));
    is_news.then(|| Text { tone: Tone::Bad, ..text.into() })
}

/// The report on `period`, with its [`news`], as of `moment`.
pub fn report(
    review: &Review,
    alerts: &[Alert],
    period: Period,
    config: &Config,
    moment: Timestamp,
) -> Document {
    let analyses: Vec<&Analysis> = review.testbeds.iter().map(|testbed| &testbed.analysis).collect();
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
    review
        .testbeds
        .iter()
        .filter_map(|it| silence(it, config, moment))
        .for_each(|text| document.paragraph(text));
    let testbeds = analyses.iter().map(|analysis| testbed_row(analysis, period, config));
    let headings = ["Machine", ">Runs", ">Benchmarks", ">Typical slowdown", ">Not running", "Newest commit"];
    document.table(&headings, testbeds, usize::MAX);
    for alert in alerts.iter().rev() {
        describe(&mut document, alert, config, usize::MAX);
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
        // A rate that falls counts with a time that rises.
        let slowdown = |first: f64| match series.higher_is_better {
            true => relative_change(last.value, first),
            false => relative_change(first, last.value),
        };
        changes.extend(last_before(runs.start).map(|first| slowdown(first.value) * 100.0));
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
