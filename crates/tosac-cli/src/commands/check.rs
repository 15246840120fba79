//! `tosac check`: a target against the interpreter.

use std::ops::Range;

use anyhow::Result;
use serde_json::json;
use tosac::check::{Difference, Layers, Oracle};
use tosac::graph::Interface;
use tosac_ir::Module;

use crate::data::samples::{InputArguments, Samples};
use crate::exit::Outcome;
use crate::model::ModelArguments;
use crate::numbers::positive;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Compare every layer's result, even if the outputs agree
    #[arg(long)]
    layers: bool,
    /// How far a float may be off, as a part of its tensor's largest value [default: 1e-4 for f32, or more
    /// where the model itself magnifies rounding]
    #[arg(long, value_parser = positive)]
    tolerance: Option<f64>,
    /// Carry a recurrent model's state from each sample to the next
    #[arg(long)]
    keep_state: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    model: ModelArguments,
}

/// The first result of one sample that differs.
struct Mismatch {
    sample: usize,
    /// The result's position among the outputs, and its name.
    position: usize,
    name: String,
    difference: Difference,
}

struct Checker<'a> {
    arguments: &'a Arguments,
    samples: &'a Samples<'a>,
}

impl Checker<'_> {
    /// Runs these samples through the target and the interpreter, and gives the target's name too.
    fn compare(&self, module: &Module, samples: Range<usize>) -> Result<(String, Vec<Mismatch>)> {
        let options = self.arguments.model.compiling.options();
        let model = tosac::graph::compile(module, &options)?;
        let mut subject = model.instance()?;
        let mut oracle = Oracle::new(module, self.arguments.tolerance)?;
        let mut mismatches = Vec::new();
        for sample in samples {
            if !self.arguments.keep_state {
                subject.reset()?;
                oracle.reset()?;
            }
            let inputs = self.samples.get(sample)?;
            let (got, expected) = (subject.run(&inputs)?, oracle.run(&inputs)?);
            mismatches.extend((0..got.len()).find_map(|position| {
                let difference = expected[position].difference(&got[position])?;
                Some(Mismatch { sample, position, name: module.outputs[position].name.clone(), difference })
            }));
        }
        Ok((model.target().to_owned(), mismatches))
    }

    /// The first layer to differ in the first of these samples in which any does.
    fn first_among(
        &self,
        layers: &Layers<'_>,
        chosen: Range<usize>,
        samples: Range<usize>,
    ) -> Result<Option<Mismatch>> {
        let mismatch = self.compare(&layers.exposing(chosen.clone()), samples)?.1.into_iter().next();
        Ok(mismatch.map(|mismatch| Mismatch { position: chosen.start + mismatch.position, ..mismatch }))
    }

    /// The layer behind a wrong output of this sample.
    fn locate(&self, layers: &Layers<'_>, sample: usize) -> Result<Option<Mismatch>> {
        let samples = if self.arguments.keep_state { 0..sample + 1 } else { sample..sample + 1 };
        let mut found = self.first_among(layers, 0..layers.count(), samples.clone())?;
        // Making every result an output stops fusion, which can hide the fault. Then cut the model short
        // at one layer after another, halving the range each time.
        let mut suspects = if found.is_some() { 0..0 } else { 0..layers.count() };
        while !suspects.is_empty() {
            let middle = suspects.start.midpoint(suspects.end - 1);
            match self.first_among(layers, middle..middle + 1, samples.clone())? {
                Some(mismatch) => (suspects.end, found) = (middle, Some(mismatch)),
                None => suspects.start = middle + 1,
            }
        }
        Ok(found)
    }
}

pub fn run(mut arguments: Arguments) -> Result<Outcome> {
    arguments.model.fit_to(&arguments.inputs)?;
    let module = arguments.model.module()?;
    let (interface, layers) = (Interface::of(&module), Layers::of(&module));
    let card = arguments.model.card();
    let samples = Samples::open(&arguments.inputs, &interface.inputs, &card)?;
    let (checker, count) = (Checker { arguments: &arguments, samples: &samples }, samples.count());

    let (target, mismatches) = checker.compare(&module, 0..count)?;
    let layer = match mismatches.first() {
        Some(first) => checker.locate(&layers, first.sample)?,
        None if arguments.layers => checker.first_among(&layers, 0..layers.count(), 0..count)?,
        None => None,
    };
    let (agreeing, passed) = (count - mismatches.len(), mismatches.is_empty() && layer.is_none());

    if arguments.json {
        let describe = |mismatch: &Mismatch| {
            let Difference { count, elements, largest, index, got, expected } = &mismatch.difference;
            json!({
                "sample": samples.name(mismatch.sample), "name": mismatch.name, "differing": count,
                "elements": elements, "largest": largest, "index": index,
                "got": got.as_float(), "expected": expected.as_float(),
            })
        };
        output::print_json(&json!({
            "target": target, "passed": passed, "samples": count, "agreeing": agreeing,
            "output": mismatches.first().map(describe), "layer": layer.as_ref().map(describe),
        }))?;
    } else {
        let explain = |what: String, mismatch: &Mismatch| {
            let sample = samples.is_list().then(|| format!(", sample {}", samples.name(mismatch.sample)));
            let line = format!("{what}{}: {}", sample.unwrap_or_default(), mismatch.difference);
            output::print(output::printable(&line))
        };
        if let Some(first) = mismatches.first() {
            explain(format!("output {:?}", first.name), first)?;
        }
        match &layer {
            Some(layer) => explain(format!("the first layer that differs is {}", layer.name), layer)?,
            None if arguments.layers && passed => {
                output::print(format!("all {} layers agree", layers.count()))?
            }
            None => {}
        }
        output::print(format!("{target} agrees with the interpreter on {agreeing} of {count} sample(s)"))?;
    }
    Ok(if passed { Outcome::Success } else { Outcome::Finding })
}
