//! Writes graph operators as chains of methods.

use tosac_ir::{DType, NanMode, Node, Op, Scalar, Tensor, TensorType, ValueId};

use crate::{Emitter, Result, ensure, invalid};

pub(crate) fn same_rank<'g>(values: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
    let rank = values.iter().map(|value| value.rank()).max().unwrap_or(0);
    values.iter().map(|value| value.expand_rank(rank)).collect()
}

/// The shape to which both shapes broadcast.
pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Result<Vec<usize>> {
    let rank = left.len().max(right.len());
    let extent =
        |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let merge = |axis| match (extent(left, axis), extent(right, axis)) {
        (1, extent) | (extent, 1) => Ok(extent),
        (one, other) if one == other => Ok(one),
        _ => invalid!("the shapes {left:?} and {right:?} do not broadcast"),
    };
    (0..rank).map(merge).collect()
}

#[derive(Clone, Copy)]
pub struct Value<'g> {
    pub graph: &'g Emitter,
    pub id: ValueId,
}

/// The second operand of an element-wise method: a value, or a number that takes the first one's type.
pub trait Term<'g> {
    fn beside(self, first: Value<'g>) -> Value<'g>;
}

impl<'g> Term<'g> for Value<'g> {
    fn beside(self, _: Value<'g>) -> Value<'g> {
        self
    }
}

impl<'g, S: Into<Scalar>> Term<'g> for S {
    fn beside(self, first: Value<'g>) -> Value<'g> {
        first.graph.scalar(first.dtype(), self)
    }
}

macro_rules! binary_methods {
    ($($name:ident => $op:expr;)*) => {$(
        pub fn $name(self, other: impl Term<'g>) -> Result<Self> {
            self.binary($op, other)
        }
    )*};
}

/// What is known at compile time.
impl Value<'_> {
    pub fn ty(self) -> TensorType {
        self.graph.builder.borrow().ty(self.id).clone()
    }

    pub fn dtype(self) -> DType {
        self.graph.builder.borrow().ty(self.id).dtype
    }

    pub fn shape(self) -> Vec<usize> {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.ty().rank()
    }

    pub fn elements(self) -> usize {
        self.ty().elements()
    }

    /// The elements of a constant.
    pub fn data(self) -> Option<Tensor> {
        self.graph.builder.borrow().constant_value(self.id).cloned()
    }

    /// The node that computes it, or `None` for an input.
    pub fn producer(self) -> Option<Node> {
        let builder = self.graph.builder.borrow();
        builder.graph().producer(self.id).map(|id| builder.graph().node(id).clone())
    }

    /// The first element of a constant, as an integer.
    pub fn known(self) -> Option<i64> {
        self.data().filter(|data| data.elements() > 0).map(|data| data.get(0).as_int())
    }

    /// The shape, which must have this rank. `what` names the operand in the error.
    pub fn extents<const RANK: usize>(self, what: &str) -> Result<[usize; RANK]> {
        match self.shape().try_into() {
            Ok(extents) => Ok(extents),
            Err(_) => invalid!("{what} is {}; expected rank {RANK}", self.ty()),
        }
    }

    /// An axis that counts from the end if it is negative.
    pub fn axis(self, axis: impl Into<i64>) -> Result<usize> {
        resolve_axis(axis.into(), self.rank())
    }
}

pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

/// Element-wise arithmetic, with NumPy's broadcasting.
impl<'g> Value<'g> {
    pub fn unary(self, op: Op) -> Result<Self> {
        self.graph.op(op, &[self])
    }

    pub fn binary(self, op: Op, other: impl Term<'g>) -> Result<Self> {
        self.graph.elementwise(op, &[self, other.beside(self)])
    }

    binary_methods! {
        plus => Op::Add;
        minus => Op::Sub;
        max => Op::Maximum { nan_mode: NanMode::Propagate };
        min => Op::Minimum { nan_mode: NanMode::Propagate };
        equal => Op::Equal;
        greater => Op::Greater;
        at_least => Op::GreaterEqual;
        and => Op::LogicalAnd;
        bit_and => Op::BitwiseAnd;
        shift_left => Op::LogicalLeftShift;
        shift_right => Op::ArithmeticRightShift { round: false };
        shift_right_half_up => Op::ArithmeticRightShift { round: true };
    }

    pub fn less(self, other: impl Term<'g>) -> Result<Self> {
        other.beside(self).greater(self)
    }

    /// `other - self`.
    pub fn subtracted_from(self, other: impl Term<'g>) -> Result<Self> {
        other.beside(self).minus(self)
    }

    /// Integers of 8 and 16 bits give `i32`.
    pub fn times(self, other: impl Term<'g>) -> Result<Self> {
        self.times_shifted(other, 0)
    }

    /// The 64-bit product of two `i32`s, shifted right with halves rounded up.
    pub fn times_shifted(self, other: impl Term<'g>, shift: i32) -> Result<Self> {
        let factors = same_rank(&[self, other.beside(self)])?;
        self.graph.op(Op::Mul, &[factors[0], factors[1], self.graph.single(DType::I8, shift)])
    }

    /// IEEE division of floats, or truncating division of integers.
    pub fn over(self, other: impl Term<'g>) -> Result<Self> {
        self.binary(if self.dtype().is_float() { Op::Div } else { Op::IntDiv }, other)
    }

    pub fn negated(self) -> Result<Self> {
        self.graph.elementwise(Op::Negate, &[self])
    }

    /// `self ? chosen : otherwise`.
    pub fn select(self, chosen: Self, otherwise: impl Term<'g>) -> Result<Self> {
        self.graph.elementwise(Op::Select, &[self, chosen, otherwise.beside(chosen)])
    }

