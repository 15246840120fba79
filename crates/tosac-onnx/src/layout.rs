//! Keeps tensors in the order of axes in which they were computed.
//!
//! ONNX puts channels first and the graph puts them last, so each convolution ends in a transpose. An operator to
//! which the order means nothing works on what lies under that transpose, and puts it back on its own result. The
//! next convolution then cancels it, and no data ever moves.

use tosac_ir::{Node, Op};
use tosac_legalize::Value;

use crate::{Result, ensure};

/// The value under a transpose, and the transpose's order.
fn peel(x: Value<'_>) -> Option<(Value<'_>, Vec<usize>)> {
    match x.producer()? {
        Node { op: Op::Transpose { perms }, inputs, .. } => Some((x.graph.value(inputs[0]), perms)),
        _ => None,
    }
}

pub fn inverse(perms: &[usize]) -> Vec<usize> {
    let mut back: Vec<usize> = (0..perms.len()).collect();
    back.sort_by_key(|&axis| perms[axis]);
    back
}

/// A transpose that merges with the one before it.
pub fn permute<'g>(x: Value<'g>, perms: &[usize]) -> Result<Value<'g>> {
    let is_order = perms.len() == x.rank() && (0..perms.len()).all(|axis| perms.contains(&axis));
    ensure!(is_order, "{perms:?} does not name each axis of {} once", x.ty());
    let (x, perms) = match peel(x) {
        Some((source, inner)) => (source, perms.iter().map(|&axis| inner[axis]).collect()),
        None => (x, perms.to_vec()),
    };
    let shape = x.shape();
    if perms.iter().filter(|&&axis| shape[axis] != 1).is_sorted() {
        return x.reshape(&perms.iter().map(|&axis| shape[axis]).collect::<Vec<_>>());
    }
    x.transpose(&perms)
}

/// Takes axis `from` out, and puts it back as axis `to`.
pub fn move_axis(x: Value, from: usize, to: usize) -> Result<Value> {
    ensure!(from.max(to) < x.rank(), "{} has no axis {}", x.ty(), from.max(to));
    let mut perms: Vec<usize> = (0..x.rank()).filter(|&axis| axis != from).collect();
    perms.insert(to, from);
    permute(x, &perms)
}

pub fn channels_last(x: Value) -> Result<Value> {
    move_axis(x, 1, x.rank().saturating_sub(1))
}

pub fn channels_first(x: Value) -> Result<Value> {
    move_axis(x, x.rank().saturating_sub(1), 1)
}

/// For each axis as the model sees it, the axis that holds it.
pub struct Order(Vec<usize>);

impl Order {
    /// The order of the largest of these operands.
    pub fn of(values: &[Value]) -> Self {
        let rank = values.iter().map(|value| value.rank()).max().unwrap_or(0);
        let candidates = values.iter().filter(|value| value.rank() == rank && value.data().is_none());
        let largest = candidates.max_by_key(|value| (value.elements(), peel(**value).is_some()));
        Self(largest.and_then(|value| peel(*value)).map_or_else(|| (0..rank).collect(), |(_, perms)| perms))
    }

    pub fn axis(&self, axis: usize) -> usize {
        self.0[axis]
    }

    /// A list with an entry for each axis, in this order.
    pub fn list<T: Copy>(&self, entries: &[T]) -> Vec<T> {
        inverse(&self.0).into_iter().map(|axis| entries[axis]).collect()
    }

    pub fn store<'g>(&self, x: Value<'g>) -> Result<Value<'g>> {
        permute(reshape(x, &[vec![1; self.0.len() - x.rank()], x.shape()].concat())?, &inverse(&self.0))
    }

    /// The reverse of [`Self::store`].
    pub fn show<'g>(&self, stored: Value<'g>) -> Result<Value<'g>> {
        permute(stored, &self.0)
    }
}

/// A function that treats all axes alike, of operands that broadcast.
pub fn elementwise<'g, const N: usize>(
    mut operands: [Value<'g>; N],
    function: impl FnOnce([Value<'g>; N]) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let order = Order::of(&operands);
    for operand in &mut operands {
        *operand = order.store(*operand)?;
    }
    order.show(function(operands)?)
}

/// A function that keeps the rank, and to which only `axis` is special.
pub fn along<'g>(
    x: Value<'g>,
    axis: usize,
    function: impl FnOnce(Value<'g>, usize) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let order = Order::of(&[x]);
    order.show(function(order.store(x)?, order.axis(axis))?)
}

/// A reshape that goes under a transpose if it only splits axes, and merges those that are neighbours there too.
pub fn reshape<'g>(x: Value<'g>, shape: &[usize]) -> Result<Value<'g>> {
    let (from, elements) = (x.shape(), shape.iter().fold(1, |all: usize, &it| all.saturating_mul(it)));
    ensure!(elements == x.elements(), "cannot reshape {} to {shape:?}", x.ty());
    let Some((source, perms)) = peel(x).filter(|_| elements > 0 && from != shape) else {
        return x.reshape(shape);
    };
    let long: Vec<usize> = (0..from.len()).filter(|&axis| from[axis] != 1).collect();
    let place = |at: usize| long.iter().filter(|&&other| perms[other] < perms[long[at]]).count();
    // For each new axis, the place in memory of the first old axis that it shares elements with.
    let (mut places, mut used, mut taken, mut given, mut present) = (Vec::new(), 0, 1, 1, 0);
    for &extent in shape {
        let begins_group = given == taken;
        given *= extent;
        for joined in 0.. {
            if given <= taken {
                break;
            }
            if begins_group && joined == 0 {
                present = place(used);
            } else if place(used) != place(used - 1) + 1 {
                return x.reshape(shape);
            }
            (taken, used) = (taken * from[long[used]], used + 1);
        }
        places.push(present);
    }
    let mut stored: Vec<usize> = (0..shape.len()).collect();
    stored.sort_by_key(|&axis| places[axis]);
    permute(source.reshape(&stored.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())?, &inverse(&stored))
}
