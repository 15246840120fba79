//! The kernel graph: which loops run, what each fuses, and how the tensors between them lie.

use std::sync::Arc;

use tosac_ir::{DType, Origin, Tensor, TensorType};
use tosac_target::Dot;

pub use crate::expr::TensorId;
use crate::expr::{Body, Id, Kind, Range, Term};
use crate::index::Index;
use crate::layout::Layout;

#[derive(Clone, Debug, Default)]
pub struct KernelGraph {
    pub tensors: Vec<Edge>,
    pub steps: Vec<Step>,
    /// Gives the state its initial value.
    pub reset: Vec<Step>,
}

/// What loads of the tensor's elements give; floats as their bits.
pub fn stored_elements(tensor: &Tensor) -> Vec<i64> {
    match tensor.dtype() {
        DType::F32 => tensor.bitcast(DType::U32).ints(),
        DType::F16 | DType::BF16 => tensor.bitcast(DType::U16).ints(),
        DType::U32 => tensor.bitcast(DType::I32).ints(),
        _ => tensor.ints(),
    }
}

/// A tensor that exists in memory.
#[derive(Clone, Debug)]
pub struct Edge {
    pub ty: TensorType,
    pub home: Home,
    pub layout: Layout,
    /// Bounds on an integer tensor's values.
    pub range: Range,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    Input(usize),
    Output(usize),
    Constant(Tensor),
    /// Lasts between runs.
    State,
    /// Lives from its first writer to its last reader. Only these tensors have layouts other than plain.
    Temporary,
}

/// A condition is a tensor of one `bool`.
#[derive(Clone, Debug)]
pub enum Step {
    Kernel(Box<Kernel>),
    If { condition: TensorId, then: Vec<Step>, otherwise: Vec<Step> },
    While { test: Vec<Step>, condition: TensorId, body: Vec<Step> },
    Assert { condition: TensorId, message: String },
}

/// For every point of `shape`: computes the anchor, then `result`, and stores that.
///
/// Counter `n` of the body's indices runs along axis `n` of `shape`. The anchor's value is argument 0.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub shape: Vec<usize>,
    pub anchor: Anchor,
    pub body: Body,
    pub result: Id,
    pub destination: TensorId,
    pub coordinates: Vec<Index>,
    /// A term that is added to the destination's position. Such a kernel runs in order, on one thread.
    pub scatter: Option<Id>,
    /// The source operators, the anchor's first.
    pub origins: Vec<Arc<Origin>>,
}

#[derive(Clone, Debug)]
pub enum Anchor {
    None,
    /// Every output channel sums over a window and all input channels.
    Contraction(Convolution),
    /// Every channel sums over a window of its own input channel.
    Window(Convolution),
    Reduction(Reduction),
    Attention(Box<Attention>),
    Table(Table),
    /// Stores the result in this much of the destination's halo, and nowhere else.
    Halo([usize; 4]),
    /// Writes the whole destination by itself. The kernel's body only hands its value on.
    Routine(Routine),
}

/// A graph operator that takes its elements in an order of its own, such as a sort. Its tensors are plain.
#[derive(Clone, Debug)]
pub struct Routine {
    pub op: tosac_ir::Op,
    /// Each with the shape that the operator sees it in.
    pub operands: Vec<(TensorId, Vec<usize>)>,
}

/// Four axes of a dense tensor. Along the third the elements are evenly spaced, and along the last they are neighbours.
#[derive(Clone, Debug)]
pub struct View {
    pub tensor: TensorId,
    pub shape: [usize; 4],
    /// In terms of the counters 0 to 3.
    pub position: Index,
}

/// See [`tosac_ir::Op::Attention`], whose result has the kernel's shape.
#[derive(Clone, Debug)]
pub struct Attention {
    pub queries: View,
    pub keys: View,
    pub values: View,
    pub past: Option<Past>,
    /// Its last axis may also repeat one element.
    pub bias: Option<View>,
    pub causal: bool,
    pub window: usize,
    pub body: Body,
    /// From a dot product and the bias.
    pub score: Id,
    /// From a score and the largest of its query.
    pub weight: Id,
    /// From a weighted sum of values and the sum of the weights.
    pub result: Id,
}