    /// Limits an integer. Bounds past the type's own cost nothing.
    pub fn clamp(self, min: i64, max: i64) -> Result<Self> {
        let (least, greatest) = self.dtype().int_range();
        if min <= least && max >= greatest {
            return Ok(self);
        }
        self.unary(Op::int_clamp(min.clamp(least, greatest), max.clamp(least, greatest)))
    }

    pub fn cast(self, to: DType) -> Result<Self> {
        if self.dtype() == to { Ok(self) } else { self.unary(Op::Cast { to }) }
    }

    /// Casts an integer, limiting it to the new type rather than wrapping.
    pub fn saturate(self, to: DType) -> Result<Self> {
        let (min, max) = to.int_range();
        self.clamp(min, max)?.cast(to)
    }

    pub fn bitcast(self, to: DType) -> Result<Self> {
        if self.dtype() == to { Ok(self) } else { self.unary(Op::Bitcast { to }) }
    }

    /// `function` of an 8-bit value as one table, built by folding it over all 256 values.
    /// Wider values go through `function` itself.
    pub fn tabulate(self, function: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let dtype = self.dtype();
        if !matches!(dtype, DType::I8 | DType::U8) {
            return function(self);
        }
        let all = self.graph.generate(dtype, &[256], |position| dtype.int_range().0 + position as i64)?;
        self.graph.op(Op::Table, &[self, function(all)?.reshape(&[256])?])
    }

    /// Stops the run with `message` unless every element is true; for a constant, stops the compilation.
    pub fn assert(self, message: String) -> Result<()> {
        match self.data() {
            Some(data) if data.bytes().contains(&0) => invalid!("{message}"),
            Some(_) => Ok(()),
            None => {
                let origin = self.graph.with_builder(|builder| builder.origin().cloned());
                let message = origin.map_or(message.clone(), |origin| format!("{origin}: {message}"));
                self.graph.push(Op::Assert { message }, &[self]).map(drop)
            }
        }
    }
}

/// Movement. A method that would change nothing returns its input.
impl<'g> Value<'g> {
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        Ok(self.graph.value(self.graph.with_builder(|builder| builder.reshape(self.id, shape))?))
    }

    /// Puts axes of extent 1 in front until the rank is at least `rank`.
    pub fn expand_rank(self, rank: usize) -> Result<Self> {
        Ok(self.graph.value(self.graph.with_builder(|builder| builder.expand_rank(self.id, rank))?))
    }

    /// Lays all elements along `axis` of `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Result<Self> {
        self.reshape(
            &(0..rank).map(|other| if other == axis { self.elements() } else { 1 }).collect::<Vec<_>>(),
        )
    }

    /// The same elements as `[before, extent, after]` around `axis`, which must exist.
    pub fn around(self, axis: usize) -> Result<Self> {
        let shape = self.shape();
        self.reshape(&[shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()])
    }

    pub fn transpose(self, perms: &[usize]) -> Result<Self> {
        if perms.iter().copied().eq(0..self.rank()) {
            return Ok(self);
        }
        self.unary(Op::Transpose { perms: perms.to_vec() })
    }

    pub fn slice(self, start: &[usize], size: &[usize]) -> Result<Self> {
        if size == self.shape() && start == vec![0; size.len()] {
            return Ok(self);
        }
        self.graph.op(Op::Slice, &[self, self.graph.shape(start), self.graph.shape(size)])
    }

    pub fn slice_axis(self, axis: usize, start: usize, size: usize) -> Result<Self> {
        let axis = self.axis(axis as i64)?;
        let (mut starts, mut sizes) = (vec![0; self.rank()], self.shape());
        (starts[axis], sizes[axis]) = (start, size);
        self.slice(&starts, &sizes)
    }

    /// `padding` has `[before, after]` for each axis. `filler` has one element.
    pub fn pad(self, padding: &[[usize; 2]], filler: impl Term<'g>) -> Result<Self> {
        if padding == vec![[0, 0]; self.rank()] {
            return Ok(self);
        }
        let filler = filler.beside(self).reshape(&[1])?;
        self.graph.op(Op::Pad, &[self, self.graph.shape(padding.as_flattened()), filler])
    }

    pub fn pad_axis(self, axis: usize, sides: [usize; 2], filler: impl Term<'g>) -> Result<Self> {
        let padding: Vec<_> =
            (0..self.rank()).map(|other| if other == axis { sides } else { [0, 0] }).collect();
        self.pad(&padding, filler)
    }

    pub fn tile(self, multiples: &[usize]) -> Result<Self> {
        if multiples == vec![1; self.rank()] {
            return Ok(self);
        }
        self.graph.op(Op::Tile, &[self, self.graph.shape(multiples)])
    }

    pub fn broadcast_to(self, shape: &[usize]) -> Result<Self> {
        let fits = broadcast_shapes(&self.shape(), shape)? == shape;
        ensure!(fits, "{} does not broadcast to {shape:?}", self.ty());
        let value = self.expand_rank(shape.len())?;
        let multiples =
            value.shape().into_iter().zip(shape).map(|(from, &to)| if from == to { 1 } else { to });
        value.tile(&multiples.collect::<Vec<_>>())
    }

    /// Replaces `axis` by the axes of `indices`, which are clamped to it.
    pub fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let (shape, rows) = (self.shape(), self.around(axis)?);
        let count = indices.elements();
        let picks = indices.reshape(&[1, count])?.broadcast_to(&[rows.shape()[0], count])?;
        let picked = self.graph.op(Op::Gather, &[rows, picks])?;
        picked.reshape(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat())
    }

    pub fn sum(self, axis: usize) -> Result<Self> {
        self.unary(Op::ReduceSum { axis })
    }
}
