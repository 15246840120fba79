//! Reading by index. As in LiteRT, an index that is out of range stops the run.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, bisect, checked_indices, flat_indices, resolve_axis};

use super::convert::{dequantize_with, in_blocks};
use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

pub fn gather(cx: Context) -> Result<Value> {
    let (x, indices) = (cx.input(0)?, cx.input(1)?);
    let (shape, index_shape, axis) = (x.shape(), indices.shape(), x.axis(cx.option::<i32>("axis")?)?);
    let shared = match cx.option::<i32>("batch_dims")? {
        count @ 0.. => count as usize,
        count => resolve_axis(count.into(), indices.rank())?,
    };
    let fits = shared <= axis && index_shape.get(..shared) == Some(&shape[..shared]);
    ensure!(
        fits,
        "{} and its indices {} do not share {shared} axes before axis {axis}",
        x.ty(),
        indices.ty()
    );

    let product = |extents: &[usize]| extents.iter().product::<usize>();
    let (batch, outer, count) =
        (product(&shape[..shared]), product(&shape[shared..axis]), product(&index_shape[shared..]));
    let picks = checked_indices(indices, &[shape[axis]])?
        .reshape(&[batch, 1, count])?
        .broadcast_to(&[batch, outer, count])?;
    let picked = cx.graph.op(Op::Gather, &[x.around(axis)?, picks.reshape(&[batch * outer, count])?])?;
    picked.reshape(&[&shape[..axis], &index_shape[shared..], &shape[axis + 1..]].concat())
}

pub fn gather_nd(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let shape = x.shape();
    let (positions, depth) = flat_indices(cx.input(1)?, &shape)?;
    x.reshape(&[&[shape[..depth].iter().product()], &shape[depth..]].concat())?.take(0, positions)
}

/// A table of integers with a float output stays small: only the rows that are read are dequantized.
pub fn embedding_lookup(cx: Context) -> Result<Value> {
    let (table, tensor, to) = (cx.input(1)?, cx.tensor(1)?, cx.output_dtype()?);
    let ids = checked_indices(cx.input(0)?, &[table.shape()[table.axis(0)?]])?;
    if let Some(values) = in_blocks(cx, table, tensor)?.filter(|_| to.is_float()) {
        return values.take(0, ids)?.cast(to);
    }
    let rows = table.take(0, ids)?;
    if table.dtype() == to {
        return Ok(rows);
    }
    ensure!(to.is_float(), "its table is {tensor}, but its output is {}", cx.output()?);
    // The reference reads any 8-bit table as signed.
    let steps = if rows.dtype() == DType::U8 { rows.bitcast(DType::I8)? } else { rows };
    let scales = match tensor.quantization.blocks {
        Some(blocks) => cx.frame.read(blocks.scales_tensor)?,
        None if tensor.quantization.scales.len() > 1 => {
            cx.graph.list(DType::F32, &tensor.quantization.scales)?
        }
        None => return dequantize_with(steps, tensor)?.cast(to),
    };
    let (count, picked) = (table.shape()[0], ids.elements());
    let blocks = scales
        .elements()
        .checked_div(count)
        .filter(|&blocks| blocks > 0 && blocks * count == scales.elements());
    let Some(blocks) = blocks else { invalid!("its table {tensor} has {} scales", scales.elements()) };
    let scales = scales.reshape(&[count, blocks, 1])?.take(0, ids.reshape(&[picked])?)?.cast(DType::F32)?;
    let steps = steps.reshape(&[picked, blocks, table.elements() / count / blocks])?;
    steps.cast(DType::F32)?.times(scales)?.reshape(&rows.shape())?.cast(to)
}

