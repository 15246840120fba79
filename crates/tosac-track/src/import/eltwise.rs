//! The files of the Eltwise Performance Tracker, which hold one run each.

use std::path::Path;

use anyhow::Result;

use super::dates::parse_date;
use super::json::Node;
use super::{Draft, Input, Options, merge_samples};
use crate::git::Revision;
use crate::machine::Machine;
use crate::store::Measurement;
use crate::table::{Header, TableReader};

const FORMAT: &str = "Eltwise tracker";
const AVERAGE: &str = "average_duration_ns";

/// The board and the shape are recorded only in the path: `workflow/BOARD/SHAPE/FILE`, or for the
/// copy of the newest run `latest_BOARD_SHAPE.json`.
fn draft(input: &Input, results: Vec<Measurement>) -> Draft {
    let path = std::path::absolute(input.name).unwrap_or_default();
    let parts: Vec<&str> = Path::iter(&path).filter_map(|part| part.to_str()).collect();
    let (board, shape) = match parts[..] {
        [.., "workflow", board, shape, _] => (board, shape),
        [.., file] => {
            let place =
                file.strip_prefix("latest_").and_then(|rest| rest.rsplit_once('.')?.0.split_once('_'));
            place.unwrap_or_default()
        }
        [] => ("", ""),
    };
    Draft {
        machine: Some(Machine::named(board)),
        target: shape.to_owned(),
        revision: Some(Revision::default()),
        ..Draft::of(FORMAT, merge_samples(results))
    }
}

fn operator_of(test: &str) -> &str {
    test.strip_prefix("test_").unwrap_or(test)
}

pub(super) fn read_json(root: &Node, input: &Input, _: &Options) -> Result<Option<Draft>> {
    let metadata = root.get("metadata");
    if !metadata.has("measurement_date") {
        return Ok(None);
    }
    let mut results = Vec::new();
    for row in root.get("results").items()? {
        let name = match row.get("operation_name").optional_text() {
            Some(name) => name,
            None => operator_of(row.get("test_name").text()?),
        };
        let mut samples = if row.has("runs") { row.get("runs").numbers()? } else { Vec::new() };
        if samples.is_empty() && row.value["successful_runs"] == 0 {
            results.push(Measurement::failed(name, "no successful run"));
            continue;
        }
        if samples.is_empty() {
            samples.push(row.get(AVERAGE).number()?);
        }
        results.push(Measurement::timed(name, samples));
    }
    if metadata.has("failed_test_names") {
        for test in metadata.get("failed_test_names").items()? {
            results.push(Measurement::failed(operator_of(test.text()?), "test failed"));
        }
    }
    let commit = metadata.get("git_commit_id").optional_text().filter(|commit| *commit != "unknown");
    Ok(Some(Draft {
        date: metadata.get("measurement_date").optional_date()?,
        revision: Some(Revision { commit: commit.unwrap_or_default().to_owned(), branch: String::new() }),
        ..draft(input, results)
    }))
}

pub(super) fn is_header(header: &Header) -> bool {
    ["operation_name", AVERAGE].iter().all(|name| header.find(name).is_some())
        && header.find("date").is_none()
}

/// Each row has the time of its own measurement; the run takes the earliest.
pub(super) fn read_csv(table: &mut TableReader, input: &Input, options: &Options) -> Result<Draft> {
    let (name, average) = (table.require("operation_name")?, table.require(AVERAGE)?);
    let timestamp = table.header().find("timestamp");
    let (mut results, mut dates) = (Vec::new(), Vec::new());
    while let Some(row) = table.next_row()? {
        results.push(match row.number(average)? {
            Some(value) => Measurement::timed(row.text(name), vec![value]),
            None => Measurement::failed(row.text(name), "no successful run"),
        });
        if let Some(column) = timestamp.filter(|&column| !row.text(column).is_empty()) {
            let date = parse_date(row.text(column), options.date_order);
            dates.push(date.map_err(|problem| row.error(column, &problem.to_string()))?);
        }
    }
    Ok(Draft { date: dates.into_iter().min(), ..draft(input, results) })
}
