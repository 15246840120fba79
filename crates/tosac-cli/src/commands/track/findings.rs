//! What the history shows: `changes`, `alerts`, `acknowledge` and `report`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tosac_track::commits::Suspect;
use tosac_track::config::Pattern;
use tosac_track::detect::Analysis;
use tosac_track::findings::{self, Acknowledgement, Change, Finding, Kind, Review};
use tosac_track::history::Selection;
use tosac_track::report::{self, Period};
use tosac_track::{Timestamp, words};

use super::{Detection, Files, Scope, date, deliver, note_if_none};
use crate::output::{self, printable};
use crate::table::Table;

const SUSPECTS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct ListArguments {
    /// Only these benchmarks; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    benchmark: Option<String>,
    /// Only from this date on
    #[arg(long, value_name = "DATE", value_parser = date)]
    since: Option<Timestamp>,
    #[command(flatten)]
    scope: Scope,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl ListArguments {
    fn benchmarks(&self) -> Pattern {
        self.benchmark.clone().map(Into::into).unwrap_or_default()
    }

    fn reaches_back_to(&self, date: Timestamp) -> bool {
        self.since.is_none_or(|since| date >= since)
    }
}

/// Prints the table, with the likeliest of each row's commits under it.
fn print_with_suspects<'a>(table: &Table, suspects: impl Iterator<Item = &'a [Suspect]>) -> Result<()> {
    let mut text = String::new();
    for (line, suspects) in table.to_string().lines().zip([&[][..]].into_iter().chain(suspects)) {
        text.extend([line, "\n"]);
        for suspect in suspects.iter().take(SUSPECTS_SHOWN) {
            let files = if suspect.files.is_empty() {
                String::new()
            } else {
                format!(" ({})", suspect.files.join(", "))
            };
            text += &printable(&format!("    {} {}{files}", words::commit(&suspect.commit), suspect.subject));
            text.push('\n');
        }
        if suspects.len() > SUSPECTS_SHOWN {
            text += &format!("    and {} less likely\n", suspects.len() - SUSPECTS_SHOWN);
        }
    }
    output::print(text)
}

pub fn changes(files: &Files, arguments: ListArguments) -> Result<()> {
    let mut opened = arguments.scope.open(files)?;
    let analyses = Analysis::load(&opened.store, &opened.config, &arguments.scope.testbeds.selection())?;
    note_if_none(&analyses);
    let benchmarks = arguments.benchmarks();
    let mut changes: Vec<Change> = (analyses.iter())
        .flat_map(|analysis| analysis.shifts.iter().map(|shift| analysis.change(shift)))
        .filter(|change| benchmarks.matches(&change.benchmark) && arguments.reaches_back_to(change.date))
        .collect();
    changes.sort_by_key(|change| change.date);
    if let Some(repository) = &mut opened.repository {
        changes.iter_mut().for_each(|change| repository.explain_change(change));
    }
    opened.note_unknown_commits();
    if arguments.json {
        return output::print_json(&changes);
    } else if changes.is_empty() {
        return output::print("no changes");
    }
    let several = analyses.len() > 1;
    let headings =
        ["date", "benchmark", ">before", ">after", ">change", "rule", "last good", "first bad", "machine"];
    let mut table = Table::new(headings.into_iter().take(if several { 9 } else { 8 }));
    for change in &changes {
        table.row([
            words::date(change.date),
            change.benchmark.clone(),
            words::value(change.before, &change.unit),
            words::value(change.after, &change.unit),
            words::percent(change.percent),
            format!("{:?}", change.rule).to_lowercase(),
            words::commit(&change.last_good).to_owned(),
            words::commit(&change.commit).to_owned(),
            change.testbed.label(),
        ]);
    }
    print_with_suspects(&table, changes.iter().map(|change| change.suspects.as_slice()))
}

#[derive(clap::Args)]
pub struct AlertArguments {
    /// Include those that were acknowledged
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    list: ListArguments,
}