/// The row of each key that is looked up, or zeros, and whether the key was found.
pub fn hashtable_lookup(cx: Context) -> Result<Vec<Value>> {
    let ((wanted, keys), table) = (cx.pair()?, cx.input(2)?);
    ensure!(
        keys.shape() == table.shape()[..=table.axis(0)?],
        "it has keys of {} for {}",
        keys.ty(),
        table.ty()
    );
    ensure!(keys.elements() > 0, "it has no keys");
    let wanted = wanted.along(0, 1)?;
    let rows = bisect(keys, |key| key.less(wanted))?;
    let found = cx.graph.op(Op::Lookup, &[keys, rows])?.equal(wanted)?;
    Ok(vec![found.along(0, table.rank())?.select(table.take(0, rows)?, 0)?, found.cast(DType::U8)?])
}

pub fn one_hot(cx: Context) -> Result<Value> {
    let indices = cx.input(0)?;
    let mut shape = indices.shape();
    let axis = resolve_axis(cx.option::<i32>("axis")?.into(), shape.len() + 1)?;
    shape.insert(axis, 1);
    let depth = cx.static_count(cx.scalar_input(1)?, axis, "a depth")?;
    let classes = cx.graph.iota(depth, axis, shape.len())?.cast(indices.dtype())?;
    indices.reshape(&shape)?.equal(classes)?.select(cx.scalar_input(2)?, cx.scalar_input(3)?)
}

pub fn reverse_sequence(cx: Context) -> Result<Value> {
    let (x, lengths) = (cx.input(0)?, cx.input(1)?);
    let (shape, axis, batch) =
        (x.shape(), x.axis(cx.option::<i32>("seq_dim")?)?, x.axis(cx.option::<i32>("batch_dim")?)?);
    let fits = axis != batch && lengths.shape() == [shape[batch]];
    ensure!(
        fits,
        "lengths of {} do not fit batch axis {batch} and sequence axis {axis} of {}",
        lengths.ty(),
        x.ty()
    );
    let lengths = checked_indices(lengths, &[shape[axis] + 1])?.along(0, 2)?;
    let places = cx.graph.iota(shape[axis], 1, 2)?;
    let sources = places.less(lengths)?.select(lengths.minus(1)?.minus(places)?, places)?;

    let order: Vec<usize> = [batch, axis]
        .into_iter()
        .chain((0..shape.len()).filter(|&other| other != batch && other != axis))
        .collect();
    let mut back: Vec<usize> = (0..order.len()).collect();
    back.sort_by_key(|&position| order[position]);
    let moved = x.transpose(&order)?;
    cx.graph.op(Op::Gather, &[moved.around(1)?, sources])?.reshape(&moved.shape())?.transpose(&back)
}

/// `diagonals` where row and column are equal in a stack of matrices of this size, and `others` elsewhere.
fn on_diagonal<'g>(
    diagonals: Value<'g>,
    [rows, columns]: [usize; 2],
    others: Value<'g>,
) -> Result<Value<'g>> {
    let graph = diagonals.graph;
    let down_rows = diagonals.reshape(&[&diagonals.shape()[..], &[1]].concat())?;
    let down_rows = down_rows.pad_axis(diagonals.axis(-1)?, [0, rows - rows.min(columns)], 0)?;
    graph.iota(rows, 0, 2)?.equal(graph.iota(columns, 1, 2)?)?.select(down_rows, others)
}

pub fn matrix_diag(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let zero = if cx.is_quantized()? { cx.affine(0)?.zero_point } else { 0 };
    on_diagonal(x, [x.shape()[x.axis(-1)?]; 2], cx.graph.scalar(x.dtype(), zero))
}

pub fn matrix_set_diag(cx: Context) -> Result<Value> {
    let (x, diagonals) = cx.pair()?;
    let shape = x.shape();
    let (rows, columns) = (shape[x.axis(-2)?], shape[x.axis(-1)?]);
    let expected = [&shape[..shape.len() - 2], &[rows.min(columns)]].concat();
    ensure!(
        diagonals.shape() == expected,
        "its diagonals are {}; expected the shape {expected:?}",
        diagonals.ty()
    );
    on_diagonal(diagonals, [rows, columns], x)
}
