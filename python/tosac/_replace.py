"""Standing in for other runtimes, under their own names."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from . import interpreter, onnxruntime

_STAND_INS: dict[str, ModuleType | None] = {
    "onnxruntime": onnxruntime,
    "onnxruntime.capi": None,
    "onnxruntime.capi._pybind_state": onnxruntime,
    "onnxruntime.capi.onnxruntime_pybind11_state": onnxruntime,
    "onnxruntime.capi.onnxruntime_inference_collection": onnxruntime,
    "tflite_runtime": None,
    "tflite_runtime.interpreter": interpreter,
    "ai_edge_litert": None,
    "ai_edge_litert.interpreter": interpreter,
}


def replace_runtimes() -> None:
    """From now on, importing `onnxruntime`, `tflite_runtime` or `ai_edge_litert` gives tosac.

    Call it before importing the package that uses them.
    """
    present = [name for name in _STAND_INS if name in sys.modules]
    if real := [name for name in present if not hasattr(sys.modules[name], "__tosac__")]:
        raise RuntimeError(f"{real[0]} is already imported; call tosac.replace_runtimes() before that")
    for name, content in _STAND_INS.items():
        module = module_from_spec(ModuleSpec(name, None, is_package=True))
        offered = vars(content).items() if content else ()
        vars(module).update(item for item in offered if item[0] == "__version__" or item[0][0] != "_")
        vars(module)["__tosac__"] = True
        parent, _, child = name.rpartition(".")
        sys.modules.setdefault(name, module)
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
