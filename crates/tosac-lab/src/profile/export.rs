//! A profile as JSON, as CSV and as measurements for the tracker.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tosac_track::store::Measurement;
use tosac_track::table::CsvWriter;
use tosac_track::text;

use super::Unit;
use super::compare::Comparison;
use super::model::{Op, Profile};

/// Writes a profile or a comparison. Counts never pass for time: their keys end in the unit's name,
/// as in `total_packets`.
pub fn write_json(value: &impl Serialize, unit: Unit, mut out: impl Write) -> Result<()> {
    if unit == Unit::Nanoseconds {
        serde_json::to_writer_pretty(&mut out, value)?;
    } else {
        serde_json::to_writer_pretty(
            &mut out,
            &with_unit(serde_json::to_value(value)?, Unit::Nanoseconds, unit),
        )?;
    }
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Reads a profile that [`write_json`] wrote.
pub fn read_json(path: &Path) -> Result<Profile> {
    let read = || from_json(serde_json::from_str(&text::read(path)?)?);
    read().with_context(|| format!("cannot read the profile {}", path.display()))
}

pub(crate) fn from_json(value: Value) -> Result<Profile> {
    ensure!(
        value["ops"].is_array() && value["lanes"].is_array(),
        "it is not the output of `tosac profile --json`"
    );
    let unit = Unit::deserialize(&value["unit"]).context("its unit is missing or unknown")?;
    let mut profile: Profile = serde_json::from_value(with_unit(value, unit, Unit::Nanoseconds))?;
    let mut slices = profile.ops.iter().flat_map(|op| &op.slices);
    ensure!(slices.all(|slice| slice.lane < profile.lanes.len()), "a slice lies on no lane");
    profile.summarise();
    Ok(profile)
}

fn with_unit(value: Value, from: Unit, to: Unit) -> Value {
    let rename = |key: String| match key.rsplit_once('_') {
        Some((stem, suffix)) if suffix == from.name() => format!("{stem}_{}", to.name()),
        _ => key,
    };
    match value {
        Value::Array(items) => items.into_iter().map(|item| with_unit(item, from, to)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (rename(key), with_unit(field, from, to))).collect()
        }
        other => other,
    }
}

fn number(value: Option<f64>) -> String {
    value.map(|value| ((value * 1e6).round() / 1e6).to_string()).unwrap_or_default()
}

