"""What each function of the library should give, from NumPy and SciPy. Floats are computed in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]
Reference = Callable[..., Any]
F32_MAX = float(np.finfo(np.float32).max)


def f32(x: Any) -> Any:
    """Rounds where the library's definition says that a step or a setting is in f32."""
    return np.asarray(x).astype(np.float32).astype(np.float64)


def signed_zero_at_minus_infinity(function: Reference) -> Reference:
    """The limit of `x * gate(x)`, which the formula would make NaN."""
    return lambda x: function(np.maximum(x, -1e300))


gelu = signed_zero_at_minus_infinity(lambda x: x * special.ndtr(x))
silu = signed_zero_at_minus_infinity(lambda x: x * special.expit(x))


def relu(x: Array) -> Any:
    return np.where(x < 0, np.zeros_like(x), x)


def halves(activation: Reference) -> Reference:
    def gated(x: Array, dim: int = -1) -> Any:
        a, b = np.split(x, 2, axis=dim)
        return a * f32(activation(b))

    return gated


def polygamma(x: Array, n: int = 1) -> Any:
    """SciPy sums term by term from a negative `x`, which takes for ever, so it is given a short way."""
    if n == 0:
        return special.digamma(x)
    offset = np.where(np.isfinite(x), x - np.rint(x), np.nan)
    sign, s = (-1) ** (n + 1), n + 1
    both_ways = offset**-s + special.zeta(s, 1 + offset) + sign * special.zeta(s, 1 - offset)
    both_ways = np.where((n % 2 == 0) & (np.abs(offset) == 0.5), 0, both_ways)
    mirrored = both_ways - sign * special.zeta(s, 1 + np.abs(x))
    zeta = np.where(x < 0, mirrored, np.where(x == 0, x**-s, special.zeta(s, np.abs(x))))
    zeta = np.where((x < 0) & (offset == 0) & (n % 2 == 0), np.nan, np.where(x == np.inf, 0, zeta))
    return sign * special.factorial(n) * zeta


def multigammaln(x: Array, p: int = 4) -> Any:
    inside = x > (p - 1) / 2
    return np.where(inside, special.multigammaln(np.where(inside, x, p), p), np.nan)


def tanhshrink(x: Array) -> Any:
    return np.where(np.abs(x) < 0.01, x**3 * (1 / 3 - 2 / 15 * x**2 + 17 / 315 * x**4), x - np.tanh(x))


def xielu(x: Array, alpha_p: float = 0.8, alpha_n: float = 0.8, beta: float = 0.5, eps: float = -1e-6) -> Any:
    return np.where(
        x > 0, alpha_p * x * x + beta * x, alpha_n * np.expm1(np.minimum(x, eps)) + (beta - alpha_n) * x
    )


def lerp(start: Array, end: Array, weight: Array) -> Any:
    span = np.where(np.isfinite(f32(end - start)), end - start, f32(end - start))
    return np.where(weight < 0.5, start + weight * span, end + (weight - 1) * span)


def isclose(a: Array, b: Array, **settings: Any) -> Any:
    return np.isclose(a.astype(np.float32), b.astype(np.float32), **settings)


