//! How a sweep's progress and results are shown, wherever it runs.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tosac_lab::sweep::{self, CaseResult, Spec, Verdict};
use tosac_track::store::{Store, median};

use crate::exit::Outcome;
use crate::lab;
use crate::output::{self, printable};
use crate::table::Table;

/// Without a terminal, progress is a line this often.
pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// A sweep of at most this many cases also lists those that pass.
const MOST_LISTED: usize = 40;

/// Prints the stored results of the spec's cases. Any that did not pass is a finding.
pub fn report(store: &Store, spec: &Spec, db: &Path, as_json: bool) -> Result<Outcome> {
    let mut results = store.read(|db| sweep::export(db, &spec.sweep.id))?.results;
    let ids: HashSet<&String> = spec.cases.iter().map(|case| &case.id).collect();
    results.retain(|result| ids.contains(&result.case.id));
    let failures: Vec<&CaseResult> =
        results.iter().filter(|result| result.verdict != Verdict::Pass).collect();
    let (count, failed) = (results.len(), failures.len());
    let again = |result: &CaseResult| result.reproduction(&spec.sweep.settings, db);
    if as_json {
        let entry = |result: &CaseResult| {
            json!({
                "id": result.case.id, "name": result.case.name, "verdict": result.verdict, "detail": result.detail,
                format!("median_{}", result.unit.name()): median(&result.samples), "machine": result.machine, "target": result.target,
                "reproduce": again(result),
            })
        };
        output::print_json(&json!({
            "sweep": spec.sweep.id, "commit": spec.sweep.revision.commit,
            "cases": count, "passed": count - failed, "failed": failed,
            "results": results.iter().map(entry).collect::<Vec<_>>(),
        }))?;
    } else {
        let mut text = if count <= MOST_LISTED { format!("{}\n", listing(&results)) } else { String::new() };
        for result in failures {
            text += &format!("{}: {}\n", result.verdict, printable(&result.case.name));
            text.extend(result.detail.lines().map(|line| format!("  {}\n", printable(line))));
            text += &format!("  {}\n\n", printable(&again(result)));
        }
        output::print(format!("{text}sweep {}: {} of {count} cases passed", spec.sweep.id, count - failed))?;
    }
    Ok(if failed == 0 && count == ids.len() { Outcome::Success } else { Outcome::Finding })
}

fn listing(results: &[CaseResult]) -> Table {
    let unit = results.first().map(|result| result.unit).unwrap_or_default();
    let mut table = Table::new(["case", "verdict", &lab::duration_heading(unit)]);
    for result in results {
        let time = median(&result.samples).map(|time| result.unit.show(time)).unwrap_or_default();
        table.row([lab::shortened(&result.case.name, 90), result.verdict.to_string(), time]);
    }
    table
}
