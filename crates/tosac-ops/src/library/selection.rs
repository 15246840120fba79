use tosac_ir::{DType, Tensor, TensorType};

use crate::Expr;
use crate::math::{self, INFINITY};

family! {
    "Selection and conversion";

    /// `a` where `condition` is not zero, else `b`.
    where (condition: condition, a: stored, b: stored): ANY => condition.select(a, b);
    /// The larger; NaN if either is. Of two zeros it gives `a`.
    maximum (a, b): NUMBER => a.max(b);
    /// The smaller; NaN if either is. Of two zeros it gives `b`.
    minimum (a, b): NUMBER => a.min(b);
    /// `minimum(maximum(x, min), max)`, so `max` wins where the bounds cross.
    clamp | clip | clip_binary (x, min = -INFINITY, max = INFINITY): NUMBER => x.clamp(min, max);
    /// A copy of `x`.
    identity (x: stored): ANY => x;
    /// A copy of `a`, broadcast with the shape of `b`.
    assign (a: stored, b: stored): ANY => broadcast(a, b);
    /// `value` in the shape and type of `x`.
    fill (x: stored, value: stored = 0.0): ANY => broadcast(value, x);
    /// Zeroes what lies above diagonal `diagonal` of the last two axes.
    tril (x: stored, diagonal: setting = 0.0): ANY => triangle(x, diagonal, Expr::le);
    /// Zeroes what lies below diagonal `diagonal` of the last two axes.
    triu (x: stored, diagonal: setting = 0.0): ANY => triangle(x, diagonal, Expr::ge);
    /// Converts to the type `to`. Floats become integers by truncating and saturating, with 0 for NaN. Integers
    /// wrap. Anything becomes a float by rounding to nearest even, and `bool` by comparing with 0.
    cast | typecast (x, to: element_type = DType::F32): ANY as dtype =>
        if dtype.is_float() && to.is_integer() { math::trunc(x).cast(to) } else { x.cast(to) };
}

/// The values of `x`, broadcast with the shape of `like`.
fn broadcast<'s>(x: Expr<'s>, like: Expr<'s>) -> Expr<'s> {
    let either = like.cast(DType::Bool);
    either.select(x, x)
}

fn triangle<'s>(x: Expr<'s>, diagonal: f64, keeps: fn(Expr<'s>, Expr<'s>) -> Expr<'s>) -> Expr<'s> {
    let ty = x.ty();
    let [.., rows, columns] = ty.shape[..] else {
        return x.fail(format!("`x` is {ty}; expected at least two axes"));
    };
    let indices = |shape: [usize; 2]| {
        x.scope()
            .constant(Tensor::from_ints(TensorType::new(DType::I32, shape), 0..(shape[0] * shape[1]) as i64))
    };
    let offset = indices([1, columns]) - indices([rows, 1]);
    keeps(offset, offset.constant_like(diagonal)).select(x, 0)
}