def trunc_divide(a: Array, b: Array) -> Any:
    wide_a, wide_b = a.astype(np.int64), b.astype(np.int64)
    return ((wide_a - np.fmod(wide_a, wide_b)) // wide_b).astype(a.dtype)


def integer_pow(a: Array, b: Array) -> Any:
    """NumPy refuses negative exponents, for which the library truncates the true value."""
    inverse = np.where(np.abs(a) == 1, np.power(a, b & 1), 0).astype(a.dtype)
    return np.where(b < 0, inverse, np.power(a, relu(b)))


def unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def bounded(x: Array, limit: float = 1e3) -> Any:
    return np.clip(x, -limit, limit)


# The same formula serves integers in their own type, and floats.
SHARED: dict[str, Reference] = {
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda a, b: b - a,
    "mul": np.multiply,
    "fmod": np.fmod,
    "remainder": np.remainder,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "square": np.square,
    "squared_difference": lambda a, b: np.square(a - b),
    "addalpha": lambda a, b, alpha=1: a + alpha * b,
    "subalpha": lambda a, b, alpha=1: a - alpha * b,
    "mac": lambda a, b, c: a * b + c,
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eqz": lambda x: x == 0,
    "nez": lambda x: x != 0,
    "ltz": lambda x: x < 0,
    "lez": lambda x: x <= 0,
    "gtz": lambda x: x > 0,
    "gez": lambda x: x >= 0,
    "signbit": np.signbit,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "logical_not": np.logical_not,
    "relu": relu,
    "relu6": lambda x: np.minimum(relu(x), 6),
    "relu_max": lambda x, upper_limit=6: relu(np.minimum(x, upper_limit)),
    "relu_min": lambda x, lower_limit=0: relu(np.where(x < lower_limit, lower_limit, x)),
    "threshold": lambda x, threshold=0, value=0: np.where(x <= threshold, value, x),
    "where": np.where,
    "maximum": lambda a, b: np.where(a == b, a, np.maximum(a, b)),
    "minimum": lambda a, b: np.where(a == b, b, np.minimum(a, b)),
    "clamp": lambda x, min, max: SHARED["minimum"](SHARED["maximum"](x, min), max),
    "identity": np.copy,
    "assign": lambda a, b: np.broadcast_arrays(a, b)[0],
    "fill": lambda x, value: np.broadcast_arrays(x, value)[1],
    "tril": lambda x, diagonal=0: np.tril(x, diagonal),
    "triu": lambda x, diagonal=0: np.triu(x, diagonal),
}

INTEGER: dict[str, Reference] = SHARED | {
    "divide": lambda a, b: a.astype(np.float32) / b.astype(np.float32),
    "rdiv": lambda a, b: b.astype(np.float32) / a.astype(np.float32),
    "floor_divide": np.floor_divide,
    "trunc_divide": trunc_divide,
    "pow": integer_pow,
    "rpow": lambda a, b: integer_pow(b, a),
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_not": np.invert,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "logical_right_shift": lambda a, b: (unsigned(a) >> unsigned(b)).view(a.dtype),
}

FLOAT: dict[str, Reference] = SHARED | {
    "divide": np.divide,
    "rdiv": lambda a, b: b / a,
    "copysign": np.copysign,
    "reciprocal": np.reciprocal,
    "addcdiv": lambda a, b, c, value=1: a + value * f32(b / c),
    "lerp": lerp,
    "deg2rad": np.deg2rad,
    "rad2deg": np.rad2deg,
    "pow": np.power,
    "rpow": lambda a, b: np.power(b, a),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": lambda x, decimals=0: np.where(np.isinf(y := np.round(x.astype(np.float32), decimals)), x, y),
    "frac": lambda x: x - np.trunc(x),
    "isclose": isclose,
    "isfinite": np.isfinite,
    "isinf": np.isinf,
    "isnan": np.isnan,
    "isneginf": np.isneginf,
    "isposinf": np.isposinf,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "hypot": np.hypot,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "ldexp": lambda a, b: a * np.exp2(bounded(b, 400)),
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "logaddexp": np.logaddexp,
    "logaddexp2": np.logaddexp2,
    "xlogy": special.xlogy,
    "logit": lambda x, eps=0: special.logit(np.clip(x, f32(eps), f32(1 - eps)) if eps else x + 0.0),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": lambda x: np.copysign(special.erfinv(x), x),
    # SciPy gives -inf at -inf, where C and PyTorch give inf.
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    "digamma": special.digamma,
    "polygamma": polygamma,
    "multigammaln": multigammaln,
    "i0": lambda x: special.i0(bounded(x)),
    "i1": lambda x: np.copysign(special.i1(bounded(x)), x),
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x < 0, negative_slope * x, x),
    "prelu": lambda x, weight: np.where(x < 0, weight * x, x),
    "heaviside": np.heaviside,
    "elu": lambda x, alpha=1: np.where(x < 0, alpha * np.expm1(x), x),
    "celu": lambda x, alpha=1: np.where(x < 0, alpha * np.expm1(x / alpha), x),
    "selu": lambda x, scale=1.0507009873554805, alpha=1.6732632423543772: scale * FLOAT["elu"](x, alpha),
    "xielu": xielu,
    "gelu": gelu,
    "gelu_tanh": signed_zero_at_minus_infinity(
        lambda x: x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    ),
    "bias_gelu": lambda x, bias: gelu(f32(x + bias)),
    "sigmoid": special.expit,
    "log_sigmoid": special.log_expit,
    "silu": silu,
    "softplus": lambda x, beta=1, threshold=20: np.where(
        beta * x > threshold, x, np.logaddexp(0, beta * x) / beta
    ),
    "mish": signed_zero_at_minus_infinity(lambda x: x * np.tanh(np.logaddexp(0, x))),
    "softsign": lambda x: bounded(x, 1e300) / (1 + np.abs(bounded(x, 1e300))),
    "tanhshrink": tanhshrink,
    "hardtanh": lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": signed_zero_at_minus_infinity(lambda x: x * (np.clip(x + 3, 0, 6) / 6)),
    "hardmish": signed_zero_at_minus_infinity(lambda x: x * np.clip(x / 2 + 1, 0, 1)),
    "hardshrink": lambda x, lambd=0.5: np.where(np.abs(x) <= lambd, 0, x),
    "softshrink": lambda x, lambd=0.5: np.where(np.abs(x) <= lambd, 0, x - np.sign(x) * lambd),
    "glu": halves(special.expit),
    "reglu": halves(relu),
    "geglu": halves(gelu),
    "swiglu": halves(silu),
}

