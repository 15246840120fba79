//! Operators that move elements without changing their bits.

use tosac_ir::{Tensor, TensorType};

/// Calls `visit` with each index of `shape`, in row-major order.
fn each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (position, &extent) in index.iter_mut().zip(shape).rev() {
            *position += 1;
            if *position < extent {
                break;
            }
            *position = 0;
        }
    }
}

fn element(tensor: &Tensor, offset: usize) -> (&[u8], usize) {
    (tensor.bytes(), offset)
}

/// Builds a tensor from elements that `source` names by their tensor's bytes and their offset in it.
fn assemble<'a>(ty: TensorType, mut source: impl FnMut(&[usize]) -> (&'a [u8], usize)) -> Tensor {
    let size = ty.dtype.size();
    let mut result = Tensor::zeros(ty.clone());
    let mut slots = result.bytes_mut().chunks_exact_mut(size);
    each_index(&ty.shape, |index| {
        let (bytes, offset) = source(index);
        slots.next().expect("one slot for each index").copy_from_slice(&bytes[offset * size..][..size]);
    });
    result
}

/// Builds a tensor from `input`, in which `position(axis, index)` is the place to read along each axis.
fn rearrange(input: &Tensor, ty: TensorType, position: impl Fn(usize, &[usize]) -> usize) -> Tensor {
    let (bytes, strides) = (input.bytes(), input.ty().strides());
    assemble(ty, |index| {
        (bytes, strides.iter().enumerate().map(|(axis, stride)| position(axis, index) * stride).sum())
    })
}

fn sizes(shape: &Tensor) -> Vec<usize> {
    shape.ints().into_iter().map(|size| size as usize).collect()
}

/// Repeats `input` to the given shape, as broadcasting also does.
pub fn tile(input: &Tensor, ty: TensorType) -> Tensor {
    if *input.ty() == ty {
        return input.clone();
    }
    let extents = input.shape();
    rearrange(input, ty, |axis, index| if extents[axis] == 1 { 0 } else { index[axis] % extents[axis] })
}

pub fn broadcast(input: &Tensor, shape: &[usize]) -> Tensor {
    tile(input, TensorType::new(input.dtype(), shape))
}

pub fn reverse(input: &Tensor, reversed: usize) -> Tensor {
    let last = input.shape()[reversed] - 1;
    rearrange(
        input,
        input.ty().clone(),
        |axis, index| if axis == reversed { last - index[axis] } else { index[axis] },
    )
}

pub fn slice(input: &Tensor, start: &Tensor, ty: TensorType) -> Tensor {
    let start = sizes(start);
    rearrange(input, ty, |axis, index| start[axis] + index[axis])
}

pub fn transpose(input: &Tensor, perms: &[usize], ty: TensorType) -> Tensor {
    let mut inverse = vec![0; perms.len()];
    perms.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    rearrange(input, ty, |axis, index| index[inverse[axis]])
}

pub fn pad(input: &Tensor, padding: &Tensor, fill: &Tensor, ty: TensorType) -> Tensor {
    let padding = sizes(padding);
    assemble(ty, |index| {
        let mut offset = 0;
        for (axis, &extent) in input.shape().iter().enumerate() {
            match index[axis].checked_sub(padding[2 * axis]) {
                Some(position) if position < extent => offset = offset * extent + position,
                _ => return element(fill, 0),
            }
        }
        element(input, offset)
    })
}

pub fn concat(inputs: &[&Tensor], axis: usize, ty: TensorType) -> Tensor {
    let rows: usize = ty.shape[..axis].iter().product();
    let mut bytes = Vec::with_capacity(ty.bytes());
    for row in 0..rows {
        for input in inputs {
            let length = input.bytes().len() / rows;
            bytes.extend_from_slice(&input.bytes()[row * length..][..length]);
        }
    }
    Tensor::from_slice(ty, &bytes)
}

fn clamped(index: i64, count: usize) -> usize {
    index.clamp(0, count as i64 - 1) as usize
}

pub fn gather(values: &Tensor, indices: &Tensor, ty: TensorType) -> Tensor {
    let (rows, picked, indices) = (values.shape()[1], ty.shape[1], indices.ints());
    let (length, mut result) = (ty.shape[2] * ty.dtype.size(), Tensor::zeros(ty));
    for (position, into) in result.bytes_mut().chunks_mut(length.max(1)).enumerate() {
        let row = position / picked * rows + clamped(indices[position], rows);
        into.copy_from_slice(&values.bytes()[row * length..][..length]);
    }
    result
}

pub fn scatter(values: &Tensor, indices: &Tensor, input: &Tensor) -> Tensor {
    let (rows, written) = (values.shape()[1], indices.shape()[1]);
    let length = values.shape()[2] * values.dtype().size();
    let mut result = values.clone();
    let bytes = result.bytes_mut();
    for (position, (index, data)) in indices.ints().into_iter().zip(input.bytes().chunks(length)).enumerate()
    {
        let row = position / written * rows + clamped(index, rows);
        bytes[row * length..][..length].copy_from_slice(data);
    }
    result
}

pub fn select(condition: &Tensor, on_true: &Tensor, on_false: &Tensor, ty: TensorType) -> Tensor {
    let [condition, on_true, on_false] =
        [condition, on_true, on_false].map(|input| broadcast(input, &ty.shape));
    let mut choices = condition.bytes().iter().enumerate();
    assemble(ty, |_| match choices.next().expect("one condition for each index") {
        (offset, 0) => element(&on_false, offset),
        (offset, _) => element(&on_true, offset),
    })
}

/// Entry `index + bias` of `table`, for each index.
pub fn lookup(table: &Tensor, indices: &Tensor, bias: i64, ty: TensorType) -> Tensor {
    let (bytes, entries) = (table.bytes(), table.elements());
    let mut indices = indices.ints().into_iter();
    assemble(ty, |_| (bytes, clamped(indices.next().expect("one index for each result") + bias, entries)))
}
