//! hyperfine's JSON and CSV, of versions 1 and 2.
//!
//! The wall time goes by the command's name. Of the further metrics of version 2, only the one that
//! was put first is kept.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::headings::{COMMIT, DATE};
use super::json::Node;
use super::keys::plain;
use super::table::is_comment;
use super::units::measurement;
use super::{Draft, Input, Options};
use crate::store::Measurement;
use crate::table::{Header, TableReader};

const WALL_TIME: &str = "time_wall_clock";

struct Command {
    name: String,
    parameters: BTreeMap<String, String>,
    /// Named by their metric alone.
    results: Vec<Measurement>,
}

/// Commands get the parameters that their names do not show, and a number if they are still alike.
fn named(commands: Vec<Command>) -> Vec<Measurement> {
    let mut first_of = HashMap::new();
    let is_ambiguous =
        commands.iter().any(|it| *first_of.entry(&it.name).or_insert(&it.parameters) != &it.parameters);
    let unshown =
        commands.iter().flat_map(|it| it.parameters.iter().filter(|(_, value)| !it.name.contains(*value)));
    let unshown: HashSet<&String> = unshown.map(|(key, _)| key).collect();
    let mut counts: HashMap<String, usize> = HashMap::new();
    let mut results = Vec::new();
    for command in &commands {
        let hidden = command.parameters.iter().filter(|(key, _)| is_ambiguous || unshown.contains(key));
        let keys: String = hidden.map(|(key, value)| format!("/{key}={value}")).collect();
        let count =
            *counts.entry(format!("{}{keys}", command.name)).and_modify(|count| *count += 1).or_insert(1);
        let number = if count > 1 { format!(" #{count}") } else { String::new() };
        for result in &command.results {
            let metric =
                if result.benchmark == WALL_TIME { String::new() } else { format!(" {}", result.benchmark) };
            results.push(Measurement {
                benchmark: format!("{}{number}{metric}{keys}", command.name),
                ..result.clone()
            });
        }
    }
    results
}

/// Samples of `metric`, in the units that hyperfine has for it.
fn in_unit(metric: &str, samples: Vec<f64>, unit: &str) -> Measurement {
    let (factor, unit) = match unit {
        _ if metric.starts_with("memory") => {
            (super::units::conversion(unit, "bytes").unwrap_or(1.0), "bytes")
        }
        "min" => (60.0, "s"),
        "h" => (3600.0, "s"),
        _ if metric.starts_with("time") => (1.0, unit),
        "k" => (1e3, "count"),
        "M" => (1e6, "count"),
        "B" => (1e9, "count"),
        _ => (1.0, "count"),
    };
    measurement(metric, samples.into_iter().map(|sample| sample * factor).collect(), unit)
}

fn metrics(primary: &str) -> Vec<&str> {
    if primary == WALL_TIME { vec![WALL_TIME] } else { vec![WALL_TIME, primary] }
}

fn json_results(row: &Node, primary: &str) -> Result<Vec<Measurement>> {
    let runs = if row.has("measurements") { row.get("measurements").items()? } else { Vec::new() };
    let mut results = Vec::new();
    if runs.is_empty() {
        let times =
            if row.has("times") { row.get("times").numbers()? } else { vec![row.get("median").number()?] };
        results.push(in_unit(WALL_TIME, times, "s"));
    }
    for metric in
        metrics(primary).into_iter().filter(|metric| runs.first().is_some_and(|run| run.has(metric)))
    {
        let samples = runs.iter().map(|run| run.get(metric).get("value").number()).collect::<Result<_>>()?;
        results.push(in_unit(
            metric,
            samples,
            runs[0].get(metric).get("unit").optional_text().unwrap_or_default(),
        ));
    }
    let statuses = row.value["exit_codes"].as_array().into_iter().flatten();
    let failure =
        match statuses.chain(runs.iter().filter_map(|run| run.value.get("exit_code"))).find(|it| **it != 0) {
            Some(Value::Null) => "killed by a signal".to_owned(),
            Some(status) => format!("exit status {status}"),
            None => return Ok(results),
        };
    let failed = |result| Measurement { samples: Vec::new(), failure: Some(failure.clone()), ..result };
    Ok(results.into_iter().map(failed).collect())
}

pub(super) fn read_json(root: &Node, _: &Input, _: &Options) -> Result<Option<Draft>> {
    if root.value["results"][0]["command"].is_null() {
        return Ok(None);
    }
    let primary = root.get("primary_metric").optional_text().unwrap_or(WALL_TIME);
    let mut commands = Vec::new();
    for row in root.get("results").items()? {
        let name = row.get("name").optional_text().map_or_else(|| row.get("command").text(), Ok)?;
        let mut parameters = BTreeMap::new();
        for (key, value) in if row.has("parameters") { row.get("parameters").entries()? } else { Vec::new() }
        {
            let value = if value.has("value") { value.get("value") } else { value };
            parameters.insert(key.to_lowercase(), plain(value.text()?).to_owned());
        }
        commands.push(Command { name: name.to_owned(), parameters, results: json_results(&row, primary)? });
    }
    let date = root.get("metadata").get("start_time").optional_date()?;
    Ok(Some(Draft { date, ..Draft::of("hyperfine", named(commands)) }))
}

/// The metrics of version 2, each of which has a column `METRIC_unit`.
fn metrics_in(header: &Header) -> impl Iterator<Item = &str> {
    let named = header.names().iter().filter_map(|name| name.strip_suffix("_unit"));
    named.filter(|metric| header.find(&format!("{metric}_median")).is_some())
}

/// A history that someone has put together from several exports is a table like any other.
pub(super) fn is_header(header: &Header) -> bool {
    let is_first_version =
        ["mean", "median", "user", "system"].iter().all(|name| header.find(name).is_some());
    header.find("command").is_some()
        && header.find_any(&[DATE, COMMIT].concat()).is_none()
        && (is_first_version || metrics_in(header).next().is_some())
}

pub(super) fn read_csv(table: &mut TableReader, input: &Input) -> Result<Draft> {
    let (header, command) = (table.header().clone(), table.require("command")?);
    // Each metric with its columns of the median and the unit.
    let mut columns = Vec::new();
    match metrics_in(&header).next() {
        Some(primary) => columns.extend(metrics(primary).into_iter().filter_map(|metric| {
            Some((metric, header.find(&format!("{metric}_median"))?, header.find(&format!("{metric}_unit"))))
        })),
        None => columns.push((WALL_TIME, table.require("median")?, None)),
    }
    let mut commands = Vec::new();
    while let Some(row) = table.next_row()? {
        if is_comment(row) || row.text(command) == "Total" {
            continue;
        }
        let mut results = Vec::new();
        for &(metric, median, unit) in &columns {
            let unit = unit.map_or("s", |column| row.text(column));
            results.extend(row.number(median)?.map(|value| in_unit(metric, vec![value], unit)));
        }
        let parameters = header.names().iter().enumerate().filter_map(|(column, heading)| {
            let key = heading.to_lowercase().strip_prefix("parameter")?.get(1..)?.to_owned();
            Some((key, plain(row.text(column)).to_owned()))
        });
        let name = Some(row.text(command)).filter(|name| !name.is_empty());
        let name = name.with_context(|| row.error(command, "should name a command"))?.to_owned();
        commands.push(Command { name, parameters: parameters.collect(), results });
    }
    ensure!(!commands.is_empty(), "{} has no rows of results", input.name);
    Ok(Draft::of("hyperfine", named(commands)))
}
