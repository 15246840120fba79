//! KISS FFT's complex transform, rounding for rounding, as stages of element-wise work.
//!
//! Complex numbers are `[rows, 2, ...]`: all real parts, then all imaginary ones. The stages are in Stockham's
//! order, which needs no shuffle. Integers are divided by the radix before each stage, so that sums fit.

use std::f64::consts::PI;

use tosac_ir::DType;
use tosac_legalize::Value;

use crate::tflite::Result;

/// The radices of a length in the order in which they are applied, unless it has a prime factor above 5.
pub fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    for radix in [4, 2, 3, 5] {
        while length > 1 && length.is_multiple_of(radix) {
            radices.insert(0, radix);
            length /= radix;
        }
    }
    (length == 1 && !radices.is_empty()).then_some(radices)
}

/// `x` in the type that holds its products.
pub fn widened(x: Value) -> Result<Value> {
    x.cast(match x.dtype() {
        DType::I16 => DType::I32,
        DType::I32 => DType::I64,
        float => float,
    })
}

/// Takes the fraction bits off a sum of products.
fn rounded(products: Value, dtype: DType) -> Result<Value> {
    if dtype.is_float() {
        return Ok(products);
    }
    let bits = i64::from(dtype.bits()) - 1;
    products.plus(1_i64 << (bits - 1))?.shift_right(bits)?.cast(dtype)
}

/// A real number of -1 to 1, as `dtype` holds it.
fn fraction(real: f64, dtype: DType) -> f64 {
    if dtype.is_float() { real } else { (0.5 + dtype.int_range().1 as f64 * real).floor() }
}

/// `x` times a number from [`fraction`].
fn scaled(x: Value, by: f64) -> Result<Value> {
    let factor = x.graph.scalar(x.dtype(), by);
    rounded(widened(x)?.times(widened(factor)?)?, x.dtype())
}

/// Integers over `divisor`. Floats need no room, and stay as they are.
pub fn shrunk(x: Value, divisor: usize) -> Result<Value> {
    if x.dtype().is_float() || divisor == 1 {
        return Ok(x);
    }
    scaled(x, (x.dtype().int_range().1 / divisor as i64) as f64)
}

pub fn halved(x: Value) -> Result<Value> {
    if x.dtype().is_float() { x.times(0.5) } else { x.shift_right(1) }
}

pub fn conjugate(x: Value) -> Result<Value> {
    x.times(x.graph.list(x.dtype(), &[1, -1])?.along(1, x.rank())?)?.cast(x.dtype())
}

fn swapped(x: Value) -> Result<Value> {
    x.unary(tosac_ir::Op::Reverse { axis: 1 })
}

/// `x` times `-i`.
fn quarter_turned(x: Value) -> Result<Value> {
    conjugate(swapped(x)?)
}

/// Turns each index of axis 2 by its `angle`.
pub fn turned(x: Value, angle: impl Fn(usize) -> f64) -> Result<Value> {
    let (dtype, count) = (x.dtype(), x.shape()[2]);
    let table = |parts: usize, element: &dyn Fn(usize) -> f64| {
        let shape = [&[1, parts, count][..], &vec![1; x.rank() - 3]].concat();
        x.graph.generate(dtype, &shape, element)
    };
    let cosines = table(1, &|at| fraction(angle(at).cos(), dtype))?;
    let sines = table(2, &|at| [-1.0, 1.0][at / count] * fraction(angle(at % count).sin(), dtype))?;
    let product = |x, factors| match dtype {
        // These widen by themselves, so their tables stay small.
        DType::I16 => Value::times(x, factors),
        _ => widened(x)?.times(widened(factors)?),
    };
    rounded(product(x, cosines)?.plus(product(swapped(x)?, sines)?)?, dtype)
}

/// The transform of `[rows, 2, length]`, which has been [`shrunk`] by the first of its `radices` already.
pub fn transform<'g>(mut x: Value<'g>, radices: &[usize], inverse: bool) -> Result<Value<'g>> {
    let [rows, _, length] = x.extents("the spectrum")?;
    let root = |power: usize| (if inverse { 2.0 } else { -2.0 }) * PI * power as f64 / length as f64;
    // Each stage joins `radix` transforms of `done` points, in each of its groups.
    let mut done = 1;
    for (stage, &radix) in radices.iter().enumerate() {
        let groups = length / done / radix;
        let term = |number: usize| {
            let part = x.reshape(&[rows, 2, done, radix * groups])?.slice_axis(3, number * groups, groups)?;
            // An integer that has been shrunk rounds back to itself when it is not turned.
            let stays = number == 0 || done == 1 && x.dtype().is_integer();
            let part = if stays { part } else { turned(part, |point| root(point * number * groups))? };
            part.reshape(&[rows, 2, done * groups])
        };
        let terms = (0..radix).map(term).collect::<Result<Vec<_>>>()?;
        let wave =
            |turns: usize, wave: fn(f64) -> f64| fraction(wave(root(turns * length / radix)), x.dtype());
        let results = match terms[..] {
            [a, b] => vec![a.plus(b)?, a.minus(b)?],
            [a, b, c] => join_three([a, b, c], wave(1, f64::sin))?,
            [a, b, c, d] => join_four([a, b, c, d], inverse)?,
            _ => join_five(&terms, [1, 2].map(|turns| [wave(turns, f64::cos), wave(turns, f64::sin)]))?,
        };
        let next = radices.get(stage + 1).copied().unwrap_or(1);
        let results = results.into_iter().map(|result| shrunk(result, next)).collect::<Result<Vec<_>>>()?;
        x = x.graph.concat(&results, 2)?;
        done *= radix;
    }
    Ok(x)
}

fn join_three<'g>([a, b, c]: [Value<'g>; 3], sine: f64) -> Result<Vec<Value<'g>>> {
    let sum = b.plus(c)?;
    let (middle, side) = (a.minus(halved(sum)?)?, quarter_turned(scaled(b.minus(c)?, sine)?)?);
    Ok(vec![a.plus(sum)?, middle.minus(side)?, middle.plus(side)?])
}

fn join_four<'g>([a, b, c, d]: [Value<'g>; 4], inverse: bool) -> Result<Vec<Value<'g>>> {
    let (even, odd) = (a.plus(c)?, b.plus(d)?);
    let (middle, side) = (a.minus(c)?, quarter_turned(b.minus(d)?)?);
    let mut results = vec![even.plus(odd)?, middle.plus(side)?, even.minus(odd)?, middle.minus(side)?];
    if inverse {
        results.swap(1, 3);
    }
    Ok(results)
}

/// `waves` has the cosine and the sine of one fifth of a turn, and of two.
fn join_five<'g>(x: &[Value<'g>], [one, two]: [[f64; 2]; 2]) -> Result<Vec<Value<'g>>> {
    let (outer, inner) = (x[1].plus(x[4])?, x[2].plus(x[3])?);
    let middle = |first: f64, second: f64| x[0].plus(scaled(outer, first)?)?.plus(scaled(inner, second)?);
    let side = |from: usize, sine: f64| quarter_turned(scaled(x[from].minus(x[5 - from])?, sine)?);
    let (near, near_side) = (middle(one[0], two[0])?, side(1, one[1])?.plus(side(2, two[1])?)?);
    let (far, far_side) = (middle(two[0], one[0])?, side(2, one[1])?.minus(side(1, two[1])?)?);
    Ok(vec![
        x[0].plus(outer.plus(inner)?)?,
        near.minus(near_side)?,
        far.plus(far_side)?,
        far.minus(far_side)?,
        near.plus(near_side)?,
    ])
}
