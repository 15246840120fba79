//! From kernels to a function: legalize, plan, place the weights, emit, and rewrite what the target lacks.

use tosac_ir::DType;
use tosac_opt::expr::{
    Body, Id, Kind, Op, Term, legalize, select_rounding, shorten_sums, strict_floats, without_floats,
};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Kernel, KernelGraph, TensorId};
use tosac_target::Target;

use crate::Variant;
use crate::emit::{Frame, Operands, table_alignment};
use crate::job::{Job, over_read_bytes};
use crate::loops::{Builder, Function, Place, Reserved};
use crate::pack::{Filters, Piece, Recipe, Summary};
use crate::plan::Dispatch;
use crate::schedule::{self, Schedule, bands, map, passes};

/// In order, the passes that leave a kernel only the terms that the target's loops have.
const KERNEL_PASSES: [fn(&mut Kernel, &KernelGraph, &Target); 5] = [
    |kernel, _, _| kernel.rebuild(shorten_sums),
    |kernel, _, target| legalize_terms(kernel, target),
    |kernel, _, target| kernel.rebuild(select_rounding(target)),
    |kernel, _, target| round_strictly(kernel, target),
    soften_conversions,
];

/// In order, the passes over a function for a processor. Shaders have their own.
const LOOP_PASSES: [fn(&mut Function, &Target); 2] = [
    |function, target| function.resolve_multiply_adds(target.multiplies.fma),
    |function, target| {
        if target.vectors.whole_accesses {
            function.merge_accesses();
        }
    },
];

/// What all the functions of a program are made for.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub graph: &'a KernelGraph,
    pub target: &'a Target,
    pub threads: usize,
    /// See [`Job::model_bytes`].
    pub model_bytes: usize,
    /// By tensor, the steps that read or write it.
    pub uses: &'a [usize],
}

/// What a function needs. Its arguments are its tables, `weights`, `reads`, the destination, and the workspace if it
/// has one.
#[derive(Clone)]
pub struct Needs {
    pub reserved: Reserved,
    /// Each with the position of its kernel among the function's.
    pub weights: Vec<(usize, Piece)>,
    pub reads: Vec<TensorId>,
    /// Tensors whose memory the destination may take over, since each element is read before it is written.
    pub may_overwrite: Vec<TensorId>,
    /// Whether the target's vectors cannot hold its values.
    pub scalar: bool,
    pub multiplications: u64,
    /// Rough processor cycles.
    pub cycles: u64,
}

impl Needs {
    /// The same for `kernels`, which have the same likeness, with the tensors `to` in place of `from`.
    pub fn moved(&self, kernels: &[&Kernel], from: &[TensorId], to: &[TensorId]) -> Self {
        let mut needs = self.clone();
        for tensor in needs.reads.iter_mut().chain(&mut needs.may_overwrite) {
            *tensor = to[from.iter().position(|it| it == tensor).expect("the kernels mention it")];
        }
        for (kernel, piece) in &mut needs.weights {
            match piece {
                Piece::Packed(filters, _) => {
                    *filters = Filters::of(kernels[*kernel]).expect("its like has weights")
                }
                Piece::Table(weights, _) => {
                    let Anchor::Table(it) = &kernels[*kernel].anchor else {
                        unreachable!("its like is a table")
                    };
                    weights.clone_from(&it.weights);
                }
                Piece::Bytes(_) | Piece::Tensor(_) => unreachable!("weights have a recipe"),
            }
        }
        needs
    }
}

/// A function that has been cut into the calls that compute it.
pub struct Placed {
    pub needs: Needs,
    pub pieces: Vec<(Function, Option<Dispatch>)>,
    /// See [`crate::plan::Layer::fallback`].
    pub fallback: Option<String>,
}

/// A kernel that is ready to be planned.
struct Layer {
    kernel: Kernel,
    filters: Option<Filters>,
    summary: Summary,
}

