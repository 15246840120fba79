use crate::math::{self, INFINITY};

family! {
    "Comparisons, logic and bits";

    /// `a == b`.
    eq | eq_ (a, b): ANY => a.eq(b);
    /// `a != b`; true for NaN.
    ne | ne_ (a, b): ANY => a.ne(b);
    /// `a < b`.
    lt | lt_ (a, b): NUMBER => a.lt(b);
    /// `a <= b`.
    le | le_ (a, b): NUMBER => a.le(b);
    /// `a > b`.
    gt | gt_ (a, b): NUMBER => a.gt(b);
    /// `a >= b`.
    ge | ge_ (a, b): NUMBER => a.ge(b);
    /// `x == 0`.
    eqz (x): NUMBER => x.eq(0);
    /// `x != 0`.
    nez (x): NUMBER => x.ne(0);
    /// `x < 0`.
    ltz (x): NUMBER => x.lt(0);
    /// `x <= 0`.
    lez (x): NUMBER => x.le(0);
    /// `x > 0`.
    gtz (x): NUMBER => x.gt(0);
    /// `x >= 0`.
    gez (x): NUMBER => x.ge(0);
    /// Whether `abs(a - b) <= atol + rtol * abs(b)`, in f32. An infinity is close only to itself, and NaN to NaN
    /// only with `equal_nan`.
    isclose (a, b, rtol: setting = 1e-5, atol: setting = 1e-8, equal_nan: setting = 0.0): FLOAT => {
        let close = ((a - b).abs().le(b.abs() * rtol + atol) & b.abs().lt(INFINITY)) | a.eq(b);
        if equal_nan == 0.0 { close } else { close | (a.ne(a) & b.ne(b)) }
    };
    /// Whether `x` is neither infinite nor NaN.
    isfinite (x): FLOAT => x.abs().lt(INFINITY);
    /// Whether `x` is ±inf.
    isinf (x): FLOAT => x.abs().eq(INFINITY);
    /// Whether `x` is NaN.
    isnan (x): FLOAT => x.ne(x);
    /// Whether `x` is -inf.
    isneginf (x): FLOAT => x.eq(-INFINITY);
    /// Whether `x` is +inf.
    isposinf (x): FLOAT => x.eq(INFINITY);
    /// Whether the sign bit is set, as it is in -0.
    signbit (x): NUMBER as dtype => if dtype.is_float() { math::sign_bit(x) } else { x.lt(0) };

    /// Whether both are not zero. NaN counts as not zero.
    logical_and | logical_and_ (a, b): ANY => a.ne(0) & b.ne(0);
    /// Whether either is not zero. NaN counts as not zero.
    logical_or | logical_or_ (a, b): ANY => a.ne(0) | b.ne(0);
    /// Whether exactly one is not zero. NaN counts as not zero.
    logical_xor | logical_xor_ (a, b): ANY => a.ne(0) ^ b.ne(0);
    /// Whether `x` is zero.
    logical_not | logical_not_ (x): ANY => x.eq(0);

    /// The bits that are set in both.
    bitwise_and (a, b): BITS => a & b;
    /// The bits that are set in either.
    bitwise_or (a, b): BITS => a | b;
    /// The bits that differ.
    bitwise_xor (a, b): BITS => a ^ b;
    /// Flips every bit.
    bitwise_not (x): BITS => !x;
    /// `a << b`. A negative `b`, or one of the type's width or more, gives 0.
    bitwise_left_shift | left_shift | logical_left_shift (a, b): INTEGER => a << b;
    /// `a >> b`, keeping the sign of a signed type. A negative or over-wide `b` leaves only that: 0 or -1.
    bitwise_right_shift | right_shift (a, b): INTEGER => a >> b;
    /// `a >> b`, shifting zeros in. A negative or over-wide `b` gives 0.
    logical_right_shift (a, b): INTEGER => a.logical_shr(b);
}
