//! This machine's peaks, from loops of nothing but the instructions that its kernels are made of.
//!
//! All threads work at once, in bursts much shorter than a time slice, so that other work hardly lowers a figure.

use std::sync::{Arc, Barrier};

use anyhow::Result;
use tosac_codegen::Constants;
use tosac_codegen::loops::{Builder, Expr, Format, Function, Instruction, Place, Statement, Var};
use tosac_codegen::plan::{Address, Call, Plan, Step};
use tosac_ir::DType;
use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_runtime::{Executable, Executor, Library};
use tosac_target::{Products, Target};

const BURSTS: usize = 100;
const BURST_BYTES: usize = 4 << 20;
const ROUNDS: usize = 20_000;
const MOST_BYTES: usize = 256 << 20;
/// Where the system does not say.
const USUAL_LAST_CACHE: usize = 8 << 20;
/// How many runs of memory are read and how many are written, side by side.
const MIXES: [[usize; 2]; 5] = [[4, 0], [3, 1], [2, 1], [1, 1], [0, 1]];

/// A function of one buffer, and the multiplications or bytes of a call.
struct Burst {
    function: Function,
    work: usize,
}

fn place(storage: DType, bytes: impl Into<Index>) -> Place {
    Place { argument: 0, storage, bytes: bytes.into(), offset: None }
}

fn store(b: &mut Builder, place: Place, value: Var) {
    b.push(Statement::Store { place, values: vec![value], count: b.ty(value).lanes, clamp: None });
}

/// Independent sums of the target's widest products.
fn multiply(target: &Target, storage: DType, sums: usize) -> Burst {
    let (mut b, lanes, multiplies) = (Builder::default(), target.widest(), &target.multiplies);
    let mut work = 0;
    b.tasks(&[], |b, _| {
        let vector = |number: usize| place(storage, 4 * lanes * number);
        let [x, y] = [0, 1].map(|number| b.load(vector(number), Format::Element, lanes, lanes));
        let sums: Vec<Var> = (0..sums).map(|_| b.accumulator(x)).collect();
        b.repeat(ROUNDS, |b, _| {
            for &sum in &sums {
                let special = |instruction| Expr::Instruction(instruction, vec![sum, x, y]);
                let (next, depth) = match (storage, multiplies.products, multiplies.dots.first()) {
                    (DType::F32, ..) => (Expr::Apply(Op::Fma, vec![x, y, sum]), 1),
                    (_, Products::Matrix, _) => (special(Instruction::DotMatrix), 8),
                    (.., Some(&dot)) => (Expr::Dot(dot, [sum, x, y]), dot.group()),
                    (.., None) => (special(Instruction::MulLong { part: 0, lane: None }), 1),
                };
                b.push(Statement::Set(sum, next));
                work += ROUNDS * lanes * depth;
            }
        });
        sums.into_iter().enumerate().for_each(|(number, sum)| store(b, vector(2 + number), sum));
    });
    Burst { function: b.finish(1), work }
}

/// Passes over about `bytes`, as several runs: those keep more requests in flight than one.
fn stream(target: &Target, bytes: usize, [reads, writes]: [usize; 2]) -> Burst {
    let (mut b, lanes) = (Builder::default(), target.widest());
    // Runs that are whole pages apart would compete for the same sets of a cache.
    let length = (bytes / (reads + writes) - 768) / 4096 * 4096 + 768;
    let passes = BURST_BYTES / bytes;
    b.tasks(&[], |b, _| {
        let first = b.load(place(DType::I32, 0usize), Format::Element, lanes, lanes);
        let sums = [(); 4].map(|()| b.accumulator(first));
        b.points(&[passes, length / (16 * lanes)], &[], &mut |b, at| {
            for (number, &sum) in sums.iter().enumerate() {
                let run = |run: usize| {
                    place(DType::I32, (at[1].clone() * 4usize + number) * (4 * lanes) + run * length)
                };
                let loaded: Vec<Var> =
                    (0..reads).map(|it| b.load(run(it), Format::Element, lanes, lanes)).collect();
                let joined = loaded.into_iter().reduce(|x, y| b.apply(Op::Xor, &[x, y])).unwrap_or(first);
                match writes {
                    0 => b.push(Statement::Set(sum, Expr::Apply(Op::Xor, vec![sum, joined]))),
                    _ => store(b, run(reads), joined),
                }
            }
        });
        sums.into_iter().filter(|_| writes == 0).for_each(|sum| store(b, place(DType::I32, 0usize), sum));
    });
    Burst { function: b.finish(1), work: passes * (reads + writes) * length }
}