#[derive(Clone, Debug)]
pub struct Past {
    pub keys: View,
    pub values: View,
    /// How many count in each row of the batch, if not all.
    pub count: Option<TensorId>,
}

/// A matrix of weights that stay in their [`tosac_ir::Blocks`]. The kernel's shape is a matrix too.
#[derive(Clone, Debug)]
pub struct Table {
    pub weights: Tensor,
    /// Dense rows of `f32`, or `i32` indices.
    pub operand: TensorId,
    pub usage: TableUse,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TableUse {
    /// The operand times the table's transpose, from the bits of a bias for each column.
    Product { bias: Vec<i64> },
    /// See [`tosac_ir::Op::RoundedDense`].
    Rounded { block: usize },
    /// The rows that the operand names.
    Rows,
}

impl Table {
    /// What the size of a block is a multiple of, and the same in a rounded product.
    pub const LEAST_BLOCK: usize = 8;
    pub const LEAST_ROUNDED: usize = 16;
}

impl Attention {
    pub fn tensors_mut(&mut self) -> Vec<&mut TensorId> {
        let views = [&mut self.queries, &mut self.keys, &mut self.values].into_iter().chain(&mut self.bias);
        let mut tensors: Vec<_> = views.map(|view| &mut view.tensor).collect();
        if let Some(Past { keys, values, count }) = &mut self.past {
            tensors.extend([&mut keys.tensor, &mut values.tensor].into_iter().chain(count));
        }
        tensors
    }

    fn reads(&self) -> Vec<TensorId> {
        let views = [&self.queries, &self.keys, &self.values].into_iter().chain(&self.bias);
        let past =
            self.past.iter().flat_map(|it| [it.keys.tensor, it.values.tensor].into_iter().chain(it.count));
        views.map(|view| view.tensor).chain(past).collect()
    }

    /// The most keys that a query can meet.
    pub fn length(&self) -> usize {
        self.past.as_ref().map_or(0, |past| past.keys.shape[2]) + self.keys.shape[2]
    }
}

/// An NHWC tensor that is read through a sliding window.
#[derive(Clone, Debug)]
pub struct Source {
    pub tensor: TensorId,
    /// The tensor's own shape or, if it is dense, any with as many elements.
    pub shape: [usize; 4],
    pub pad: [usize; 4],
    /// What the padding holds, as loaded: for a convolution, the zero point.
    pub fill: i64,
}

/// `bias + Σ (input - zero point) · (weight - zero point)`, in wrapping `i32` or in `f32`.
#[derive(Clone, Debug)]
pub struct Convolution {
    pub input: Source,
    pub weights: Weights,
    pub weight_zero_point: i64,
    /// For float weights that are held as integers, the bits of each output channel's scale.
    pub weight_scales: Vec<i64>,
    /// One for each output channel; floats as their bits.
    pub bias: Vec<i64>,
    /// Bounds on each channel's integer result, where they are known.
    pub ranges: Vec<Range>,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub kind: Kind,
    /// Whether a float result's error must be small beside its own products, not just beside the largest input.
    pub local_bound: bool,
    /// The instruction that the input's layout suits, or `None` for one product a lane.
    pub dot: Option<Dot>,
}

#[derive(Clone, Debug)]
pub enum Weights {
    /// `[OC, KH, KW, IC]` for a contraction and `[KH, KW, C, 1]` for a window.
    Constant(Tensor),
    /// A dense `[N, IC, OC]` tensor that is known only at run time.
    Activation(TensorId),
}

/// Folds `term` over `extents`, whose counters are numbered after those of the kernel's shape.
#[derive(Clone, Debug)]
pub struct Reduction {
    pub extents: Vec<usize>,
    pub body: Body,
    pub term: Id,
    pub identity: Id,
    /// Joins arguments 0 and 1. The order of folding is the schedule's choice.
    pub combine: Id,
    /// The tensor that `term` reads with padding.
    pub window: Option<Source>,
}

impl KernelGraph {
    pub fn edge(&self, tensor: TensorId) -> &Edge {
        &self.tensors[tensor.0]
    }

