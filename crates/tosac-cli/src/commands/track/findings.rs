//! What the history shows: `changes`, `alerts`, `acknowledge` and `report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use tosac_track::alerts::{self, Acknowledgement, Change};
use tosac_track::commits::Suspect;
use tosac_track::config::Pattern;
use tosac_track::report::{self, Period};
use tosac_track::{Timestamp, words};

use super::{Files, Scope, date, deliver};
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
    let mut analysed = arguments.scope.analyse(files)?;
    let benchmarks = arguments.benchmarks();
    let mut changes: Vec<Change> = (analysed.analyses.iter())
        .flat_map(|analysis| analysis.shifts.iter().map(|shift| analysis.change(shift)))
        .filter(|change| benchmarks.matches(&change.benchmark) && arguments.reaches_back_to(change.date))
        .collect();
    changes.sort_by_key(|change| change.date);
    if let Some(repository) = &mut analysed.repository {
        changes.iter_mut().for_each(|change| repository.explain_change(change));
    }
    analysed.note_unknown_commits();
    if arguments.json {
        return output::print_json(&changes);
    } else if changes.is_empty() {
        return output::print("no changes");
    }
    let several = analysed.analyses.len() > 1;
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
    let mut analysed = list.scope.analyse(files)?;
    let benchmarks = list.benchmarks();
    let mut alerts: Vec<_> = (alerts::all(analysed.store.db(), &analysed.analyses)?.into_iter())
        .filter(|alert| (all || alert.acknowledged.is_none()) && list.reaches_back_to(alert.date))
        .filter_map(|alert| alert.narrowed(&benchmarks, |_| true))
        .collect();
    if let Some(repository) = &mut analysed.repository {
        alerts.iter_mut().for_each(|alert| repository.explain_alert(alert));
    }
    analysed.note_unknown_commits();
    if list.json {
        return output::print_json(&alerts);
    } else if alerts.is_empty() {
        return output::print("no alerts");
    }
    let mut table = Table::new([">run", "date", "commit", "what happened"]);
    for alert in &alerts {
        let mut what = alert.summary.clone();
        if analysed.analyses.len() > 1 {
            what += &format!(" on {}", alert.testbed.label());
        }
        if let Some(acknowledgement) = &alert.acknowledged {
            what += &format!(" [{}]", format!("acknowledged {}", acknowledgement.note).trim_end());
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
    /// Why it needs no more attention
    #[arg(long, default_value = "", hide_default_value = true)]
    note: String,
    /// Open the alerts again
    #[arg(long, conflicts_with = "note")]
    reopen: bool,
}

pub fn acknowledge(files: &Files, arguments: AcknowledgeArguments) -> Result<()> {
    let acknowledgement =
        (!arguments.reopen).then(|| Acknowledgement { date: Timestamp::now(), note: arguments.note });
    let mut runs = arguments.runs.iter();
    files.open()?.write(|db| runs.try_for_each(|&run| alerts::acknowledge(db, run, acknowledgement.as_ref())))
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
    let mut analysed = arguments.scope.analyse(files)?;
    let newest =
        analysed.analyses.iter().filter_map(|analysis| Some(analysis.history.runs.last()?.date)).max();
    let days = match arguments.period {
        Length::Day => 1,
        Length::Week => 7,
    };
    let period = Period::ending(arguments.date.or(newest).unwrap_or_else(Timestamp::now), days);
    let mut alerts = alerts::all(analysed.store.db(), &analysed.analyses)?;
    alerts.retain(|alert| period.holds(alert.date));
    if let Some(repository) = &mut analysed.repository {
        alerts.iter_mut().for_each(|alert| repository.explain_alert(alert));
    }
    analysed.note_unknown_commits();
    let document = report::report(&analysed.analyses, &alerts, period, &analysed.config);
    let path = arguments.output.as_deref();
    let is_page = path.and_then(|path| path.extension()).is_some_and(|end| end == "html" || end == "htm");
    let as_html = arguments.format.map_or(is_page, |format| format == Format::Html);
    deliver(path, &if as_html { document.html() } else { document.markdown() })
}
