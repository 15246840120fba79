//! Profiles of a model that tosac runs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tosac::{INTERPRETER, Model, Tensor};
use tosac_codegen::plan::{Layer, Plan};
use tosac_interp::Interpreter;
use tosac_ir::Module;
use tosac_launch::Device;
use tosac_runtime::{CallProfile, LoopProfile, Span};
use tosac_track::machine::Machine;
use tosac_track::store::median;

use super::Unit;
use super::measure::{FLOAT, INTEGER};
use super::model::{Balance, Op, Part, Profile, Slice};
use super::roofs::{Roofline, Roofs};

const LEAST_RUNS: usize = 3;
/// Interruptions hit few kernels but most runs, which then take this many times their kernels' medians.
const DISTURBED: f64 = 1.5;
/// From this many times a plain run, the total says more about the probes than about the model.
const INFLATED: f64 = 1.25;
/// Bounds the memory of the runs that are kept.
const MOST_CALLS: usize = 500_000;

/// What to run, and for how long.
pub struct Sampling<'a> {
    pub name: &'a str,
    pub inputs: &'a [Tensor],
    pub threads: usize,
    pub duration: Duration,
    /// Whether the model has probes around its loops, and so runs in a process of its own.
    pub with_loops: bool,
}

/// The tracker's name for a target, which keeps adapters, thread counts and devices in series of their own.
pub fn series_target(target: &str, adapter: Option<&str>, threads: usize, device: &Device) -> String {
    match (device, threads) {
        _ if let Some(adapter) = adapter => format!("{target} on {adapter}"),
        (Device::Local, 1) => target.to_owned(),
        (Device::Local, _) => format!("{target}, {threads} threads"),
        (device, _) => format!("{target} on {device}"),
    }
}

/// Runs a compiled model many times, in this process with and without probes in turn. Each kernel shows
/// its median run.
pub fn profile_model(model: &Model, roofs: Roofs, sampling: &Sampling) -> Result<Profile> {
    let layers = &work_of_each_call(model.plan().context("the interpreter has no kernels to profile")?);
    let (device, unit) = model.device();
    let mut instance = model.instance()?;
    // Besides warming up, a plain run is the one in which a device can name the layer that fails.
    let mut outputs = instance.run(sampling.inputs)?;
    let inputs: Vec<&[u8]> = sampling.inputs.iter().map(Tensor::bytes).collect();
    let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(Tensor::bytes_mut).collect();

    let (mut runs, mut plain, mut calls) = (Vec::new(), Vec::new(), 0);
    let (least, duration) =
        if unit.is_exact() { (1, Duration::ZERO) } else { (LEAST_RUNS, sampling.duration) };
    let start = Instant::now();
    while runs.len() < least || (start.elapsed() < duration && calls < MOST_CALLS) {
        if device == Device::Local && !sampling.with_loops {
            let before = Instant::now();
            instance.run_into(&inputs, &mut outputs)?;
            plain.push(before.elapsed().as_nanos() as f64);
        }
        let run = tosac::measure::profile_into(&mut instance, &inputs, &mut outputs)?;
        calls += run.calls.len() + 1;
        runs.push(run);
    }
    let adapter = model.adapter();
    let target = series_target(model.target(), adapter, sampling.threads, &device);
    let mut profile = Profile {
        name: sampling.name.to_owned(),
        machine: if device == Device::Local && adapter.is_none() {
            format!("{target} on {}", Machine::current().cpu)
        } else {
            target.clone()
        },
        target,
        unit,
        unprofiled_ns: median(&plain),
        lanes: match adapter {
            Some(_) => vec!["GPU".to_owned()],
            None => (0..sampling.threads).map(|thread| format!("core {thread}")).collect(),
        },
        roofs,
        ..Profile::default()
    };
    add_kernels(&mut profile, layers, runs);
    let on_cpu =
        |layer: &Layer| Some(format!("{} runs on the CPU: {}", layer.name(), layer.fallback.as_ref()?));
    profile.notes.extend(layers.iter().filter_map(on_cpu));
    if adapter.is_some() {
        profile
            .notes
            .push("kernels have the device's own timestamps; a whole run adds copies and waiting".to_owned());
    } else if profile.unprofiled_ns.is_some_and(|whole| whole > DISTURBED * profile.total_ns) {
        profile.notes.push("whole runs took much longer than their kernels; is the machine busy?".to_owned());
    } else if profile.unprofiled_ns.is_some_and(|whole| profile.total_ns > INFLATED * whole) {
        profile.notes.push("probes add much to kernels this short; go by the unprofiled time".to_owned());
    }
    Ok(profile)
}

/// The layers, each with one call's share of its work. A GPU's limits may split a layer into several calls.
fn work_of_each_call(plan: &Plan) -> Vec<Layer> {
    let mut calls = vec![0; plan.layers.len()];
    plan.calls().into_iter().for_each(|call| calls[call.layer] += 1);
    let share = |(layer, calls): (&Layer, u64)| Layer {
        macs: layer.macs / calls,
        multiplications: layer.multiplications / calls,
        bytes: layer.bytes / calls,
        ..layer.clone()
    };
    plan.layers.iter().zip(calls).map(share).collect()
}