/// The best rate of any of `bursts` on all threads together, in billions a second. Each thread has `bytes` to itself,
/// and a burst takes the next [`BURST_BYTES`] of them.
fn best_rate(target: &Target, bursts: &[Burst], bytes: usize, threads: usize) -> Result<f64> {
    let kernels: Vec<String> = (0..bursts.len()).map(|number| format!("burst_{number}")).collect();
    let functions: Vec<Function> = bursts.iter().map(|burst| burst.function.clone()).collect();
    let library = Library::from_code(&tosac_native::compile(&functions, &kernels, target))?;
    let windows = bytes.div_ceil(BURST_BYTES);
    let call = |kernel: usize, number: usize| {
        let arguments = vec![Address::Arena(number % windows * BURST_BYTES)];
        Step::Call(Call { kernel, arguments, tasks: 1, estimated_ns: 0, layer: 0, dispatch: None })
    };
    let plan = Plan {
        steps: (0..bursts.len() * BURSTS).map(|number| call(number / BURSTS, number)).collect(),
        // The last burst writes all. Pages that were never written would all be one page of zeros.
        reset: (0..windows).map(|number| call(bursts.len() - 1, number)).collect(),
        kernels,
        arena_bytes: bytes.min(BURST_BYTES) * windows,
        alignment: target.alignment(),
        ..Plan::default()
    };
    let executable = Arc::new(Executable::new(library, plan, Constants::default(), Vec::new(), Vec::new())?);
    let start = Barrier::new(threads);
    let rates = || -> Result<Vec<f64>> {
        let executor = Executor::new(executable.clone(), 1);
        start.wait();
        let calls = executor?.profile(&[], &mut [])?.calls;
        let rate = |(burst, calls): (&Burst, &[tosac_runtime::CallProfile])| {
            let mut times: Vec<u64> = calls.iter().map(|call| call.end_ns - call.start_ns).collect();
            times.sort_unstable();
            // The very fastest may have run while the other threads did not.
            burst.work as f64 / times[if threads == 1 { 0 } else { BURSTS / 5 }].max(1) as f64
        };
        Ok(bursts.iter().zip(calls.chunks(BURSTS)).map(rate).collect())
    };
    let all: Vec<Vec<f64>> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(rates)).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().expect("a burst does not panic"))
            .collect::<Result<_>>()
    })?;
    Ok((0..bursts.len()).map(|burst| all.iter().map(|rates| rates[burst]).sum()).fold(0.0, f64::max))
}

fn last_cache_bytes() -> usize {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size").unwrap_or_default();
    text.trim().trim_end_matches('K').parse().map_or(USUAL_LAST_CACHE, |kilobytes: usize| kilobytes << 10)
}

/// Float and integer multiplications, and then for each level of memory its capacity (0 for main memory) and its bytes.
pub fn measure(target: &Target, threads: usize) -> Result<Vec<f64>> {
    let mut figures = vec![0.0f64; 2];
    // The first two caches belong to one core each, and the last is shared. Each buffer is just too large for the level
    // before its own.
    let (own, last) = (Target::host().caches, last_cache_bytes());
    let beyond_own = (2 * own.l2_bytes).min(BURST_BYTES);
    let levels = [
        (own.l1_bytes * threads, own.l1_bytes / 2),
        (own.l2_bytes * threads, own.l2_bytes / 4),
        (last, beyond_own),
        (0, ((4 * last).min(MOST_BYTES) / threads).max(4 * BURST_BYTES)),
    ];
    for (level, (capacity, bytes)) in levels.into_iter().enumerate() {
        // The clock's speed wanders, so arithmetic is measured several times.
        for (best, storage) in figures.iter_mut().zip([DType::F32, DType::I32]) {
            let bursts = [8, 12, target.vectors.registers - 4].map(|sums| multiply(target, storage, sums));
            *best = best.max(best_rate(target, &bursts, 4096, threads)?);
        }
        if level == 2 && capacity <= own.l2_bytes * threads {
            continue;
        }
        let burst = |mix| stream(target, bytes.min(BURST_BYTES), mix);
        let past_caches = |it: Burst| Burst { function: Function { streams: true, ..it.function }, ..it };
        let streams = capacity == 0 && target.caches.streams_from_bytes.is_some();
        let bursts: Vec<Burst> = MIXES[2..]
            .iter()
            .filter(|_| streams)
            .map(|&mix| past_caches(burst(mix)))
            .chain(MIXES.map(burst))
            .collect();
        figures.extend([capacity as f64, best_rate(target, &bursts, bytes, threads)?]);
    }
    Ok(figures)
}