/// One function for one kernel, or for several that [`bands::length`] or [`passes::length`] has counted.
pub fn lower(setting: Setting, kernels: &[&Kernel], variant: Variant) -> (Function, Needs) {
    let Setting { graph, target, threads, model_bytes, uses } = setting;
    let pass = passes::extents(kernels[0]).filter(|_| kernels.len() > 1);
    let shaped =
        |&kernel: &&Kernel| pass.map_or_else(|| kernel.clone(), |[rows, _]| passes::by_rows(kernel, rows));
    let mut layers: Vec<Layer> =
        kernels.iter().map(|kernel| Layer::new(shaped(kernel), graph, target)).collect();
    if let [alone] = &mut layers[..] {
        map::merge_axes(graph, &mut alone.kernel, target.widest());
    }
    let scalar = (target.vectors.integers_only && !has_only_words(&layers[0].kernel))
        .then(|| target.clone().with(|it| (it.vectors.lanes, it.vectors.whole_accesses) = (vec![1], false)));
    if let (Anchor::Window(it), Some(_)) = (&mut layers[0].kernel.anchor, &scalar) {
        it.dot = None;
    }
    let target = scalar.as_ref().unwrap_or(target);
    let jobs: Vec<Job> = layers
        .iter()
        .map(|Layer { kernel, summary, .. }| Job {
            graph,
            kernel,
            target,
            summary,
            variant,
            threads,
            model_bytes,
        })
        .collect();

    let (alone, banded) = match jobs[..] {
        [job] => (Some(schedule::plan(job)), Vec::new()),
        _ if pass.is_some() => (None, Vec::new()),
        _ => (None, jobs.iter().map(|&job| bands::plan(job)).collect()),
    };
    let plans = alone.iter().map(|it| &**it).chain(banded.iter().map(|it| &**it as &dyn Schedule));

    let multiplications = plans.clone().zip(&jobs).map(|(plan, &job)| plan.multiplications(job)).sum();

    let (mut b, mut weights) = (Builder::default(), Vec::new());
    let mut place = |(at, plan): (usize, &dyn Schedule)| -> Vec<Place> {
        if let (Some(recipe), Anchor::Table(it)) = (plan.table(), &jobs[at].kernel.anchor) {
            weights.push((at, Piece::Table(it.weights.clone(), recipe)));
            return vec![Place {
                argument: weights.len(),
                storage: DType::U8,
                bytes: Index::default(),
                offset: None,
            }];
        }
        let recipes = plan.recipes(jobs[at]).into_iter().zip(layers[at].filters.iter().cycle());
        recipes
            .map(|(recipe, filters)| place_weights(jobs[at], &mut b, &mut weights, (at, filters), recipe))
            .collect()
    };
    let places: Vec<Vec<Place>> = plans.enumerate().map(&mut place).collect();

    let rings = match pass {
        Some(_) => {
            passes::rings(graph, &jobs.iter().map(|job| job.kernel).collect::<Vec<_>>(), target, &mut b)
        }
        None => bands::rings(graph, kernels, uses, target, &mut b),
    };
    let mut reads: Vec<TensorId> = Vec::new();
    for tensor in layers.iter().flat_map(|layer| layer.kernel.reads()) {
        if !reads.contains(&tensor) && rings.iter().all(|ring| ring.tensor != tensor) {
            reads.push(tensor);
        }
    }
    if !rings.is_empty() {
        b.scratch(DType::U8, over_read_bytes(target).next_multiple_of(target.alignment()));
    }
    let operands = Operands { first: 1 + weights.len(), reads, rings };
    let frame = |at: usize| Frame {
        job: jobs[at],
        operands: &operands,
        weights: places.get(at).map_or(&[], Vec::as_slice),
        filters: layers[at].filters.as_ref(),
    };
    match &alone {
        Some(plan) => plan.emit(&frame(0), &mut b),
        None if pass.is_some() => passes::emit(&(0..jobs.len()).map(frame).collect::<Vec<_>>(), &mut b),
        None => bands::emit(
            &banded.iter().enumerate().map(|(at, it)| (&**it, frame(at))).collect::<Vec<_>>(),
            &mut b,
        ),
    }

    let (reserved, destination) = (std::mem::take(&mut b.reserved), operands.first + operands.reads.len());
    let mut function = b.finish(destination + 1 + usize::from(reserved.workspace_bytes > 0));
    function.streams = streams(jobs[0]);
    if target.gpu.is_none() {
        LOOP_PASSES.iter().for_each(|pass| pass(&mut function, target));
    }
    debug_assert_eq!(function.verify(target, destination), Ok(()), "in\n{function}");
    let constant_bytes = reserved.tables.len() + weights.iter().map(|it| it.1.bytes()).sum::<usize>();
    let needs = Needs {
        may_overwrite: alone.map(|plan| overwritable(&frame(0), &*plan)).unwrap_or_default(),
        scalar: scalar.is_some(),
        multiplications,
        cycles: jobs.iter().map(|&job| cycles(job)).sum::<u64>() + constant_bytes as u64 / 32,
        reserved,
        weights,
        reads: operands.reads,
    };
    (function, needs)
}

impl Layer {
    fn new(mut kernel: Kernel, graph: &KernelGraph, target: &Target) -> Self {
        let filters = Filters::of(&kernel);
        KERNEL_PASSES.iter().for_each(|pass| pass(&mut kernel, graph, target));
        Self { kernel, summary: Summary::of(filters.as_ref()), filters }
    }
}

/// Shared weights are an argument, and are packed when the program is linked. Others are packed into the tables.
fn place_weights(
    job: Job,
    b: &mut Builder,
    shared: &mut Vec<(usize, Piece)>,
    (kernel, filters): (usize, &Filters),
    recipe: Recipe,
) -> Place {
    let storage = recipe.storage;
    if job.shares_weights() {
        shared.push((kernel, Piece::Packed(filters.clone(), recipe.into())));
        return Place { argument: shared.len(), storage, bytes: Index::default(), offset: None };
    }
    let mut bytes = vec![0; recipe.bytes()];
    recipe.pack(filters, &mut bytes);
    b.table(storage, table_alignment(job.target, storage), &bytes)
}

