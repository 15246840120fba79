//! 64-bit arithmetic on four 16-bit digits. Each is an `i32`, whose sums then never overflow, as TOSA demands.

use std::array::from_fn;

use tosac_ir::DType::{self, F32, I32, I48, I64, U32};
use tosac_ir::Op;

use super::value::{Term, Value};
use crate::tosa::Change;

const MASK: i32 = 0xffff;

type Digits<'a> = [Value<'a>; 4];

pub fn digits(value: Value) -> Digits {
    let parts = value.parts();
    from_fn(|digit| parts[digit])
}

/// All ones where the top bit of `digit` is set, and otherwise zeros.
fn sign_fill(digit: Value) -> Value {
    (digit >> 15) * MASK
}

/// The value of a wide type that has the low bits of these digits.
pub fn wrapped([d0, d1, d2, d3]: Digits, dtype: DType) -> Value {
    match dtype {
        U32 => Value::join(U32, &[d0, d1, 0.beside(d0), 0.beside(d0)]),
        I48 => Value::join(I48, &[d0, d1, d2, sign_fill(d2)]),
        _ => Value::join(I64, &[d0, d1, d2, d3]),
    }
}

/// Passes what each column holds beyond a digit, or lacks, on to the next.
fn carried(mut columns: Digits) -> Digits {
    for digit in 0..3 {
        columns[digit + 1] = columns[digit + 1] + (columns[digit] >> 16);
    }
    columns.map(|column| column & MASK)
}

fn subtract<'a>(a: Digits<'a>, b: Digits<'a>) -> Digits<'a> {
    carried(from_fn(|digit| a[digit] - b[digit]))
}

fn multiply<'a>(a: Digits<'a>, b: Digits<'a>) -> Digits<'a> {
    let mut columns = [0.beside(a[0]); 4];
    for (i, j) in (0..4).flat_map(|i| (0..4 - i).map(move |j| (i, j))) {
        if a[i].is_within(0, 0) || b[j].is_within(0, 0) {
            continue;
        }
        // A product of digits may fill all 32 bits, which MUL, unlike ADD, allows.
        let product = a[i] * b[j];
        columns[i + j] = columns[i + j] + (product & MASK);
        if let Some(next) = columns.get_mut(i + j + 1) {
            *next = *next + product.binary(Op::LogicalRightShift, 16);
        }
    }
    carried(columns)
}

fn greater_unsigned<'a>(a: Digits<'a>, b: Digits<'a>) -> Value<'a> {
    (1..4).fold(a[0].greater(b[0]), |below, digit| {
        a[digit].equal(b[digit]).select(below, a[digit].greater(b[digit]))
    })
}

fn is_negative(value: Value) -> Value {
    digits(value)[3].greater(0x7fff)
}

fn negated_where<'a>(condition: Value<'a>, value: Value<'a>) -> Value<'a> {
    condition.select(0.beside(value) - value, value)
}

/// Long division of the magnitudes, one bit at a time.
fn divide<'a>(dividend: Value<'a>, divisor: Value<'a>) -> Value<'a> {
    let (mut quotient, size) = (digits(dividend.unary(Op::Abs)), digits(divisor.unary(Op::Abs)));
    let doubled = |x: Digits<'a>, bit: Value<'a>| carried([x[0] * 2 + bit, x[1] * 2, x[2] * 2, x[3] * 2]);
    let mut rest = [0.beside(size[0]); 4];
    for _ in 0..64 {
        rest = doubled(rest, quotient[3] >> 15);
        let (falls_short, reduced) = (greater_unsigned(size, rest), subtract(rest, size));
        rest = from_fn(|digit| falls_short.select(rest[digit], reduced[digit]));
        quotient = doubled(quotient, (!falls_short).cast(I32));
    }
    divisor
        .equal(0)
        .then_number(0, negated_where(is_negative(dividend) ^ is_negative(divisor), wrapped(quotient, I64)))
}

