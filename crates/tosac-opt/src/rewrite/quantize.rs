//! Quantization that rounds halves away from zero, which no machine has an instruction for.

use tosac_ir::{DType, Graph, Op, ValueId};
use tosac_ops::Scope;

use super::{Replacement, Site, one};

/// Adding this to a value within ±2^22 rounds it to an integer, which the low bits of the sum hold.
const ROUNDER: f32 = 12_582_912.0;

/// The operands of `value`, if `op` makes it.
fn operands<'a>(graph: &'a Graph, value: ValueId, op: &Op) -> Option<&'a [ValueId]> {
    let node = graph.node(graph.producer(value)?);
    (node.op == *op).then_some(&node.inputs[..])
}

fn number(graph: &Graph, value: ValueId) -> Option<f64> {
    graph.constant(value).filter(|data| data.elements() == 1).map(|data| data.get(0).as_float())
}

/// The `x` of `x < 0 ? -m : m`, where `m` is `floor(|x| + h)` and `h` is the float before a half.
fn unrounded(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let &[is_negative, negated, magnitude] = operands(graph, value, &Op::Select)? else { return None };
    let &[zero, x] = operands(graph, is_negative, &Op::Greater)? else { return None };
    let &[size, half] = operands(graph, operands(graph, magnitude, &Op::Floor)?[0], &Op::Add)? else {
        return None;
    };
    let fits = operands(graph, negated, &Op::Negate)?[0] == magnitude
        && operands(graph, size, &Op::Abs)? == [x]
        && [number(graph, zero)?, number(graph, half)?] == [0.0, 0.5f32.next_down().into()];
    fits.then_some(x)
}

/// Setting a small float's last bit moves it off a half, away from zero, and never onto or across one. After that,
/// the machine's own rounding is right.
pub fn rounded_cast(site: &mut Site) -> Replacement {
    let (&Op::Cast { to }, graph) = (site.op, site.builder.graph()) else { return Ok(None) };
    if site.ty(0).dtype != DType::F32 || !to.is_integer() || to.bits() > 16 {
        return Ok(None);
    }
    let (rounded, zero_point) = match operands(graph, site.inputs[0], &Op::Add) {
        Some(&[rounded, added]) => (rounded, number(graph, added)),
        _ => (site.inputs[0], Some(0.0)),
    };
    let zero_point = zero_point.filter(|it| it.fract() == 0.0 && it.abs() <= 65536.0);
    let (Some(x), Some(zero_point)) = (unrounded(graph, rounded), zero_point) else { return Ok(None) };
    let (low, high) = to.int_range();
    one(Scope::build(site.builder, |scope| {
        let limited = scope.value(x).clamp(low as f64 - zero_point, high as f64 - zero_point);
        let sum = (limited.bits() | 1).float_from_bits() + f64::from(ROUNDER);
        let steps = sum.bits() + (zero_point as i32 - ROUNDER.to_bits() as i32);
        limited.eq(limited).select(steps, 0).clamp(low as i32, high as i32).cast(to)
    }))
}