/// A heading, in which `*` stands for the unit, and how to fill its cell.
type Column = (&'static str, fn(&Op) -> String);

const COLUMNS: [Column; 26] = [
    ("id", |op| op.id.to_string()),
    ("name", |op| op.name.clone()),
    ("operator", Op::operators),
    ("schedule", |op| op.schedule.clone()),
    ("duration_*", |op| number(Some(op.duration_ns))),
    ("share", |op| number(Some(op.share))),
    ("gap_*", |op| number(Some(op.gap_ns))),
    ("inputs", |op| op.inputs.join(" ")),
    ("outputs", |op| op.outputs.join(" ")),
    ("macs", |op| op.macs.to_string()),
    ("bytes", |op| op.bytes.to_string()),
    ("gmacs", |op| number(op.roofline.map(|roofline| roofline.gmacs))),
    ("gbs", |op| number(op.roofline.map(|roofline| roofline.gbs))),
    ("roof_gmacs", |op| number(op.roofline.and_then(|roofline| roofline.roof_gmacs))),
    ("roof_gbs", |op| number(op.roofline.and_then(|roofline| roofline.roof_gbs))),
    ("bound", |op| op.roofline.and_then(|roofline| roofline.bound).map_or("", |bound| bound.name()).into()),
    ("of_roof", |op| number(op.roofline.and_then(|roofline| roofline.of_roof))),
    ("cores", |op| op.core_count.to_string()),
    ("core_min_*", |op| number(op.cores.as_ref().map(|load| load.min_ns))),
    ("core_max_*", |op| number(op.cores.as_ref().map(|load| load.max_ns))),
    ("core_mean_*", |op| number(op.cores.as_ref().map(|load| load.mean_ns))),
    ("core_waiting_*", |op| number(op.cores.as_ref().map(|load| load.waiting_ns))),
    ("imbalance", |op| number(op.cores.as_ref().map(|load| load.imbalance))),
    ("slowest_core", |op| op.cores.as_ref().and_then(|load| load.slowest.clone()).unwrap_or_default()),
    ("cause", |op| op.cores.as_ref().and_then(|load| load.cause.clone()).unwrap_or_default()),
    ("slowest_device", |op| op.devices.as_ref().and_then(|load| load.slowest.clone()).unwrap_or_default()),
];

/// Writes one row for each kernel.
pub fn write_csv(profile: &Profile, out: impl Write) -> Result<()> {
    let mut csv = CsvWriter::new(out);
    csv.row(COLUMNS.map(|(heading, _)| heading.replace('*', profile.unit.name())))?;
    for op in &profile.ops {
        csv.row(COLUMNS.map(|(_, cell)| cell(op)))?;
    }
    Ok(csv.finish()?.flush()?)
}

/// Writes one row for each pair of kernels.
pub fn write_comparison_csv(comparison: &Comparison, out: impl Write) -> Result<()> {
    let mut csv = CsvWriter::new(out);
    let headings =
        ["name", "operator", "duration_*", "baseline_*", "change", "id", "baseline_id", "inputs", "outputs"];
    csv.row(headings.map(|heading| heading.replace('*', comparison.unit.name())))?;
    for pair in &comparison.ops {
        let figures = [pair.duration_ns, pair.baseline_ns, pair.change].map(number);
        let ids = [pair.id, pair.baseline_id].map(|id| id.map(|id| id.to_string()).unwrap_or_default());
        let shapes = [pair.inputs.join(" "), pair.outputs.join(" ")];
        csv.row([&pair.name, &pair.operator].into_iter().chain(&figures).chain(&ids).chain(&shapes))?;
    }
    Ok(csv.finish()?.flush()?)
}

impl Profile {
    /// The name without the time that tt-metal puts in a report's, so that runs form a series.
    fn series(&self) -> &str {
        let stem = self.name.strip_suffix(".csv");
        let undated = stem.map(|stem| stem.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'));
        let is_dated = stem.zip(undated).is_some_and(|(stem, undated)| stem.len() - undated.len() >= 20);
        if is_dated { undated } else { stem }.unwrap_or(&self.name)
    }

    /// The total as `SERIES/total` and each layer as `SERIES/NAME`. Kernels of one name are summed, so
    /// a tt-metal profile gives one benchmark for each operator.
    pub fn measurements(&self) -> Vec<Measurement> {
        // A part of a report is no continuation of the whole.
        let prefix =
            self.series().to_owned() + &self.cut.as_ref().map(|cut| format!(" {cut}")).unwrap_or_default();
        let mut layers: BTreeMap<&str, (&str, f64)> = BTreeMap::new();
        for op in &self.ops {
            layers.entry(&op.name).or_insert((&op.operator, 0.0)).1 += op.duration_ns;
        }
        let total = ("total", ("total", self.total_ns));
        let measurement = |(name, (operator, duration)): (&str, (&str, f64))| Measurement {
            unit: self.unit.name().to_owned(),
            category: operator.to_owned(),
            ..Measurement::timed(format!("{prefix}/{}", shortened(name)), vec![duration])
        };
        std::iter::once(total).chain(layers).map(measurement).collect()
    }
}

/// Converters join the names of fused layers into one that is too long for a benchmark.
fn shortened(name: &str) -> String {
    name.chars().take(400).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_keyed_by_their_unit_and_read_back() {
        let op = Op { name: "=cmd()".into(), duration_ns: 12.0, ..Op::default() };
        let mut profile = Profile { unit: Unit::Packets, ops: vec![op], ..Profile::default() };
        profile.summarise();
        let file = tempfile::NamedTempFile::new().unwrap();
        write_json(&profile, profile.unit, file.as_file()).unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(text.contains("\"total_packets\": 12") && !text.contains("_ns"), "{text}");
        assert_eq!(read_json(file.path()).unwrap().total_ns, 12.0);

        let mut csv = Vec::new();
        write_csv(&profile, &mut csv).unwrap();
        let csv = String::from_utf8(csv).unwrap();
        assert!(csv.contains("duration_packets") && csv.contains("0,'=cmd(),,,12,1,"), "{csv}");
    }
}
