//! `tosac bench`: the cost of a whole run, from the caller's input to the caller's output.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tosac::device::Probes;
use tosac::measure::Measurement;
use tosac::{ErrorKind, Model, Tensor};
use tosac_launch::Device;

use crate::data::samples::{InputArguments, Samples};
use crate::device::{Instrument, probes};
use crate::exit::Outcome;
use crate::model::ModelArguments;
use crate::numbers::seconds;
use crate::output;
use crate::table::{Table, thousands};

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to measure
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Put probes around kernels or loops, and report them by source operator
    #[arg(long, value_name = "WHAT", value_enum, conflicts_with = "compiled")]
    instrument: Option<Instrument>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[cfg(feature = "lab")]
    #[command(flatten)]
    recording: crate::lab::Recording,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    model: ModelArguments,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let mut subject = arguments.model;
    subject.compiling.device.probes = probes(arguments.instrument);
    subject.fit_to(&arguments.inputs)?;
    let start = Instant::now();
    let compiled =
        if arguments.instrument.is_some() { Ok(subject.compile()?) } else { subject.compile_or_stage()? };
    let model = match compiled {
        Ok(model) => model,
        Err(staged) => {
            return staged
                .bench(&arguments.inputs, arguments.seconds, start, arguments.json)
                .map(|()| Outcome::Success);
        }
    };
    let compile_s = start.elapsed().as_secs_f64();
    let inputs = Samples::open(&arguments.inputs, model.inputs(), &subject.card())?.get(0)?;

    let mut instance = model.instance()?;
    let measurement = match tosac::measure::measure(&mut instance, &inputs, arguments.seconds) {
        Err(error) if error.kind() == ErrorKind::Run && model.device().0 != Device::Local => {
            // A measured run is silent. One that reports its progress can say where it fails.
            subject.compiling.device.probes = Probes::Layers;
            subject.compile()?.instance()?.run(&inputs)?;
            return Err(error.into());
        }
        Err(error) if arguments.instrument.is_none() => {
            let staged = subject.stage_after(error.into())?;
            return staged
                .bench(&arguments.inputs, arguments.seconds, Instant::now(), arguments.json)
                .map(|()| Outcome::Success);
        }
        measurement => measurement?,
    };

    let mut report = Report::new(&subject, &model, &measurement, compile_s);
    if arguments.instrument.is_some() {
        report.add_probes(&model, &inputs)?;
    }
    #[cfg(feature = "lab")]
    {
        let target = tosac_lab::profile::series_target(
            model.target(),
            model.adapter(),
            model.threads(),
            &model.device().0,
        ) + &crate::lab::build_flags(&subject.compiling)
            + if arguments.instrument.is_some() { ", --instrument" } else { "" };
        let (name, file) =
            (crate::lab::model_name(&subject), tosac_track::store::Subject::of_file(&subject.model));
        report.json["series"] = json!({"benchmark": name, "target": target, "file": file});
        let mut median =
            tosac_track::store::Measurement::timed(name, vec![measurement.percentile(50) as f64]);
        median.unit = measurement.unit.name().to_owned();
        arguments.recording.record("bench", &target, file.as_ref(), || vec![median])?;
    }
    if arguments.json { output::print_json(&report.json) } else { output::print(report.lines.join("\n")) }?;
    Ok(Outcome::Success)
}

/// The results, for people and for programs.
struct Report {
    lines: Vec<String>,
    json: Value,
}

impl Report {
    fn new(subject: &ModelArguments, model: &Model, measurement: &Measurement, compile_s: f64) -> Self {
        let (target, threads, (device, unit)) = (model.target(), model.threads(), model.device());
        let (cached, runs) = (model.was_cached(), measurement.counts.len());
        let arena_bytes = model.plan().map(|plan| plan.arena_bytes as u64);
        let mut json = json!({
            "model": subject.model.display().to_string(), "target": target, "device": device.to_string(),
            "threads": threads, "runs": runs, "compile_s": compile_s, "cached": cached, "arena_bytes": arena_bytes,
        });
        let place = model.adapter().map_or_else(
            || format!("{device}, {threads} thread(s)"),
            |adapter| {
                json["adapter"] = adapter.into();
                adapter.to_owned()
            },
        );
        let mut lines = Vec::new();
        if unit.is_exact() {
            json[unit.name()] = measurement.percentile(0).into();
            lines.push(format!(
                "count    {} {}, under emulation",
                thousands(measurement.percentile(0)),
                unit.name()
            ));
        } else {
            for (key, label, percent) in
                [("min", "fastest", 0), ("median", "median", 50), ("p90", "90 %", 90)]
            {
                let count = measurement.percentile(percent);
                let (value, shown, unit) = match measurement.timing() {
                    Some(_) => (json!(count as f64 / 1000.0), format!("{:.1}", count as f64 / 1000.0), "us"),
                    None => (json!(count), thousands(count), unit.name()),
                };
                json[format!("{key}_{unit}")] = value;
                lines.push(format!("{label:8} {shown} {unit}"));
            }
        }
        lines.push(format!("runs     {} of {target} on {place}", thousands(runs as u64)));
        lines.push(format!("compile  {compile_s:.3} s{}", if cached { " (from the cache)" } else { "" }));
        lines.extend(arena_bytes.map(|bytes| format!("arena    {} bytes", thousands(bytes))));
        if let Some(bytes) = measurement.stack_bytes {
            json["stack_bytes"] = bytes.into();
            lines.push(format!("stack    {} bytes", thousands(bytes)));
        }
        Self { lines, json }
    }

    fn add_probes(&mut self, model: &Model, inputs: &[Tensor]) -> Result<()> {
        let mut instance = model.instance()?;
        instance.run(inputs)?;
        let profile = tosac::measure::profile(&mut instance, inputs)?;
        let layers = model.plan().map_or(&[][..], |plan| &plan.layers);
        let mut totals = vec![None; layers.len()];
        for call in &profile.calls {
            *totals[call.layer].get_or_insert(0) += call.end_ns - call.start_ns;
        }
        let unit = model.device().1.name();
        let (mut table, mut described) = (Table::new([format!(">{unit}").as_str(), "layer"]), Vec::new());
        for (index, (layer, total)) in layers.iter().zip(totals).enumerate() {
            let Some(total) = total else { continue };
            table.row([thousands(total), layer.name()]);
            let mut loops = Vec::new();
            for inner in profile.loops.iter().filter(|inner| inner.layer == index) {
                let name = format!("  {}, entered {} times", inner.name, thousands(inner.entries));
                table.row([thousands(inner.total_ns), name]);
                loops.push(json!({ "name": inner.name, "entries": inner.entries, unit: inner.total_ns }));
            }
            described.push(json!({ "sources": layer.sources, unit: total, "loops": loops }));
        }
        self.lines.push(format!("\n{table}"));
        self.json["probes"] = described.into();
        Ok(())
    }
}