# These depend on the stored type, so their references take stored values, and must be met exactly.
STORED: dict[str, Reference] = {
    "nextafter": lambda a, b: np.where(a == b, b, np.nextafter(a, b)),
    "cast": lambda x, to=np.float32: cast(x, np.dtype(to)),
}


def cast(x: Array, to: np.dtype[Any]) -> Array:
    """`astype`, with the results that the library defines where NumPy leaves them open."""
    if x.dtype.kind not in "iub" and to.kind in "iu":
        return np.asarray(
            np.clip(np.nan_to_num(x.astype(np.float64)), np.iinfo(to).min, np.iinfo(to).max).astype(to)
        )
    if to.name == "bfloat16":
        # ml_dtypes goes through f32, which rounds a 32-bit integer twice.
        fraction, exponent = np.frexp(x.astype(np.float64))
        x = np.ldexp(np.rint(fraction * 256), exponent - 8) if x.dtype.kind in "iu" else x.astype(np.float32)
    return x.astype(to)


@dataclass(frozen=True)
class Cancellation:
    """Next to a zero of the function, error is counted in ULP of `size`, not of the tiny result."""

    text: str
    size: Reference


CANCELLATIONS = {
    "lerp": Cancellation("the larger end", lambda a, b, _: np.maximum(np.abs(a), np.abs(b))),
    "logaddexp": Cancellation("1", lambda a, b: 1.0),
    "logaddexp2": Cancellation("1", lambda a, b: 1.0),
    "lgamma": Cancellation("2, for x < 0", lambda x: 2.0 * (x < 0)),
    "digamma": Cancellation("log(2 - x), for x < 0", lambda x: np.where(x < 0, np.log(2 - x), 0)),
    "xielu": Cancellation("x, for x < 0", lambda x: np.minimum(x, 0)),
    # The gate is rounded to f32 first, and a subnormal gate has few bits.
    **{
        name: Cancellation("a * 2^-126", lambda x: np.split(x, 2, axis=-1)[0] * 2.0**-126)
        for name in ["glu", "geglu", "swiglu"]
    },
}

ELEMENTARY = set(
    """sqrt rsqrt cbrt hypot exp exp2 expm1 ldexp pow rpow log log2 log10 log1p logaddexp logaddexp2 xlogy
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh""".split()
)
CORRECTLY_ROUNDED = set(
    """add sub rsub mul divide rdiv square reciprocal sqrt remainder addalpha subalpha mac addcmul addcdiv
    prelu softshrink reglu""".split()
)
EXACT = set(
    """fmod neg abs sign copysign floor ceil trunc round frac nextafter relu relu6 relu_max relu_min threshold
    heaviside hardtanh hardshrink where maximum minimum clamp identity assign fill tril triu cast""".split()
)


def f32_bound(name: str) -> float:
    """The most ULP that the function may be off in f32."""
    if name in EXACT:
        return 0
    if name in CORRECTLY_ROUNDED:
        return 0.5
    return 4 if name in ELEMENTARY else 16


def cancellation(name: str, **settings: Any) -> Cancellation | None:
    """`polygamma` has zeros only at even orders: one between each two negative integers."""
    if name == "polygamma" and (n := settings.get("n", 1)) % 2 == 0:
        return Cancellation("its value at 1 - x", lambda x: np.where(x < 0, polygamma(1 + np.abs(x), n), 0))
    return CANCELLATIONS.get(name)