    /// By tensor, the kernels that read it and those that write it.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.tensors.len()];
        let mut count = |kernel: &Kernel| {
            kernel.reads().iter().chain([&kernel.destination]).for_each(|it| uses[it.0] += 1)
        };
        [&self.reset, &self.steps].into_iter().for_each(|steps| walk(steps, &mut count));
        uses
    }

    pub(crate) fn add(&mut self, ty: &TensorType, home: Home) -> TensorId {
        let range = match &home {
            Home::Constant(data) if !ty.dtype.is_float() => data.remember("range", || range_of(data)),
            _ => Range::stored(ty.dtype),
        };
        let layout = Layout::plain(ty.dtype);
        self.tensors.push(Edge { ty: ty.clone(), home, layout, range });
        TensorId(self.tensors.len() - 1)
    }

    /// A kernel that stores the same bits everywhere.
    pub(crate) fn fill(&self, tensor: TensorId, bits: i64) -> Kernel {
        let (mut body, ty) = (Body::default(), &self.edge(tensor).ty);
        let result = body.literal(Kind::stored(ty.dtype), bits);
        Kernel::map(ty.shape.clone(), body, result, tensor, Index::counters(0, &ty.shape))
    }

    /// A kernel that copies one tensor to another with as many elements.
    pub(crate) fn copy(&self, from: TensorId, to: TensorId) -> Kernel {
        let shape = self.edge(to).ty.shape.clone();
        let coordinates = Index::counters(0, &shape);
        let source = self.edge(from);
        let read = Index::linear(&coordinates, &shape).coordinates(&source.ty.shape);
        let mut body = Body::default();
        let result = body.insert(Term::Load(from, read), Kind::stored(source.ty.dtype), source.range);
        Kernel::map(shape, body, result, to, coordinates)
    }
}

impl Step {
    pub fn kernel(&self) -> Option<&Kernel> {
        if let Self::Kernel(kernel) = self { Some(kernel) } else { None }
    }
}

/// What loads of a constant's elements can give.
fn range_of(data: &Tensor) -> Range {
    fn of_bytes<T: Copy + Ord + Into<i64>>(all: &[T]) -> Range {
        let (least, most) =
            all.iter().fold((all[0], all[0]), |(least, most), &it| (least.min(it), most.max(it)));
        Range(least.into(), most.into())
    }
    let of_part = |part: Tensor| match part.dtype() {
        DType::I8 => of_bytes(part.as_slice::<i8>()),
        DType::U8 => of_bytes(part.as_slice::<u8>()),
        _ => Range::of(stored_elements(&part)),
    };
    data.parts().map(of_part).reduce(Range::union).unwrap_or(Range(0, 0))
}

impl Anchor {
    /// The tensors that it reads, perhaps with repeats.
    pub fn reads(&self) -> Vec<TensorId> {
        match self {
            Self::Contraction(it) | Self::Window(it) => match it.weights {
                Weights::Activation(weights) => vec![it.input.tensor, weights],
                Weights::Constant(_) => vec![it.input.tensor],
            },
            Self::Reduction(Reduction { body, term, .. }) => {
                body.needed(&[*term]).into_iter().filter_map(|id| body.term(id).tensor()).collect()
            }
            Self::Routine(it) => it.operands.iter().map(|(tensor, _)| *tensor).collect(),
            Self::Attention(it) => it.reads(),
            Self::Table(it) => vec![it.operand],
            Self::None | Self::Halo(_) => Vec::new(),
        }
    }

    /// The name of the schedule that runs it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::None => "map",
            Self::Contraction(_) => "contraction",
            Self::Window(_) => "window",
            Self::Reduction(_) => "reduction",
            Self::Attention(_) => "attention",
            Self::Table(_) => "table",
            Self::Halo(_) => "halo",
            Self::Routine(it) => it.op.name(),
        }
    }
}

impl Convolution {
    /// The input row or column under a tap of an output position.
    pub fn source(&self, axis: usize, output: Index, tap: Index) -> Index {
        output * self.stride[axis] + tap * self.dilation[axis] - self.input.pad[2 * axis]
    }

    /// The input rows or columns from a window's first tap to its last.
    pub fn reach(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }
}

impl Edge {
    pub fn bytes(&self) -> usize {
        self.layout.bytes(&self.ty.shape)
    }

