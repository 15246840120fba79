"""Compile and run neural networks, and element-wise kernels, on NumPy arrays."""

from . import _toolchain, ops
from ._fuse import fuse
from ._model import Model, Port, Quantization, compile
from ._native import __version__
from ._traced import Traced
from .interpreter import Interpreter, OpResolverType, load_delegate

__all__ = [
    "Interpreter",
    "Model",
    "OpResolverType",
    "Port",
    "Quantization",
    "Traced",
    "__version__",
    "compile",
    "fuse",
    "load_delegate",
    "ops",
]

_toolchain.offer_ziglang()
