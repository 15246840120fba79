//! The JSON of benchmark harnesses. Each reader declines, with `None`, what is not its own.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::json::Node;
use super::units::measurement;
use super::{Draft, Input, Options, merge_samples};
use crate::git::{self, Revision};
use crate::machine::Machine;
use crate::store::Measurement;

/// Results from this very host get its full identity, so that they join our own.
fn machine_of(host: Option<&str>, cpu: Option<&str>, options: &Options) -> Option<Machine> {
    let host = host?;
    let is_here = options.local.is_some() && gethostname::gethostname() == host;
    (!is_here).then(|| Machine { name: host.to_owned(), cpu: cpu.unwrap_or_default().to_owned() })
}

pub(super) fn google_benchmark(root: &Node, _: &Input, options: &Options) -> Result<Option<Draft>> {
    if !root.has("context") || !root.has("benchmarks") {
        return Ok(None);
    }
    let (mut results, mut medians) = (Vec::new(), Vec::new());
    for row in root.get("benchmarks").items()? {
        let name = row.get("run_name").optional_text().map_or_else(|| row.get("name").text(), Ok)?;
        let time = || -> Result<Measurement> {
            let unit = row.get("time_unit").optional_text().unwrap_or("ns");
            Ok(measurement(name, vec![row.get("real_time").number()?], unit))
        };
        match row.get("aggregate_name").optional_text() {
            _ if row.value["skipped"] == true => {}
            _ if row.value["error_occurred"] == true => {
                results.push(Measurement::failed(
                    name,
                    row.get("error_message").optional_text().unwrap_or("error"),
                ));
            }
            None => results.push(time()?),
            Some("median") => medians.push(time()?),
            Some(_) => {}
        }
    }
    // With --benchmark_report_aggregates_only the median is all there is.
    let sampled: BTreeSet<String> = results.iter().map(|result| result.benchmark.clone()).collect();
    results.extend(medians.into_iter().filter(|median| !sampled.contains(&median.benchmark)));
    let context = root.get("context");
    Ok(Some(Draft {
        date: context.get("date").optional_date()?,
        machine: machine_of(context.get("host_name").optional_text(), None, options),
        ..Draft::of("Google Benchmark", merge_samples(results))
    }))
}

pub(super) fn pytest_benchmark(root: &Node, _: &Input, options: &Options) -> Result<Option<Draft>> {
    if !root.has("machine_info") || !root.has("benchmarks") {
        return Ok(None);
    }
    /// Quick functions get many thousands of rounds, which are thinned to this many quantiles.
    const MAX_SAMPLES: usize = 101;
    let mut results = Vec::new();
    for row in root.get("benchmarks").items()? {
        let stats = row.get("stats");
        let mut samples = if stats.has("data") { stats.get("data").numbers()? } else { Vec::new() };
        if samples.len() > MAX_SAMPLES {
            samples.sort_by(f64::total_cmp);
            samples = (0..MAX_SAMPLES)
                .map(|step| samples[step * (samples.len() - 1) / (MAX_SAMPLES - 1)])
                .collect();
            samples[MAX_SAMPLES / 2] = stats.get("median").number()?;
        } else if samples.is_empty() {
            samples.push(stats.get("median").number()?);
        }
        let category = row.get("group").optional_text().unwrap_or_default().to_owned();
        results.push(Measurement { category, ..measurement(row.get("fullname").text()?, samples, "s") });
    }
    let (machine, git) = (root.get("machine_info"), root.get("commit_info"));
    let known = |key| git.get(key).optional_text().filter(|text| !matches!(*text, "unknown" | "unversioned"));
    let revision = |commit: &str| {
        let branch = match (known("branch").unwrap_or_default(), &options.local) {
            ("(detached head)", Some((_, here))) if here.commit == commit => here.branch.clone(),
            ("(detached head)", Some(_)) => git::branch_of(commit),
            ("(detached head)", None) => git::DETACHED.to_owned(),
            ("(unknown)", _) => String::new(),
            (branch, _) => branch.to_owned(),
        };
        Revision { commit: commit.to_owned(), branch }
    };
    let cpu = machine.get("cpu").get("brand_raw").optional_text();
    Ok(Some(Draft {
        date: root.get("datetime").optional_date()?,
        revision: known("id").map(revision),
        machine: machine_of(machine.get("node").optional_text(), cpu, options),
        ..Draft::of("pytest-benchmark", results)
    }))
}

/// `[{"name", "unit", "value"}]`, as github-action-benchmark takes.
pub(super) fn name_value_list(root: &Node, _: &Input, options: &Options) -> Result<Option<Draft>> {
    if root.value[0]["name"].is_null() || root.value[0]["value"].is_null() {
        return Ok(None);
    }
    let mut results = Vec::new();
    for row in root.items()? {
        let unit = row.get("unit").optional_text().or(options.unit.as_deref()).unwrap_or_default();
        results.push(measurement(row.get("name").text()?, vec![row.get("value").number()?], unit));
    }
    Ok(Some(Draft::of("name and value list", merge_samples(results))))
}

/// Bencher Metric Format. In version 0 a benchmark maps to its measures; in version 1 to a list of
/// variants, each with parameters and measures.
pub(super) fn bencher(root: &Node, _: &Input, _: &Options) -> Result<Option<Draft>> {
    let has_value = |measures: &Value| {
        measures.as_object().is_some_and(|all| all.values().any(|m| !m["value"].is_null()))
    };
    let is_benchmark = |entry: &Value| has_value(entry) || entry[0]["measures"].is_object();
    if !root.value.as_object().is_some_and(|benchmarks| benchmarks.values().any(is_benchmark)) {
        return Ok(None);
    }
    let mut results = Vec::new();
    for (benchmark, entry) in root.entries()? {
        if !entry.value.is_array() {
            add_measures(&mut results, benchmark, &entry)?;
            continue;
        }
        for variant in entry.items()? {
            let parameters = variant.value["parameters"].as_object().into_iter().flatten();
            let settings: String = parameters
                .map(|(key, value)| {
                    format!("/{key}={}", value.as_str().map_or_else(|| value.to_string(), Into::into))
                })
                .collect();
            add_measures(&mut results, &format!("{benchmark}{settings}"), &variant.get("measures"))?;
        }
    }
    Ok(Some(Draft::of("Bencher", merge_samples(results))))
}

fn add_measures(results: &mut Vec<Measurement>, benchmark: &str, measures: &Node) -> Result<()> {
    for (measure, metrics) in measures.entries()? {
        let measure = measure.to_lowercase();
        // These are Bencher's built-in measures. The others have no unit that a file could tell us.
        let unit = match measure.as_str() {
            "latency" => "ns",
            "throughput" => "ops/s",
            "build-time" => "s",
            "file-size" => "bytes",
            _ => "",
        };
        for (metric, value) in metrics.entries()? {
            let mut name = benchmark.to_owned();
            for part in [&*measure, metric].into_iter().filter(|part| !matches!(*part, "latency" | "value")) {
                name.extend([" ", part]);
            }
            if !matches!(metric, "lower_value" | "upper_value") {
                results.push(measurement(name, vec![value.number()?], unit));
            }
        }
    }
    Ok(())
}