    /// The position in memory of the element at `coordinates`.
    pub fn address(&self, coordinates: &[Index]) -> Index {
        self.layout.address(&self.ty.shape, coordinates)
    }
}

impl Kernel {
    pub(crate) fn map(
        shape: Vec<usize>,
        body: Body,
        result: Id,
        to: TensorId,
        coordinates: Vec<Index>,
    ) -> Self {
        let (anchor, origins) = (Anchor::None, Vec::new());
        Self { shape, anchor, body, result, destination: to, coordinates, scatter: None, origins }
    }

    /// The terms that are used: the result's and the scatter offset's.
    pub fn terms(&self) -> Vec<Id> {
        self.body.needed(&[self.result, self.scatter.unwrap_or(self.result)])
    }

    /// Every tensor that is read, the anchor's first, each once.
    pub fn reads(&self) -> Vec<TensorId> {
        let mut tensors = self.anchor.reads();
        tensors.extend(self.terms().into_iter().filter_map(|id| self.body.term(id).tensor()));
        let mut seen = foldhash::HashSet::default();
        tensors.retain(|&tensor| seen.insert(tensor));
        tensors
    }

    /// Multiplications that feed an accumulator.
    pub fn macs(&self) -> u64 {
        let each = match &self.anchor {
            Anchor::Contraction(it) => it.kernel[0] * it.kernel[1] * it.input.shape[3],
            Anchor::Window(it) => it.kernel[0] * it.kernel[1],
            Anchor::Attention(it) => {
                let (size, width) = (it.keys.shape[3], it.values.shape[3]);
                return (it.length() * (size + width)) as u64
                    * self.shape[..3].iter().product::<usize>() as u64;
            }
            Anchor::Table(it) if it.usage != TableUse::Rows => it.weights.shape()[1],
            Anchor::Reduction(it) if it.body.as_apply(it.term, crate::expr::Op::Mul).is_some() => {
                it.extents.iter().product()
            }
            _ => 0,
        };
        each as u64 * self.shape.iter().product::<usize>() as u64
    }

    /// Rebuilds the body: see [`Body::rebuild`].
    pub fn rebuild(&mut self, replace: impl FnMut(&Body, &mut Body, Id, &[Id]) -> Option<Id>) {
        let mut roots: Vec<&mut Id> = [&mut self.result].into_iter().chain(&mut self.scatter).collect();
        self.body = self.body.rebuild(&mut roots, replace);
    }

    /// Runs over `shape` instead, which has as many points, in the same order.
    pub fn reshape(&mut self, shape: &[usize]) {
        let old = Index::linear(&Index::counters(0, shape), shape).coordinates(&self.shape);
        self.rebuild(|from, into, id, operands| {
            let term = from.term(id).with_operands(operands).at(&old)?;
            Some(into.insert(term, from.kind(id), from.range(id)))
        });
        if let Anchor::Reduction(it) = &mut self.anchor {
            let old = [old.clone(), Index::counters(shape.len(), &it.extents)].concat();
            it.rebuild(|from, into, id, operands| {
                Some(into.insert(
                    from.term(id).with_operands(operands).at(&old)?,
                    from.kind(id),
                    from.range(id),
                ))
            });
        }
        self.coordinates = self.coordinates.iter().map(|coordinate| coordinate.at(&old)).collect();
        self.shape = shape.to_vec();
    }
}

impl Reduction {
    /// Rebuilds the body: see [`Body::rebuild`].
    pub fn rebuild(&mut self, replace: impl FnMut(&Body, &mut Body, Id, &[Id]) -> Option<Id>) {
        self.body = self.body.rebuild(&mut [&mut self.term, &mut self.identity, &mut self.combine], replace);
    }
}

/// Calls `visit` on every kernel of `steps`, in the order of the text.
pub fn walk<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Kernel)) {
    for step in steps {
        match step {
            Step::Kernel(kernel) => visit(kernel),
            Step::If { then: first, otherwise: second, .. }
            | Step::While { test: first, body: second, .. } => {
                walk(first, visit);
                walk(second, visit);
            }
            Step::Assert { .. } => {}
        }
    }
}
