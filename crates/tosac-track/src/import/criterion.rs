//! criterion's results: its `target/criterion` folder, one `estimates.json`, or what it prints.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::json::{self, Node};
use super::units::{is_time, measurement};
use super::{Draft, Input, Options, merge_samples};
use crate::store::Measurement;

fn read_json(path: &Path) -> Result<serde_json::Value> {
    json::parse(&std::fs::read_to_string(path)?)
}

/// Reads the `benchmark.json` and `sample.json` of one benchmark.
fn read_benchmark(folder: &Path) -> Result<Measurement> {
    let (about, sample) =
        (read_json(&folder.join("benchmark.json"))?, read_json(&folder.join("sample.json"))?);
    let (about, sample) = (Node::root(&about), Node::root(&sample));
    let (iterations, times) = (sample.get("iters").numbers()?, sample.get("times").numbers()?);
    ensure!(iterations.len() == times.len(), "it has {} counts for {} times", iterations.len(), times.len());
    let samples = times.iter().zip(iterations).map(|(time, count)| time / count).collect();
    Ok(Measurement::timed(about.get("full_id").text()?, samples))
}

/// The newest results among `files`, and when the last was written; `None` if there are none.
pub(super) fn read_folder(files: &[PathBuf]) -> Result<Option<(Vec<Measurement>, Timestamp)>> {
    let mut results = Vec::new();
    let mut modified = Timestamp::MIN;
    for file in files.iter().filter(|file| file.ends_with("new/sample.json")) {
        let folder = file.parent().unwrap_or(file);
        results.push(read_benchmark(folder).with_context(|| format!("cannot import {}", folder.display()))?);
        modified = modified.max(file.metadata()?.modified()?.try_into()?);
    }
    Ok((!results.is_empty()).then_some((results, modified)))
}

/// A lone `estimates.json`. Only its place, `GROUP/NAME/new/`, says which benchmark it is.
pub(super) fn read_estimates(root: &Node, input: &Input, _: &Options) -> Result<Option<Draft>> {
    let estimate = root.get("median").get("point_estimate");
    if estimate.value.is_null() {
        return Ok(None);
    }
    let path = Path::new(input.name);
    let folders: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
    let own = &folders[..folders.len().saturating_sub(2)];
    let start =
        own.iter().rposition(|part| *part == "criterion").map_or(own.len().saturating_sub(1), |at| at + 1);
    let name = match own[start..].join("/") {
        name if name.is_empty() => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        name => name,
    };
    Ok(Some(Draft::of("criterion", vec![Measurement::timed(name, vec![estimate.number()?])])))
}

fn without_colours(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let first = pieces.next().unwrap_or_default();
    let rest =
        pieces.map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, text)| text));
    std::iter::once(first).chain(rest).collect()
}

/// Lines such as `NAME  time:   [1.0 ns 1.1 ns 1.2 ns]`, where a long name has the line above, or
/// `test NAME ... bench:  1,234 ns/iter (+/- 5)`.
pub(super) fn read_console(text: &str) -> Option<Vec<Measurement>> {
    if !text.contains("time:   [") && !text.contains("bench:") {
        return None;
    }
    let mut results = Vec::new();
    let mut previous = String::new();
    for line in text.lines().map(without_colours) {
        if let Some((name, interval)) = line.split_once("time:   [")
            && let [_, _, estimate, unit, _, _] = interval.split_whitespace().collect::<Vec<_>>()[..]
            && let (Ok(estimate), true) = (estimate.parse(), is_time(unit))
        {
            let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or(previous.trim());
            results.push(measurement(name, vec![estimate], unit));
        } else if let Some((name, figures)) =
            line.strip_prefix("test ").and_then(|rest| rest.split_once("... bench:"))
            && let [estimate, unit, ..] = figures.split_whitespace().collect::<Vec<_>>()[..]
            && let Ok(estimate) = estimate.replace(',', "").parse()
        {
            results.push(measurement(name.trim(), vec![estimate], unit));
        }
        previous = line;
    }
    (!results.is_empty()).then(|| merge_samples(results))
}
