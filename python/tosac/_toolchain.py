"""The C compiler that `pip install tosac[cc]` brings."""

import importlib.util
import shlex
from pathlib import Path

from . import _native


def offer_ziglang() -> None:
    """Makes it the last resort. It is not on `PATH` unless the virtual environment is activated."""
    package = importlib.util.find_spec("ziglang")
    if package and package.origin:
        _native.set_fallback_compiler(shlex.join([str(Path(package.origin).with_name("zig")), "cc"]))