pub fn alerts(files: &Files, AlertArguments { all, list }: AlertArguments) -> Result<()> {
    let mut opened = list.scope.open(files)?;
    let review = list.scope.review(&mut opened.store, &opened.config)?;
    let benchmarks = list.benchmarks();
    let mut alerts: Vec<_> = (review.alerts().into_iter())
        .filter_map(|alert| {
            let is_recent = list.reaches_back_to(alert.date);
            alert.narrowed(|it| {
                (all || it.is_open()) && it.concerns(&benchmarks) && (is_recent || it.kind == Kind::Stopped)
            })
        })
        .collect();
    if let Some(repository) = &mut opened.repository {
        alerts.iter_mut().for_each(|alert| repository.explain_alert(alert));
    }
    opened.note_unknown_commits();
    if list.json {
        return output::print_json(&alerts);
    } else if alerts.is_empty() {
        return output::print("no alerts");
    }
    let mut table = Table::new([">run", "date", "commit", "what happened"]);
    for alert in &alerts {
        let mut what = alert.summary.clone();
        if review.testbeds.len() > 1 {
            what += &format!(" on {}", alert.testbed.label());
        }
        let notes = alert.acknowledgements();
        for acknowledgement in &notes {
            what += &format!(" [{}]", format!("acknowledged {}", acknowledgement.note).trim_end());
        }
        if !notes.is_empty() && alert.acknowledged.is_none() {
            what += &format!(" [{} open]", alert.findings.iter().filter(|finding| finding.is_open()).count());
        }
        table.row([
            alert.run.to_string(),
            words::date(alert.date),
            words::commit(&alert.commit).to_owned(),
            what,
        ]);
    }
    print_with_suspects(&table, alerts.iter().map(|alert| alert.suspects.as_slice()))
}

#[derive(clap::Args)]
pub struct AcknowledgeArguments {
    /// The alerts' run numbers, as `track alerts` lists them
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<i64>,
    /// Only the findings about these benchmarks; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    benchmark: Option<String>,
    /// Why it needs no more attention
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
    /// Open the alerts again
    #[arg(long, conflicts_with = "note")]
    reopen: bool,
    #[command(flatten)]
    detection: Detection,
}

pub fn acknowledge(files: &Files, arguments: AcknowledgeArguments) -> Result<()> {
    let AcknowledgeArguments { runs, benchmark, note, reopen, detection } = arguments;
    let (mut store, (config, _)) = (files.open()?, detection.prepare(files)?);
    let review = Review::load(&mut store, &config, &Selection::everything(), Timestamp::now())?;
    let benchmarks: Pattern = benchmark.clone().map(Into::into).unwrap_or_default();
    let mut chosen = Vec::new();
    for run in runs {
        let found: Vec<&Finding> =
            review.of_run(run).into_iter().filter(|it| benchmarks.matches(&it.benchmark)).collect();
        let mut seen = findings::to_handle(&found, reopen);
        if seen.is_empty() {
            // A message may have named what has since turned out to be a spike.
            let stored = findings::stored_in_run(store.db(), run)?.into_iter();
            seen.extend(stored.filter(|(_, name)| benchmarks.matches(name)).map(|(seen, _)| seen));
        }
        let about = benchmark.as_ref().map(|name| format!(" about {name}")).unwrap_or_default();
        ensure!(!seen.is_empty(), "run {run} has no alert{about}; `tosac track alerts --all` lists them");
        chosen.extend(seen);
    }
    chosen.sort_unstable();
    chosen.dedup();
    let acknowledgement = (!reopen).then(|| Acknowledgement { date: Timestamp::now(), note });
    store.write(|db| findings::acknowledge(db, &chosen, acknowledgement.as_ref()))?;
    let count = words::count(chosen.len(), "finding");
    output::print(format!("{} {count}", if reopen { "reopened" } else { "acknowledged" }))
}

#[derive(Clone, Copy, ValueEnum)]
enum Length {
    Day,
    Week,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    Html,
}

#[derive(clap::Args)]
pub struct ReportArguments {
    /// How much to cover
    #[arg(long, default_value = "day")]
    period: Length,
    /// The period's last day [default: that of the newest run]
    #[arg(long, value_parser = date)]
    date: Option<Timestamp>,
    /// [default: html for a file ending in .html, or else markdown]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    scope: Scope,
}

pub fn report(files: &Files, arguments: ReportArguments) -> Result<()> {
    let mut opened = arguments.scope.open(files)?;
    let review = arguments.scope.review(&mut opened.store, &opened.config)?;
    let newest = review.testbeds.iter().filter_map(|it| it.analysis.history.newest_date()).max();
    let days = match arguments.period {
        Length::Day => 1,
        Length::Week => 7,
    };
    let period = Period::ending(arguments.date.or(newest).unwrap_or_else(Timestamp::now), days);
    let mut alerts = opened.store.write(|db| report::news(db, &review, period))?;
    if let Some(repository) = &mut opened.repository {
        alerts.iter_mut().for_each(|alert| repository.explain_alert(alert));
    }
    opened.note_unknown_commits();
    let as_of = arguments.date.map_or(Timestamp::MAX, |_| period.end()).min(Timestamp::now());
    let document = report::report(&review, &alerts, period, &opened.config, as_of);
    let path = arguments.output.as_deref();
    let is_page = path.and_then(|path| path.extension()).is_some_and(|end| end == "html" || end == "htm");
    let as_html = arguments.format.map_or(is_page, |format| format == Format::Html);
    deliver(path, &if as_html { document.html() } else { document.markdown() })
}