/// A model with state or control flow may take another path each time. The commonest one is shown.
fn add_kernels(profile: &mut Profile, layers: &[Layer], runs: Vec<tosac_runtime::Profile>) {
    let count = runs.len();
    let mut paths: BTreeMap<Vec<usize>, Vec<tosac_runtime::Profile>> = BTreeMap::new();
    for run in runs {
        paths.entry(run.calls.iter().map(|call| call.layer).collect()).or_default().push(run);
    }
    let (path, runs) = paths.into_iter().max_by_key(|(_, runs)| runs.len()).unwrap_or_default();
    if runs.len() < count {
        profile
            .notes
            .push(format!("{} of {count} runs took other branches and are left out", count - runs.len()));
    }
    profile.runs = runs.len();
    for (position, &layer) in path.iter().enumerate() {
        let mut order: Vec<&tosac_runtime::Profile> = runs.iter().collect();
        order.sort_by_key(|run| run.calls[position].end_ns - run.calls[position].start_ns);
        let tosac_runtime::Profile { calls, loops, .. } = order[order.len() / 2];
        let previous_end = position.checked_sub(1).map_or(0, |previous| calls[previous].end_ns);
        let mut op = timed(profile, &layers[layer], &calls[position]);
        op.gap_ns = calls[position].start_ns.saturating_sub(previous_end) as f64;
        let part = |it: &LoopProfile| Part {
            name: it.name.clone(),
            duration_ns: it.total_ns as f64,
            count: it.entries,
        };
        op.parts = loops.iter().filter(|it| it.layer == layer && it.entries > 0).map(part).collect();
        profile.ops.push(op);
    }
    profile.summarise();
}

fn timed(profile: &Profile, layer: &Layer, call: &CallProfile) -> Op {
    let duration_ns = (call.end_ns - call.start_ns) as f64;
    let slice = |span: &Span| Slice {
        lane: span.thread,
        offset_ns: span.start_ns.saturating_sub(call.start_ns) as f64,
        duration_ns: (span.end_ns - span.start_ns) as f64,
        tiles: Some(span.tasks.len()),
    };
    let slices: Vec<Slice> = call.spans.iter().map(slice).collect();
    let lanes = &profile.lanes;
    let compute = profile.roofs.gmacs(if layer.float { FLOAT } else { INTEGER });
    Op {
        duration_ns,
        roofline: Roofline::new(
            layer.multiplications,
            layer.bytes,
            duration_ns,
            compute,
            profile.roofs.gbs(layer.bytes),
        )
        .filter(|_| profile.unit == Unit::Nanoseconds),
        core_count: (0..lanes.len()).filter(|&lane| slices.iter().any(|slice| slice.lane == lane)).count(),
        cores: Balance::of_threads(&slices, lanes, duration_ns).filter(|_| lanes.len() > 1).map(Box::new),
        slices,
        ..describe_layer(layer)
    }
}

/// A kernel in the model's own terms, without any time.
pub(crate) fn describe_layer(layer: &Layer) -> Op {
    let (id, operator, name) = match layer.sources.first() {
        Some(source) => (source.index, source.operator.as_str(), source.name.as_str()),
        None => (0, layer.schedule.as_str(), layer.schedule.as_str()),
    };
    Op {
        fused: layer.sources.iter().skip(1).map(|source| source.operator.clone()).collect(),
        schedule: layer.schedule.clone() + if layer.fallback.is_some() { " on the CPU" } else { "" },
        inputs: layer.inputs.clone(),
        outputs: layer.outputs.clone(),
        macs: layer.macs,
        bytes: layer.bytes,
        ..named(id, operator, name)
    }
}

fn named(id: usize, operator: &str, name: &str) -> Op {
    let name = if name.is_empty() { format!("{operator} {id}") } else { name.to_owned() };
    Op { id, name, operator: operator.to_owned(), ..Op::default() }
}

/// The interpreter's time for each source operator.
pub fn profile_interpreter(module: &Module, sampling: &Sampling) -> Result<Profile> {
    let graph = &module.graph;
    let (mut ops, mut op_of_node) = (Vec::new(), Vec::new());
    for nodes in graph.nodes().chunk_by(|a, b| a.origin.is_some() && a.origin == b.origin) {
        let op = match &nodes[0].origin {
            Some(origin) => named(origin.index, &origin.operator, &origin.name),
            None => named(op_of_node.len(), nodes[0].op.name(), ""),
        };
        let is_own = |value| nodes.iter().any(|node| node.outputs.contains(value));
        let read = nodes.iter().flat_map(|node| &node.inputs);
        let read = read.filter(|&value| graph.constant(*value).is_none() && !is_own(value));
        let inputs =
            BTreeSet::from_iter(read).into_iter().map(|&value| graph.ty(value).to_string()).collect();
        let outputs =
            nodes[nodes.len() - 1].outputs.iter().map(|&value| graph.ty(value).to_string()).collect();
        op_of_node.extend(nodes.iter().map(|_| ops.len()));
        ops.push(Op { inputs, outputs, core_count: 1, ..op });
    }

    let mut interpreter = Interpreter::new(module.clone())?;
    let (mut runs, start) = (Vec::new(), Instant::now());
    while runs.is_empty()
        || (start.elapsed() < sampling.duration && runs.len() * (ops.len() + 1) < MOST_CALLS)
    {
        let (mut times, mut last) = (vec![0.0; ops.len()], Instant::now());
        interpreter.run_observed(sampling.inputs, &mut |value, _| {
            let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
            if let Some(node) = graph.producer(value).filter(|_| graph.constant(value).is_none()) {
                times[op_of_node[node.index()]] += elapsed.as_nanos() as f64;
            }
        })?;
        runs.push(times);
    }
    for (index, op) in ops.iter_mut().enumerate() {
        op.duration_ns = median(&runs.iter().map(|times| times[index]).collect::<Vec<_>>()).unwrap_or(0.0);
    }
    ops.retain(|op| op.duration_ns > 0.0);
    let (machine, target) = (format!("{INTERPRETER} on {}", Machine::current().cpu), INTERPRETER.to_owned());
    let mut profile = Profile {
        name: sampling.name.to_owned(),
        machine,
        target,
        runs: runs.len(),
        ops,
        ..Profile::default()
    };
    profile.summarise();
    Ok(profile)
}
