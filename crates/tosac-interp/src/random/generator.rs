//! The state that all steps share: the graph so far, and the values that later steps may use.

use fastrand::Rng;
use tosac_ir::{Builder, DType, Module, NanMode, Op, Result, Tensor, TensorType, ValueId, Variable};

use super::data::Fill;
use super::{Options, Style, tolerance};

/// Larger values are not used again, which keeps a case's cost in proportion to its steps.
const MAX_REUSED_ELEMENTS: usize = 20_000;

pub struct Generator<'a> {
    pub rng: Rng,
    pub options: &'a Options,
    pub builder: Builder,
    pub variables: Vec<Variable>,
    /// Values that must be outputs, beside those that nothing uses.
    pub outputs: Vec<ValueId>,
    pool: Vec<ValueId>,
    fills: Vec<Fill>,
}

pub fn any(_: DType) -> bool {
    true
}

pub fn number(dtype: DType) -> bool {
    dtype != DType::Bool
}

impl<'a> Generator<'a> {
    /// A module, and the inputs of each run.
    pub fn generate(seed: u64, options: &'a Options) -> Result<(Module, Vec<Vec<Tensor>>)> {
        let mut generator = Self {
            rng: Rng::with_seed(seed),
            options,
            builder: Builder::new(),
            variables: Vec::new(),
            outputs: Vec::new(),
            pool: Vec::new(),
            fills: Vec::new(),
        };
        let steps = options.steps.max(1);
        let layers = match options.style {
            Style::Operators | Style::Ordered => 0,
            Style::Network => steps,
            Style::Mixed => generator.rng.usize(..=steps / 2),
        };
        if layers > 0 {
            generator.network(layers)?;
        }
        for _ in layers..steps {
            let value = generator.operator()?;
            generator.offer(value);
        }
        Ok(generator.finish())
    }

    fn operator(&mut self) -> Result<ValueId> {
        match self.rng.u8(..20) {
            ..14 if self.options.style == Style::Ordered && !self.one_in(8) => self.ordered(),
            0 | 1 if self.options.control_flow => self.control(),
            2..5 => self.window(),
            5..9 => self.layout(),
            9 | 10 => self.reduction(),
            _ => self.elementwise(),
        }
    }

    fn finish(mut self) -> (Module, Vec<Vec<Tensor>>) {
        let uses = self.builder.graph().use_counts();
        for &value in &self.pool {
            let is_end = uses[value.index()] == 0 || self.pool.last() == Some(&value);
            if (is_end || self.rng.u8(..10) == 0) && !self.outputs.contains(&value) {
                self.outputs.push(value);
            }
        }
        let graph = self.builder.finish(&self.outputs).pruned();
        let types = graph.types(graph.inputs());
        let runs = if self.variables.is_empty() { 1 } else { 3 };
        let inputs = (0..runs)
            .map(|_| types.iter().zip(&self.fills).map(|(ty, fill)| fill.tensor(ty, &mut self.rng)).collect())
            .collect();
        (Module { variables: self.variables, ..Module::new(graph) }, inputs)
    }

