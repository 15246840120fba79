//! What every view needs of one testbed: its runs, series, findings and alerts.
//!
//! What was detected is put into words here, by the functions that the commands use.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use crate::alerts::Alert;
use crate::findings::{Evidence, Finding, Reviewed};
use crate::history::History;
use crate::words;

pub(super) fn summary(testbed: &Reviewed) -> Value {
    let (analysis, history) = (&testbed.analysis, &testbed.analysis.history);
    let runs = history.runs.iter().zip(&analysis.disturbed).zip(values_and_run_before(history));
    let runs = runs.map(|((run, disturbed), (values, before))| {
        let [date, reached] = [run.date, run.reached].map(|date| date.as_millisecond());
        json!([run.id, date, reached, run.commit, disturbed, values, before])
    });
    let series = history.series.iter().map(|series| {
        json!({
            "id": series.id,
            "name": series.benchmark,
            "unit": series.unit,
            "category": series.category,
            "higher_is_better": series.higher_is_better,
            "span": series.points.first().zip(series.points.last()).map(|(first, last)| [first.run, last.run]),
        })
    });
    let now_in = |finding: &Finding| history.runs[finding.position].id;
    let moved = testbed.findings.iter().map(|finding| (finding.first_run, now_in(finding)));
    json!({
        "runs": runs.collect::<Value>(),
        "series": series.collect::<Value>(),
        "findings": testbed.findings.iter().map(|it| finding(it, history)).collect::<Value>(),
        "alerts": testbed.alerts().into_iter().map(alert).collect::<Value>(),
        "moved": moved.filter(|(first, now)| first != now).collect::<BTreeMap<_, _>>(),
        "not_running": analysis.outages.iter().filter(|outage| outage.recovered_run.is_none()).count(),
    })
}

/// For each run: how many values it has, and the run that most of its benchmarks had their last
/// value in. That skips empty runs, and the runs of other suites.
fn values_and_run_before(history: &History) -> Vec<(usize, Option<usize>)> {
    let mut values = vec![0; history.runs.len()];
    let mut votes = vec![HashMap::<usize, usize>::new(); history.runs.len()];
    for series in &history.series {
        series.points.iter().for_each(|point| values[point.run] += 1);
        for [earlier, later] in series.points.array_windows() {
            *votes[later.run].entry(earlier.run).or_default() += 1;
        }
    }
    let mut last_with_values = None;
    let runs = values.into_iter().zip(votes).enumerate().map(|(run, (values, votes))| {
        if values == 0 {
            return (0, last_with_values);
        }
        last_with_values = Some(run);
        (values, votes.into_iter().max_by_key(|&(run, count)| (count, run)).map(|(run, _)| run))
    });
    runs.collect()
}

fn finding(finding: &Finding, history: &History) -> Value {
    let mut entry = json!({
        "id": finding.id,
        "version": finding.version,
        "kind": finding.kind,
        "benchmark": finding.benchmark,
        "summary": finding.summary,
        "position": finding.position,
        "open": finding.is_open(),
        "acknowledged": finding.acknowledged,
        "withdrawn": finding.withdrawn,
    });
    // Series are in the order of their names and units.
    let series = |unit: &str| {
        history.series.partition_point(|it| (&*it.benchmark, &*it.unit) < (&*finding.benchmark, unit))
    };
    match &finding.evidence {
        Evidence::Change(change) => {
            entry["series"] = series(&change.unit).into();
            entry["change"] = json!({
                "before": change.before,
                "after": change.after,
                "percent": change.percent,
                "rule": change.rule,
                "last_good": change.last_good,
                "recovered": change.recovered,
                "shown": {
                    "before": words::value(change.before, &change.unit),
                    "after": words::value(change.after, &change.unit),
                    "percent": words::percent(change.percent),
                },
            });
        }
        Evidence::Failure(failure) => {
            entry["series"] = series("").into();
            entry["failure"] = json!({"reason": failure.reason, "recovered": failure.recovered});
        }
        _ => {}
    }
    entry
}

fn alert(alert: Alert) -> Value {
    let summary_of =
        |are_open: bool| match alert.findings.iter().filter(|it| it.is_open() == are_open).count() {
            0 => None,
            count if count == alert.findings.len() => Some(alert.summary.clone()),
            _ => alert.clone().narrowed(|it| it.is_open() == are_open).map(|part| part.summary),
        };
    json!({
        "position": alert.position,
        "last_good": alert.last_good,
        "summary": {"open": summary_of(true), "acknowledged": summary_of(false), "all": alert.summary},
    })
}
