//! A profile in Chrome's trace event format, which Perfetto opens.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::Unit;
use super::model::Profile;

/// The track that holds whole kernels. Lane `n` is track `n + 1`.
const KERNELS: usize = 0;

/// Writes one track of kernels and one for each lane. A count is drawn as one nanosecond each.
pub fn write_trace(profile: &Profile, mut out: impl Write) -> Result<()> {
    let title = match profile.unit {
        Unit::Nanoseconds => profile.title(),
        unit => format!("{} ({}, not time)", profile.title(), unit.name()),
    };
    let process = json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}});
    write!(out, "{{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{process}")?;
    let mut emit = |event: Value| write!(out, ",\n{event}");

    let tracks = std::iter::once("kernels").chain(profile.lanes.iter().map(String::as_str));
    for (track, name) in tracks.enumerate() {
        emit(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}))?;
    }
    let mut starts = Vec::with_capacity(profile.ops.len() + 1);
    let mut now = 0.0;
    for op in &profile.ops {
        now += op.gap_ns;
        starts.push(now);
        let span = |track: usize, offset: f64, duration: f64, args: Value| {
            json!({
                "ph": "X", "name": op.name, "cat": op.operator, "pid": 1, "tid": track,
                "ts": (now + offset) / 1000.0, "dur": duration / 1000.0, "args": args,
            })
        };
        let details = json!({
            "id": op.id, "operator": op.operators(), "inputs": op.inputs, "outputs": op.outputs,
            "macs": op.macs, "bytes": op.bytes, "roofline": op.roofline, "cores": op.cores, "parts": op.parts,
        });
        emit(span(KERNELS, 0.0, op.duration_ns, details))?;
        let mut end = op.duration_ns;
        for slice in &op.slices {
            emit(span(slice.lane + 1, slice.offset_ns, slice.duration_ns, json!({"tiles": slice.tiles})))?;
            end = end.max(slice.offset_ns + slice.duration_ns);
        }
        now += end;
    }
    for signpost in &profile.signposts {
        let at = starts.get(signpost.position).unwrap_or(&now) / 1000.0;
        emit(json!({"ph": "i", "s": "p", "name": signpost.name, "pid": 1, "tid": KERNELS, "ts": at}))?;
    }
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}
