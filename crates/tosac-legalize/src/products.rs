//! Matrix products.

use tosac_ir::{DType, Op, Tensor, TensorType};

use crate::{Result, Value, broadcast_shapes, ensure};

/// `[rows, depth]` times the transpose of `[units, depth]`, plus a bias in the type of the sums, as
/// `[1, 1, rows, units]`. Constant weights make it a convolution, for which they can be packed ahead of time.
pub fn dense_sums<'g>(
    x: Value<'g>,
    weights: Value<'g>,
    bias: Value<'g>,
    zeros: [Value<'g>; 2],
) -> Result<Value<'g>> {
    let ([rows, depth], [units, weight_depth]) = (x.extents("the input")?, weights.extents("the weights")?);
    let acc_type = bias.dtype();
    if weights.data().is_none() || rows == 0 {
        let factors = [x.expand_rank(3)?, weights.transpose(&[1, 0])?.expand_rank(3)?, zeros[0], zeros[1]];
        return x.graph.op(Op::MatMul { acc_type }, &factors)?.plus(bias)?.expand_rank(4);
    }
    let op = Op::Conv2d { pad: [0; 4], stride: [1; 2], dilation: [1; 2], acc_type, local_bound: false };
    let (x, weights) = (x.reshape(&[1, 1, rows, depth])?, weights.reshape(&[units, 1, 1, weight_depth])?);
    x.graph.op(op, &[x, weights, bias, zeros[0], zeros[1]])
}

/// The wrapping sums along `axis` of a matrix of `i8`, `u8` or `i16`. With them, a zero point that is known only at
/// run time comes off after a product, which stays one of bytes.
pub fn totals(matrix: &Tensor, axis: usize) -> Tensor {
    matrix.remember(("totals along", axis), || add_up(matrix, axis))
}

fn add_up(matrix: &Tensor, axis: usize) -> Tensor {
    const ELEMENTS_AT_ONCE: usize = 1 << 16;
    fn add<T: Copy + Into<i32>>(rows: &[T], columns: usize, axis: usize, totals: &mut [i32]) {
        let add = |sum: i32, element: &T| sum.wrapping_add((*element).into());
        for (number, row) in rows.chunks(columns).enumerate() {
            match axis {
                0 => totals.iter_mut().zip(row).for_each(|(sum, element)| *sum = add(*sum, element)),
                _ => totals[number] = row.iter().fold(0, add),
            }
        }
    }
    let (columns, mut totals) = (matrix.shape()[1].max(1), vec![0; matrix.shape()[1 - axis]]);
    let step = ELEMENTS_AT_ONCE.next_multiple_of(columns);
    for start in (0..matrix.elements()).step_by(step) {
        let (part, totals) =
            (matrix.part(start..matrix.elements().min(start + step)), &mut totals[axis * start / columns..]);
        match matrix.dtype() {
            DType::I8 => add(part.as_slice::<i8>(), columns, axis, totals),
            DType::U8 => add(part.bytes(), columns, axis, totals),
            _ => add(part.as_slice::<i16>(), columns, axis, totals),
        }
    }
    Tensor::from_slice(TensorType::new(DType::I32, [totals.len()]), &totals)
}

/// `finish` of the products of two stacks of matrices, whose leading axes broadcast.
pub fn batch_sums<'g>(
    left: Value<'g>,
    right: Value<'g>,
    acc_type: DType,
    zeros: [Value<'g>; 2],
    finish: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (left_shape, right_shape) = (left.shape(), right.shape());
    let (left_batch, right_batch) = (&left_shape[..left.rank() - 2], &right_shape[..right.rank() - 2]);
    let (rows, depth) = (left_shape[left_batch.len()], left_shape[left_batch.len() + 1]);
    let (right_depth, columns) = (right_shape[right_batch.len()], right_shape[right_batch.len() + 1]);
    ensure!(depth == right_depth, "it multiplies rows of {depth} by columns of {right_depth}");
    let batch = broadcast_shapes(left_batch, right_batch)?;
    let shape = [&batch[..], &[rows, columns]].concat();

    let stack = |x: Value<'g>, matrix: [usize; 2]| {
        let x = x.broadcast_to(&[&batch[..], &matrix].concat())?;
        x.reshape(&[batch.iter().product(), matrix[0], matrix[1]])
    };
    let sums = if right_batch.iter().all(|&extent| extent == 1) {
        // One matrix serves the whole batch, which is then only more rows.
        let all_rows = left.reshape(&[left_shape[..left.rank() - 1].iter().product(), depth])?;
        let matrix = right.reshape(&[depth, columns])?;
        match matrix.data() {
            Some(_) => {
                dense_sums(all_rows, matrix.transpose(&[1, 0])?, left.graph.single(acc_type, 0), zeros)?
            }
            None => left.graph.op(
                Op::MatMul { acc_type },
                &[all_rows.expand_rank(3)?, matrix.expand_rank(3)?, zeros[0], zeros[1]],
            )?,
        }
    } else {
        let factors = [stack(left, [rows, depth])?, stack(right, [depth, columns])?, zeros[0], zeros[1]];
        left.graph.op(Op::MatMul { acc_type }, &factors)?
    };
    finish(sums)?.reshape(&shape)
}