    /// Lets later steps use a value; if none does, it is an output.
    pub fn offer(&mut self, value: ValueId) {
        self.pool.push(value);
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn nan_mode(&mut self) -> NanMode {
        self.choose(&[NanMode::Propagate, NanMode::Ignore])
    }

    pub fn has_floats(&self) -> bool {
        self.options.dtypes.iter().any(|dtype| dtype.is_float())
    }

    /// One of the chosen types that `fits`, or else one of those that are always there.
    pub fn dtype(&mut self, fits: impl Fn(DType) -> bool) -> DType {
        let mut choices: Vec<DType> =
            self.options.dtypes.iter().copied().filter(|&dtype| fits(dtype)).collect();
        if choices.is_empty() {
            choices.extend([DType::I8, DType::I32, DType::Bool].into_iter().filter(|&dtype| fits(dtype)));
        }
        self.choose(&choices)
    }

    pub fn ty(&self, value: ValueId) -> TensorType {
        self.builder.ty(value).clone()
    }

    pub fn extent(&mut self) -> usize {
        self.rng.usize(1..=self.options.max_extent.max(1))
    }

    /// Odd counts as often as the multiples of 8 that fill vectors.
    pub fn channels(&mut self) -> usize {
        let count = self.rng.usize(1..=self.options.max_channels.max(1));
        match self.rng.u8(..5) {
            0 => count.min(self.rng.usize(1..=4)),
            1 | 2 if count >= 8 => count / 8 * 8,
            _ => count,
        }
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let extent = |axis: usize| match rank - axis {
            1 => self.channels(),
            2 | 3 if rank < 5 => self.extent(),
            _ => self.choose(&[1, 1, 2, 3]),
        };
        (0..rank).map(extent).collect()
    }

    pub fn input(&mut self, ty: TensorType, fill: Fill) -> Result<ValueId> {
        self.fills.push(fill);
        self.builder.input(ty)
    }

    pub fn constant(&mut self, dtype: DType, shape: &[usize], fill: Fill) -> ValueId {
        self.builder.constant(fill.tensor(&TensorType::new(dtype, shape), &mut self.rng))
    }

    /// A new input or a constant.
    pub fn fresh(&mut self, dtype: DType, shape: &[usize], fill: Fill) -> Result<ValueId> {
        if self.rng.bool() {
            Ok(self.constant(dtype, shape, fill))
        } else {
            self.input(TensorType::new(dtype, shape), fill)
        }
    }

    pub fn zero_point(&mut self, dtype: DType) -> ValueId {
        let value = match dtype {
            _ if dtype.is_float() || self.one_in(3) => 0,
            _ if dtype.bits() > 8 => Fill::Between(-300.0, 300.0).int(dtype, &mut self.rng),
            _ => Fill::Mixed.int(dtype, &mut self.rng),
        };
        self.builder.scalar(dtype, value, 1)
    }

    /// An earlier value that `fits`, most often the latest.
    fn reuse(&mut self, exact: bool, fits: impl Fn(&TensorType) -> bool) -> Option<ValueId> {
        let inexact = tolerance::inexact_values(self.builder.graph());
        let usable = |value: &ValueId| {
            let ty = self.builder.ty(*value);
            (1..=MAX_REUSED_ELEMENTS).contains(&ty.elements())
                && fits(ty)
                && !(exact && inexact[value.index()])
        };
        let choices: Vec<ValueId> = self.pool.iter().copied().filter(usable).collect();
        let latest = *choices.last()?;
        match self.rng.u8(..8) {
            0 => None,
            1..4 => Some(self.choose(&choices)),
            _ => Some(latest),
        }
    }

    /// A value that is not empty, whose rank is in `ranks` and whose type `fits`. If `exact`, every target
    /// computes the same bits for it.
    pub fn pick(&mut self, ranks: [usize; 2], exact: bool, fits: impl Fn(DType) -> bool) -> Result<ValueId> {
        let [min, max] = ranks;
        if let Some(value) = self.reuse(exact, |ty| (min..=max).contains(&ty.rank()) && fits(ty.dtype)) {
            return Ok(value);
        }
        let rank = self.choose(&[0, 1, 2, 2, 3, 3, 4, 4, 4, 5]).clamp(min, max);
        let ty = TensorType::new(self.dtype(fits), self.shape(rank));
        let value = self.input(ty, Fill::Mixed)?;
        self.offer(value);
        Ok(value)
    }

    /// `shape` with some extents, or all, or none set to 1.
    pub fn narrowed(&mut self, shape: &[usize]) -> Vec<usize> {
        let kept = self.choose(&[0.0, 0.5, 0.5, 1.0, 1.0]);
        shape.iter().map(|&extent| if self.rng.f64() < kept { extent } else { 1 }).collect()
    }

    /// A second operand for an element-wise operator on a value of `shape`.
    pub fn partner(&mut self, dtype: DType, shape: &[usize], exact: bool) -> Result<ValueId> {
        let broadcasts = |ty: &TensorType| {
            ty.rank() == shape.len() && ty.shape.iter().zip(shape).all(|(a, b)| a == b || *a == 1 || *b == 1)
        };
        let grown = |ty: &TensorType| ty.shape.iter().zip(shape).map(|(a, b)| a.max(b)).product::<usize>();
        let reused =
            self.reuse(exact, |ty| ty.dtype == dtype && broadcasts(ty) && grown(ty) <= MAX_REUSED_ELEMENTS);
        if let Some(value) = reused.filter(|_| self.rng.bool()) {
            return Ok(value);
        }
        let mut partner = self.narrowed(shape);
        // Now and then it is the first operand that broadcasts.
        if let Some(axis) = shape.iter().position(|&extent| extent == 1).filter(|_| self.one_in(4)) {
            partner[axis] = 3;
        }
        self.fresh(dtype, &partner, Fill::Mixed)
    }

    pub fn op(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.builder.op(op, inputs)
    }
}
