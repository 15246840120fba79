"""Compile and run neural networks, and element-wise kernels, on NumPy arrays."""

import os

from . import _native, _toolchain, ops
from ._fuse import fuse
from ._generator import Generator, Reply
from ._model import Model, Port, Quantization, compile, load_compiled
from ._native import Variables, __version__
from ._replace import replace_runtimes
from ._traced import Traced
from .interpreter import Interpreter, OpResolverType, load_delegate

__all__ = [
    "Generator",
    "Interpreter",
    "Model",
    "OpResolverType",
    "Port",
    "Quantization",
    "Reply",
    "Traced",
    "Variables",
    "__version__",
    "compile",
    "fuse",
    "load_compiled",
    "load_delegate",
    "ops",
    "replace_runtimes",
]

_toolchain.offer_ziglang()
os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)
