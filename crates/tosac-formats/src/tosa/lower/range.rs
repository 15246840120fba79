//! Bounds on integer values, which show where a guard is not needed.

use tosac_ir::{DType, Op, Operand, Tensor};

/// The least and the greatest value that an element may have.
pub type Range = (i64, i64);

pub fn of_type(dtype: DType) -> Range {
    if dtype.is_float() { (i64::MIN, i64::MAX) } else { dtype.int_range() }
}

pub fn of_data(data: &Tensor) -> Range {
    spanning(data.ints()).filter(|_| !data.dtype().is_float()).unwrap_or(of_type(data.dtype()))
}

fn spanning(values: impl IntoIterator<Item = i64>) -> Option<Range> {
    values.into_iter().map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// `bounds` gives the range of the operand at a position.
pub fn of_result(op: &Op, operands: &[Operand], bounds: impl Fn(usize) -> Range, dtype: DType) -> Range {
    let whole = of_type(dtype);
    let is_integer = dtype.is_integer() && operands.iter().all(|operand| !operand.ty.dtype.is_float());
    let known = is_integer.then(|| derive(op, operands, bounds)).flatten();
    match (op, known) {
        (Op::Rescale { .. }, Some((least, most))) => {
            (least.clamp(whole.0, whole.1), most.clamp(whole.0, whole.1))
        }
        (_, Some((least, most))) if whole.0 <= least && most <= whole.1 => (least, most),
        _ => whole,
    }
}

/// The range before wrapping. Operands have at most 32 bits, or 48 beside a 16-bit multiplier, so nothing overflows.
fn derive(op: &Op, operands: &[Operand], bounds: impl Fn(usize) -> Range) -> Option<Range> {
    let ends = |position: usize| <[i64; 2]>::from(bounds(position));
    // Enough for a function that is monotonic in each operand.
    let corners = |function: &dyn Fn(i64, i64) -> i64| {
        spanning(ends(0).into_iter().flat_map(|a| ends(1).map(|b| function(a, b))))
    };
    let constant = |position: usize| operands[position].constant.map(Tensor::ints);
    match *op {
        Op::Add => corners(&|a, b| a + b),
        Op::Sub => corners(&|a, b| a - b),
        Op::Mul => {
            let shift = constant(2)?[0];
            corners(&|a, b| (a * b) >> shift).map(|(least, most)| (least, most + i64::from(shift > 0)))
        }
        Op::Maximum { .. } => corners(&i64::max),
        Op::Minimum { .. } => corners(&i64::min),
        Op::ArithmeticRightShift { round } => {
            corners(&|a, b| a >> b.clamp(0, 63)).map(|(least, most)| (least, most + i64::from(round)))
        }
        Op::BitwiseAnd => {
            [ends(0), ends(1)].iter().filter(|ends| ends[0] >= 0).map(|ends| (0, ends[1])).min()
        }
        Op::Clamp { min, max, .. } => spanning(ends(0).map(|end| end.clamp(min.as_int(), max.as_int()))),
        Op::Clz => Some((0, 32)),
        Op::ArgMax { axis, .. } => Some((0, operands[0].ty.shape[axis] as i64 - 1)),
        Op::Select => spanning([ends(1), ends(2)].concat()),
        Op::ReduceSum { axis } => spanning(ends(0).map(|end| end * operands[0].ty.shape[axis] as i64)),
        Op::Cast { .. } | Op::Reshape | Op::Slice | Op::Tile | Op::Transpose { .. } | Op::Gather => {
            spanning(ends(0))
        }
        Op::ReduceMax { .. } | Op::ReduceMin { .. } => spanning(ends(0)),
        Op::Rescale { input_unsigned: false, output_unsigned: false, .. } => {
            let (input_zp, output_zp) = (constant(3)?[0], constant(4)?[0]);
            let channels = constant(1)?.into_iter().zip(constant(2)?);
            let scaled = channels
                .flat_map(|(multiplier, shift)| ends(0).map(|end| ((end - input_zp) * multiplier) >> shift));
            // Rounding moves a result by up to one either way.
            spanning(scaled).map(|(least, most)| (least + output_zp - 1, most + output_zp + 1))
        }
        _ => None,
    }
}
