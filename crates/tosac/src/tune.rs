//! Choosing each kernel's schedule by measurement.
//!
//! Each round builds the whole model with one more change to every kernel, and times its calls in turn with
//! those of the untuned model. A kernel is thus measured on the caches that it really finds, and a busy
//! moment slows both sides alike.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tosac_codegen::{Program, Variant};
use tosac_ir::Module;
use tosac_launch::Device;
use tosac_runtime::{Executable, Executor, Key};
use tosac_target::Target;

use crate::backend::{Draft, Maker};
use crate::device::Probes;
use crate::interface::Interface;
use crate::noise::random_inputs;
use crate::program::with_variants;
use crate::{ErrorKind, Options, Result, Tensor};

/// How long two models are compared, unless their least turns take longer.
const DURATION: Duration = Duration::from_millis(400);
const LEAST_TURNS: usize = 3;
/// The first run of a turn finds the other model in the caches.
const RUNS_IN_A_TURN: usize = 3;
/// A change must save this part of a kernel's time, so that noise seldom decides.
const LEAST_GAIN: f64 = 0.02;

/// Refuses to tune code that would not run in this process.
pub(crate) fn check(target: &Target, options: &Options) -> Result<()> {
    let place = match &options.launch.device {
        _ if !options.tune => return Ok(()),
        None | Some(Device::Local) if target.runs_here() => return Ok(()),
        None | Some(Device::Local) => format!("this machine cannot run {}", target.name),
        Some(device) => format!("not on {device}"),
    };
    Err(ErrorKind::Options.error(format!("tuning measures kernels in this process: {place}")))
}

/// The variant of each layer, if the model has been tuned on this many threads or the options ask for it now.
pub(crate) fn winners(
    module: &Module,
    untuned: &Program,
    draft: &Draft,
    maker: &Maker,
    options: &Options,
) -> Result<Option<Vec<Variant>>> {
    let (library, cache) = (draft.key(), options.cache());
    let setting = format!("winners {} {} {}", env!("TOSAC_BUILD"), options.threads, untuned.plan);
    let key = Key::of([setting.as_bytes(), &library.to_bytes()]);
    let known = cache.as_ref().and_then(|cache| serde_json::from_slice(&cache.get(key)?).ok());
    if known.is_some() || !options.tune {
        return Ok(known);
    }
    let winners = Tuner { module, maker, options }.search(untuned)?;
    if let (Some(cache), Ok(text)) = (cache, serde_json::to_vec(&winners)) {
        cache.put(key, &[&text]);
    }
    Ok(Some(winners))
}

struct Tuner<'a> {
    module: &'a Module,
    maker: &'a Maker,
    options: &'a Options,
}

impl Tuner<'_> {
    fn search(&self, untuned: &Program) -> Result<Vec<Variant>> {
        let (changes, quiet) = (Variant::CHANGES, self.options.clone().on_progress(|_, _| {}));
        let report = |done| self.options.progress.0(done, changes.len() + 2);
        report(0);
        let mut baseline = self.executor(untuned, &quiet)?;
        let mut standings = Standings::new(untuned.plan.kernels_of_layers());
        let mut tried = vec![self.maker.draft(untuned).key()];
        for (round, change) in changes.into_iter().enumerate() {
            report(round + 1);
            let variants: Vec<Variant> = standings.variants().into_iter().map(change).collect();
            let program = self.program(&variants)?;
            let key = self.maker.draft(&program).key();
            if !tried.contains(&key) {
                tried.push(key);
                let [before, after] = self.race([&mut baseline, &mut self.executor(&program, &quiet)?])?;
                standings.enter(&variants, &before, &after);
            }
        }
        report(changes.len() + 1);
        // Kernels that each won beside other neighbours must still win together.
        let variants = standings.variants();
        let times = self.race([&mut baseline, &mut self.executor(&self.program(&variants)?, &quiet)?])?;
        let [before, after] = times.map(|layers| layers.iter().sum::<u64>());
        report(changes.len() + 2);
        Ok(if after < before { variants } else { Vec::new() })
    }

    fn program(&self, variants: &[Variant]) -> Result<Program> {
        with_variants(self.module, self.maker.target(), self.options, Probes::None, variants)
    }

    fn executor(&self, program: &Program, options: &Options) -> Result<Executor> {
        let library = self.maker.draft(program).load(options)?;
        let (inputs, outputs) = Interface::of(self.module).sizes();
        let executable =
            Executable::new(library, program.plan.clone(), program.constants.clone(), inputs, outputs)?;
        Ok(Executor::new(Arc::new(executable), options.threads)?)
    }

    /// For each model, the least nanoseconds of a call of each layer. A layer that never ran has none.
    fn race(&self, mut models: [&mut Executor; 2]) -> Result<[Vec<u64>; 2]> {
        let Interface { inputs, outputs, .. } = Interface::of(self.module);
        let inputs = random_inputs(&inputs, 0);
        let inputs: Vec<&[u8]> = inputs.iter().map(Tensor::bytes).collect();
        let mut outputs: Vec<Tensor> = outputs.into_iter().map(|info| Tensor::zeros(info.ty)).collect();
        let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(Tensor::bytes_mut).collect();
        let refused = |error| ErrorKind::Run.error(format!("cannot tune on random inputs: {error}"));

        let (mut times, mut turns, start) = ([Vec::new(), Vec::new()], 0, Instant::now());
        while turns < LEAST_TURNS || start.elapsed() < DURATION {
            for (model, least) in models.iter_mut().zip(&mut times) {
                for _ in 0..RUNS_IN_A_TURN {
                    for call in model.profile(&inputs, &mut outputs).map_err(refused)?.calls {
                        least.resize(least.len().max(call.layer + 1), None);
                        let time = call.end_ns - call.start_ns;
                        least[call.layer] = Some(time.min(least[call.layer].unwrap_or(time)));
                    }
                }
            }
            turns += 1;
        }
        Ok(times.map(|layers| layers.into_iter().map(Option::unwrap_or_default).collect()))
    }
}