fn legalize_terms(kernel: &mut Kernel, target: &Target) {
    let channels = match &mut kernel.anchor {
        Anchor::Contraction(it) | Anchor::Window(it) => it.ranges.clone(),
        Anchor::Reduction(it) => {
            it.rebuild(legalize(target, &[]));
            Vec::new()
        }
        _ => Vec::new(),
    };
    kernel.rebuild(legalize(target, &channels));
}

fn round_strictly(kernel: &mut Kernel, target: &Target) {
    let Some(gpu) = &target.gpu else { return };
    kernel.rebuild(strict_floats(gpu));
    if let Anchor::Reduction(reduction) = &mut kernel.anchor {
        reduction.rebuild(strict_floats(gpu));
    }
}

/// Where vectors hold no floats, a short map between floats and narrow integers, as a quantize is, works on their bits.
fn soften_conversions(kernel: &mut Kernel, graph: &KernelGraph, target: &Target) {
    if !(target.vectors.integers_only && matches!(kernel.anchor, Anchor::None) && kernel.terms().len() <= 64)
    {
        return;
    }
    let ends: Vec<DType> =
        kernel.reads().into_iter().chain([kernel.destination]).map(|it| graph.edge(it).ty.dtype).collect();
    if ends.contains(&DType::F32) && ends.iter().any(|dtype| dtype.is_integer() && dtype.size() <= 2) {
        let mut soft = kernel.clone();
        soft.rebuild(without_floats);
        if has_only_words(&soft) {
            *kernel = soft;
        }
    }
}

/// Whether the kernel computes only with integers of up to 32 bits. It may move floats.
fn has_only_words(kernel: &Kernel) -> bool {
    let is_word = |body: &Body, id: Id| match body.term(id) {
        _ if body.kind(id) == Kind::I64 => false,
        Term::Load(..) | Term::Apply(Op::Bitcast(_), _) => true,
        term => term.operands().iter().chain([&id]).all(|&id| body.kind(id) == Kind::I32),
    };
    let words = |body: &Body, terms: Vec<Id>| terms.into_iter().all(|id| is_word(body, id));
    words(&kernel.body, kernel.terms())
        && match &kernel.anchor {
            Anchor::Reduction(it) => words(&it.body, it.body.needed(&[it.term, it.combine])),
            Anchor::Routine(_) | Anchor::Attention(_) | Anchor::Table(_) => false,
            _ => true,
        }
}

/// An ordinary store first reads its cache line, which is wasted on a result that no cache could keep.
fn streams(job: Job) -> bool {
    let vast = job
        .target
        .caches
        .streams_from_bytes
        .is_some_and(|least| job.edge(job.kernel.destination).bytes() >= least);
    vast && matches!(job.kernel.anchor, Anchor::None) && job.kernel.shape.len() == 1
}

fn overwritable(f: &Frame, plan: &dyn Schedule) -> Vec<TensorId> {
    let Kernel { shape, body, anchor, scatter, destination, .. } = f.kernel;
    // Two bindings of one dispatch may not overlap if either is written.
    if f.target.gpu.is_some()
        || scatter.is_some()
        || shape.iter().product::<usize>() != f.edge(*destination).ty.elements()
    {
        return Vec::new();
    }
    let (written, of_anchor) = (f.output(&Index::counters(0, shape)), anchor.reads());
    let in_step = |tensor: TensorId| {
        let edge = f.edge(tensor);
        edge.layout.storage.size() == written.storage.size()
            && f.kernel.terms().into_iter().all(|id| match body.term(id) {
                Term::Load(read, at) if *read == tensor => {
                    f.input(tensor, edge.address(at)).bytes == written.bytes
                }
                other => other.tensor() != Some(tensor),
            })
    };
    let in_step =
        f.operands.reads.iter().copied().filter(|tensor| !of_anchor.contains(tensor) && in_step(*tensor));
    in_step.chain(of_anchor.iter().copied().filter(|_| plan.overwrites_input(f))).collect()
}

fn cycles(Job { kernel, target, .. }: Job) -> u64 {
    let points = kernel.shape.iter().product::<usize>() as u64;
    let anchor = match &kernel.anchor {
        Anchor::Halo(_) => return 0,
        Anchor::None => 0,
        Anchor::Routine(it) => {
            let read: usize = it.operands.iter().map(|(_, shape)| shape.iter().product::<usize>()).sum();
            return read as u64
                + if matches!(it.op, tosac_ir::Op::RunningSum { .. }) { 0 } else { 50 * points };
        }
        Anchor::Contraction(it) => kernel.macs() / (2 * it.dot.map_or(1, |dot| dot.group() as u64)),
        Anchor::Window(_) | Anchor::Attention(_) => kernel.macs() * 3 / 4,
        Anchor::Table(_) => kernel.macs() / 4 + 16 * points,
        Anchor::Reduction(it) => {
            points
                * (it.extents.iter().product::<usize>() * (1 + it.body.needed(&[it.term]).len() / 3)) as u64
        }
    };
    (anchor + points * (1 + kernel.terms().len() as u64 / 3)) / target.widest() as u64 + points / 4
}
