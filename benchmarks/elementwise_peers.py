"""The functions of the element-wise library that NumPy or SciPy also has as one call, and PyTorch's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Peer:
    numpy: Callable[..., Any]
    torch: str
    """A path below `torch`."""
    low: float = -4
    high: float = 4
    """Float operands are drawn from `low..high`, which lies in the function's domain."""


POSITIVE = (0.1, 20)
UNIT = (-0.99, 0.99)

PEERS = {
    "add": Peer(np.add, "add"),
    "sub": Peer(np.subtract, "sub"),
    "mul": Peer(np.multiply, "mul"),
    "divide": Peer(np.divide, "div"),
    "floor_divide": Peer(np.floor_divide, "floor_divide"),
    "fmod": Peer(np.fmod, "fmod"),
    "remainder": Peer(np.remainder, "remainder"),
    "neg": Peer(np.negative, "neg"),
    "abs": Peer(np.abs, "abs"),
    "sign": Peer(np.sign, "sign"),
    "copysign": Peer(np.copysign, "copysign"),
    "square": Peer(np.square, "square"),
    "reciprocal": Peer(np.reciprocal, "reciprocal"),
    "deg2rad": Peer(np.deg2rad, "deg2rad"),
    "rad2deg": Peer(np.rad2deg, "rad2deg"),
    "pow": Peer(np.power, "pow", *POSITIVE),
    "floor": Peer(np.floor, "floor"),
    "ceil": Peer(np.ceil, "ceil"),
    "trunc": Peer(np.trunc, "trunc"),
    "round": Peer(np.rint, "round"),
    "nextafter": Peer(np.nextafter, "nextafter"),
    "eq": Peer(np.equal, "eq"),
    "ne": Peer(np.not_equal, "ne"),
    "lt": Peer(np.less, "lt"),
    "le": Peer(np.less_equal, "le"),
    "gt": Peer(np.greater, "gt"),
    "ge": Peer(np.greater_equal, "ge"),
    "isclose": Peer(np.isclose, "isclose"),
    "isfinite": Peer(np.isfinite, "isfinite"),
    "isinf": Peer(np.isinf, "isinf"),
    "isnan": Peer(np.isnan, "isnan"),
    "isneginf": Peer(np.isneginf, "isneginf"),
    "isposinf": Peer(np.isposinf, "isposinf"),
    "signbit": Peer(np.signbit, "signbit"),
    "logical_and": Peer(np.logical_and, "logical_and"),
    "logical_or": Peer(np.logical_or, "logical_or"),
    "logical_xor": Peer(np.logical_xor, "logical_xor"),
    "logical_not": Peer(np.logical_not, "logical_not"),
    "bitwise_and": Peer(np.bitwise_and, "bitwise_and"),
    "bitwise_or": Peer(np.bitwise_or, "bitwise_or"),
    "bitwise_xor": Peer(np.bitwise_xor, "bitwise_xor"),
    "bitwise_not": Peer(np.invert, "bitwise_not"),
    "bitwise_left_shift": Peer(np.left_shift, "bitwise_left_shift"),
    "bitwise_right_shift": Peer(np.right_shift, "bitwise_right_shift"),
    "sqrt": Peer(np.sqrt, "sqrt", *POSITIVE),
    "cbrt": Peer(np.cbrt, ""),
    "hypot": Peer(np.hypot, "hypot"),
    "exp": Peer(np.exp, "exp"),
    "exp2": Peer(np.exp2, "exp2"),
    "expm1": Peer(np.expm1, "expm1"),
    "log": Peer(np.log, "log", *POSITIVE),
    "log2": Peer(np.log2, "log2", *POSITIVE),
    "log10": Peer(np.log10, "log10", *POSITIVE),
    "log1p": Peer(np.log1p, "log1p", *POSITIVE),
    "logaddexp": Peer(np.logaddexp, "logaddexp"),
    "logaddexp2": Peer(np.logaddexp2, "logaddexp2"),
    "xlogy": Peer(special.xlogy, "xlogy", *POSITIVE),
    "logit": Peer(special.logit, "logit", 0.01, 0.99),
    "sin": Peer(np.sin, "sin"),
    "cos": Peer(np.cos, "cos"),
    "tan": Peer(np.tan, "tan"),
    "asin": Peer(np.arcsin, "asin", *UNIT),
    "acos": Peer(np.arccos, "acos", *UNIT),
    "atan": Peer(np.arctan, "atan"),
    "atan2": Peer(np.arctan2, "atan2"),
    "sinh": Peer(np.sinh, "sinh"),
    "cosh": Peer(np.cosh, "cosh"),
    "tanh": Peer(np.tanh, "tanh"),
    "asinh": Peer(np.arcsinh, "asinh"),
    "acosh": Peer(np.arccosh, "acosh", 1, 20),
    "atanh": Peer(np.arctanh, "atanh", *UNIT),
    "erf": Peer(special.erf, "erf"),
    "erfc": Peer(special.erfc, "erfc"),
    "erfinv": Peer(special.erfinv, "erfinv", *UNIT),
    "lgamma": Peer(special.gammaln, "lgamma", *POSITIVE),
    "digamma": Peer(special.digamma, "digamma", *POSITIVE),
    "polygamma": Peer(partial(special.polygamma, 1), "", *POSITIVE),
    "i0": Peer(special.i0, "i0"),
    "i1": Peer(special.i1, "special.i1"),
    "relu": Peer(lambda x: np.maximum(x, x.dtype.type(0)), "relu"),
    "heaviside": Peer(np.heaviside, "heaviside"),
    "sigmoid": Peer(special.expit, "sigmoid"),
    "log_sigmoid": Peer(special.log_expit, "nn.functional.logsigmoid"),
    "where": Peer(np.where, "where"),
    "maximum": Peer(np.maximum, "maximum"),
    "minimum": Peer(np.minimum, "minimum"),
    "clamp": Peer(np.clip, "clamp"),
}