/// The best variants so far. Layers that share a kernel are judged together, and so go on sharing one.
struct Standings {
    /// By layer.
    kernels: Vec<usize>,
    /// By kernel: the variant, and its time as a part of the untuned time.
    best: Vec<(Variant, f64)>,
}

impl Standings {
    fn new(kernels: Vec<usize>) -> Self {
        let count = kernels.iter().max().map_or(0, |last| last + 1);
        Self { kernels, best: vec![(Variant::default(), 1.0); count] }
    }

    /// By layer.
    fn variants(&self) -> Vec<Variant> {
        self.kernels.iter().map(|&kernel| self.best[kernel].0).collect()
    }

    /// Takes each layer's variant, its untuned time and its time with the variant.
    fn enter(&mut self, variants: &[Variant], before: &[u64], after: &[u64]) {
        let mut totals = vec![(0, 0); self.best.len()];
        for ((&kernel, before), after) in self.kernels.iter().zip(before).zip(after) {
            totals[kernel] = (totals[kernel].0 + before, totals[kernel].1 + after);
        }
        for (&kernel, &variant) in self.kernels.iter().zip(variants) {
            let (before, after) = totals[kernel];
            let part = after as f64 / before as f64;
            if before > 0 && part < self.best[kernel].1 * (1.0 - LEAST_GAIN) {
                self.best[kernel] = (variant, part);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tosac_interp::random::{self, Case, Style};

    use super::*;

    #[test]
    fn a_variant_must_clearly_beat_the_best_over_all_layers_of_its_kernel() {
        let tile = |tile| Variant { tile, ..Variant::default() };
        let mut standings = Standings::new(vec![0, 1, 0, 2, 3]);
        standings.enter(&[tile(1); 5], &[100, 100, 100, 100, 0], &[90, 99, 120, 80, 0]);
        assert_eq!(standings.variants(), [0, 0, 0, 1, 0].map(tile));
        standings.enter(&[tile(2); 5], &[200, 200, 200, 200, 0], &[150, 300, 210, 170, 0]);
        assert_eq!(standings.variants(), [2, 0, 2, 1, 0].map(tile));
    }

    #[test]
    fn variants_change_the_code_and_not_the_bits() {
        let cache = tempfile::tempdir().unwrap();
        let options = Options::new().cache_dir(cache.path().join("cache"));
        let maker = Maker::new(Target::host(), &options).unwrap();
        let seeds = std::env::var("TOSAC_VARIANT_SEEDS").map_or(8, |count| count.parse().unwrap());
        let mut changed = 0;
        for seed in 0..seeds {
            let wishes = random::Options { style: Style::Network, max_channels: 40, ..Default::default() };
            let Case { module, runs, .. } = Case::generate(seed, &wishes);
            let tuner = Tuner { module: &module, maker: &maker, options: &options };
            let results = |program: &Program| {
                let zeros = |ty| Tensor::zeros(ty);
                let mut outputs: Vec<Tensor> =
                    module.graph.types(module.graph.outputs()).into_iter().map(zeros).collect();
                let inputs: Vec<&[u8]> = runs[0].inputs.iter().map(Tensor::bytes).collect();
                let mut buffers: Vec<&mut [u8]> = outputs.iter_mut().map(Tensor::bytes_mut).collect();
                tuner.executor(program, &options).unwrap().run(&inputs, &mut buffers).unwrap();
                outputs.iter().map(|output| output.bytes().to_vec()).collect::<Vec<_>>()
            };
            let untuned = tuner.program(&[]).unwrap();
            let variant = Variant {
                other_algorithm: true,
                tile: seed as usize % 4,
                other_order: seed % 3 > 0,
                other_products: seed % 2 == 0,
            };
            let tuned = tuner.program(&vec![variant; untuned.plan.layers.len()]).unwrap();
            changed += u64::from(tuned.kernel_sources().kernels != untuned.kernel_sources().kernels);
            assert!(results(&tuned) == results(&untuned), "seed {seed}");
        }
        assert!(2 * changed >= seeds, "only {changed} graphs have another schedule");
    }
}
