//! The process that runs one case, and may crash or hang doing so.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tosac::device::{Launch, Probes};
use tosac::{ErrorKind, INTERPRETER, Model, Options, Tensor};
use tosac_ir::{DType, Module, ValueId};
use tosac_launch::Device;
use tosac_runtime::Toolchain;
use tosac_track::machine::Machine;

use super::results::Verdict;
use super::spec::{Case, Settings};
use crate::profile::Unit;
use crate::trace::coverage::Test;

/// The time is divided into this many batches, each of which gives a sample.
const BATCHES: u32 = 9;
const LEAST_SAMPLES: usize = 3;
/// How long past its limit a worker waits for the sweep to stop it.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Task {
    /// Compile the case, and compare it with the interpreter.
    Check,
    Time,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub task: Task,
    pub settings: Settings,
    pub case: Case,
}

impl Job {
    /// How long it may take, if there is a limit.
    pub fn limit(&self) -> Option<Duration> {
        let timing = if self.task == Task::Time { self.settings.seconds } else { 0.0 };
        Duration::try_from_secs_f64(self.settings.timeout + timing).ok()
    }

    pub fn answer_path(job: &Path) -> PathBuf {
        job.with_extension("answer")
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Answer {
    pub verdict: Verdict,
    pub detail: String,
    pub samples: Vec<f64>,
    pub tests: Vec<Test>,
}

impl Answer {
    pub fn fault(verdict: Verdict, detail: impl ToString) -> Answer {
        Answer { verdict, detail: detail.to_string(), ..Answer::default() }
    }
}

/// Does the job in the file that a [`Runner`](super::Runner) wrote, and leaves the answer beside it.
pub fn work(path: &Path) -> Result<()> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let job: Job = serde_json::from_slice(&text)?;
    if let Some(limit) = job.limit() {
        // If the sweep is killed, nobody else ends a kernel that hangs.
        std::thread::spawn(move || {
            std::thread::sleep(limit.saturating_add(ORPHAN_GRACE));
            std::process::exit(1);
        });
    }
    let answer = attempt(&job).unwrap_or_else(|error| {
        // On a device, it is not this process that dies.
        let was_running = error.downcast_ref::<tosac::Error>().is_some_and(|it| it.kind() == ErrorKind::Run);
        Answer::fault(if was_running { Verdict::Crash } else { Verdict::Error }, format!("{error:#}"))
    });
    Ok(tosac_files::write(Job::answer_path(path), serde_json::to_vec(&answer)?)?)
}

fn options(settings: &Settings, probes: Probes) -> Result<Options> {
    let device = settings.device.as_deref().map(str::parse).transpose()?;
    let launch = Launch { device, probes, ..Launch::default() };
    let options = Options::new().target(&settings.target).threads(settings.threads).launch(launch);
    let options =
        settings.backend.as_deref().map(str::parse).transpose()?.into_iter().fold(options, Options::backend);
    Ok(settings.cc.iter().fold(settings.adapter.iter().fold(options, Options::adapter), Options::cc))
}

/// The target's own name, what its device counts, and the machine, whose processor is the GPU if that runs the cases.
/// An error here would be every case's, so it stops the sweep instead.
pub(super) fn resolve_target(settings: &Settings) -> Result<(String, Unit, Machine)> {
    let options = options(settings, Probes::None)?;
    let here = Machine::current();
    if settings.target == INTERPRETER {
        ensure!(settings.device.is_none(), "the interpreter runs on no device");
        return Ok((INTERPRETER.to_owned(), Unit::Nanoseconds, here));
    }
    let target = tosac::generate::target(&options)?;
    if settings.device_for(&target.name) == Device::Local
        && target.gpu.is_none()
        && settings.adapter.is_none()
    {
        ensure!(target.runs_here(), "this machine cannot run the target {}", target.name);
        if tosac::generate::backend(&target, &options)? == tosac::Backend::C {
            Toolchain::new(target.clone(), &options)?;
        }
        return Ok((target.name, Unit::Nanoseconds, here));
    }
    // Only a run shows that the compiler, the linker and the device all answer.
    let model = tosac::graph::compile(&tosac_ops::module("add", Some(DType::I32), |_| vec![1])?, &options)?;
    model.instance()?.run(&tosac::measure::random_inputs(model.inputs(), 0))?;
    let cpu = model.adapter().map_or(here.cpu, str::to_owned);
    Ok((target.name, model.device().1, Machine { cpu, ..here }))
}

fn attempt(job: &Job) -> Result<Answer> {
    let module = job.case.module()?;
    let probes = if job.task == Task::Check { Probes::Layers } else { Probes::None };
    let model = tosac::graph::compile(&module, &options(&job.settings, probes)?)?;
    match job.task {
        Task::Check => {
            let mismatch = first_mismatch(&module, &model)?;
            // Coverage judges the model that ran, and not the one that was asked for.
            let mut tests = Test::in_module(&job.case.name, &module)?;
            tests.iter_mut().for_each(|test| test.failed = mismatch.is_some());
            let answer = mismatch.map_or_else(Answer::default, |text| Answer::fault(Verdict::Mismatch, text));
            Ok(Answer { tests, ..answer })
        }
        Task::Time => {
            let samples = time(&model, Duration::try_from_secs_f64(job.settings.seconds)?)?;
            Ok(Answer { samples, ..Answer::default() })
        }
    }
}

fn first_mismatch(module: &Module, model: &Model) -> Result<Option<String>> {
    let mut reference = tosac_interp::Interpreter::new(module.clone())?;
    let mut instance = model.instance()?;
    let tolerances = tosac::check::tolerances(module);
    let noise = tosac::measure::random_inputs(model.inputs(), 1).into_iter().zip(module.graph.inputs());
    let rescaled = noise.map(|(noise, &input)| rescaled(noise, zero_point(module, input))).collect();
    for inputs in [tosac::measure::random_inputs(model.inputs(), 0), rescaled] {
        let (found, expected) = (instance.run(&inputs)?, reference.run(&inputs)?);
        for (index, &tolerance) in tolerances.iter().enumerate() {
            if let Some(difference) = tosac::check::difference(&found[index], &expected[index], tolerance) {
                return Ok(Some(format!("output {index}: {difference}")));
            }
        }
    }
    Ok(None)
}

/// Noise of another size. Over their whole range, integers saturate most results of a quantized
/// layer, so they move near their zero point. Floats move out past the knees of activations.
fn rescaled(noise: Tensor, zero_point: i64) -> Tensor {
    let ty = noise.ty().clone();
    match ty.dtype {
        dtype if dtype.is_float() => {
            Tensor::from_floats(ty, noise.floats().into_iter().map(|value| 8.0 * value))
        }
        dtype if dtype.is_integer() => {
            Tensor::from_ints(ty, noise.ints().into_iter().map(|value| zero_point + (value - zero_point) / 8))
        }
        _ => noise,
    }
}

/// The zero point with which the first node that has one for `input` reads it.
fn zero_point(module: &Module, input: ValueId) -> i64 {
    let readers = module.graph.nodes().iter().filter(|node| node.inputs.first() == Some(&input));
    let mut zero_points = readers.filter_map(|node| {
        let position = node.op.operand_names().iter().position(|name| name.ends_with("_zp"))?;
        module.graph.constant(node.inputs[position])?.as_splat()
    });
    zero_points.next().map_or(0, |zero_point| zero_point.as_int())
}

/// The cost of one run. In this process runs are timed in batches, since a small kernel is quicker than the clock.
fn time(model: &Model, duration: Duration) -> Result<Vec<f64>> {
    let mut instance = model.instance()?;
    let inputs = tosac::measure::random_inputs(model.inputs(), 0);
    if model.device().0 != Device::Local {
        let measured = tosac::measure::measure(&mut instance, &inputs, duration)?;
        let percents: &[usize] = if measured.counts.len() < LEAST_SAMPLES { &[50] } else { &[25, 50, 75] };
        return Ok(percents.iter().map(|&percent| measured.percentile(percent) as f64).collect());
    }
    let mut outputs = instance.run(&inputs)?;
    let inputs: Vec<&[u8]> = inputs.iter().map(Tensor::bytes).collect();
    let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(Tensor::bytes_mut).collect();
    let mut batch = |runs: u32| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| instance.run_into(&inputs, &mut outputs)).map(|()| start.elapsed())
    };
    let mut runs = 1;
    while batch(runs)? < duration / (2 * BATCHES) && runs < u32::MAX / 2 {
        runs *= 2;
    }
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < LEAST_SAMPLES
        || (start.elapsed() < duration && samples.len() < 2 * BATCHES as usize)
    {
        samples.push((batch(runs)?.as_nanos() as f64 / f64::from(runs) * 100.0).round() / 100.0);
    }
    Ok(samples)
}