/// Any element-wise operator on `i64` but the shifts.
pub fn lower<'a>(op: &Op, operands: &[Value<'a>]) -> Value<'a> {
    let (x, y) = (operands[0], *operands.get(1).unwrap_or(&operands[0]));
    let (a, b) = (digits(x), digits(y));
    let whole = |digits| wrapped(digits, I64);
    let order = |[d0, d1, d2, d3]: Digits<'a>| [d0, d1, d2, d3 ^ 0x8000];
    let result = match op {
        Op::Add => whole(carried(from_fn(|digit| a[digit] + b[digit]))),
        Op::Sub => whole(subtract(a, b)),
        Op::Mul => whole(multiply(a, b)),
        Op::IntDiv => divide(x, y),
        Op::BitwiseAnd | Op::BitwiseOr | Op::BitwiseXor => {
            whole(from_fn(|digit| a[digit].binary(op.clone(), b[digit])))
        }
        Op::BitwiseNot => whole(a.map(|digit| digit ^ MASK)),
        Op::Abs => negated_where(is_negative(x), x),
        Op::Clz => {
            let zeros = a.map(|digit| digit.unary(Op::Clz) - 16);
            (1..4).fold(zeros[0], |below, digit| a[digit].equal(0).select(below + 16, zeros[digit])).cast(I64)
        }
        Op::Equal => (1..4).fold(a[0].equal(b[0]), |below, digit| below & a[digit].equal(b[digit])),
        Op::Greater => greater_unsigned(order(a), order(b)),
        Op::GreaterEqual => !x.less(y),
        Op::Maximum { .. } => x.greater(y).select(x, y),
        Op::Minimum { .. } => x.greater(y).select(y, x),
        _ => unreachable!("{} on i64", op.name()),
    };
    // A product may have left out every digit of one operand, and so its shape.
    let shape: Vec<usize> =
        x.shape().into_iter().zip(y.shape()).map(|(first, second)| first.max(second)).collect();
    result.broadcast(&shape)
}

/// Shifts an `i64` by an `i32` amount from 0 to 63.
pub fn shift<'a>(op: &Op, x: Value<'a>, amount: Value<'a>) -> Value<'a> {
    if let Op::ArithmeticRightShift { round: true } = op {
        let plain = Op::ArithmeticRightShift { round: false };
        let last_bit = digits(shift(&plain, x, (amount - 1).max(0)))[0] & amount.min(1);
        return shift(&plain, x, amount) + last_bit.cast(I64);
    }
    let mut row = digits(x);
    let is_left = *op == Op::LogicalLeftShift;
    let fill =
        if matches!(op, Op::ArithmeticRightShift { .. }) { sign_fill(row[3]) } else { 0.beside(row[0]) };
    // The digit that moves to `digit` from `distance` away.
    let source = |row: &Digits<'a>, digit: usize, distance: usize| {
        let from = if is_left { digit.checked_sub(distance) } else { Some(digit + distance) };
        from.and_then(|from| row.get(from)).copied().unwrap_or(fill)
    };
    for distance in [1, 2] {
        let moves = (amount & (16 * distance as i32)).greater(0);
        row = from_fn(|digit| moves.select(source(&row, digit, distance), row[digit]));
    }
    let (bits, others) = (amount & 15, 16.beside(amount) - (amount & 15));
    let digit = |digit: usize| match is_left {
        true => ((row[digit] << bits) | (source(&row, digit, 1) >> others)) & MASK,
        false => ((row[digit] >> bits) | (source(&row, digit, 1) << others)) & MASK,
    };
    wrapped(from_fn(digit), I64)
}

/// An `i64` as `f32`.
pub fn to_float(x: Value) -> Value {
    x.lowering
        .note(Change::FloatRounding, "an integer of more than 32 bits becomes a float by several roundings");
    let [d0, d1, d2, d3] = digits(x.unary(Op::Abs)).map(|digit| digit.cast(F32));
    negated_where(is_negative(x), ((d3 * 65536.0 + d2) * 65536.0 + d1) * 65536.0 + d0)
}

/// An `f32` as a wide type, rounded and saturated.
pub fn from_float(x: Value, to: DType) -> Value {
    let (min, max) = to.int_range();
    let whole = x.equal(x).select(x, 0).unary(Op::RoundEven);
    let mut rest = whole.unary(Op::Abs).min(2_f64.powi(63));
    let mut row = [rest; 4];
    for digit in (0..4).rev() {
        let unit = 65536_f64.powi(digit as i32);
        let count = (rest * unit.recip()).unary(Op::Floor);
        rest = rest - count * unit;
        row[digit] = count.cast(I32);
    }
    let exact = negated_where(whole.less(0), wrapped(row, I64));
    let is_large = whole.binary(Op::GreaterEqual, max as f64 + 1.0);
    is_large.then_number(max, whole.less(min as f64).then_number(min, exact)).cast(to)
}
