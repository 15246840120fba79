"""tosac as an `onnx.backend.base.Backend`. It needs the package `onnx`.

Keyword arguments: `target` names a target, and `threads` is the most threads of a run.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import onnxruntime


class BackendRep(base.BackendRep):
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. `inputs` is a list, a mapping by name, or the only array."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self._session.get_inputs()]
            inputs = dict(zip(names, [inputs] if isinstance(inputs, np.ndarray) else inputs, strict=True))
        outputs = base.namedtupledict("Outputs", [port.name for port in self._session.get_outputs()])
        return outputs(*self._session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether tosac has the model's operators, and the types of its inputs and outputs."""
        try:
            cls.prepare(model, device, **kwargs)
        except onnxruntime.NotImplemented:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise onnxruntime.NotImplemented(f"the backend runs on the device 'CPU', not {device!r}")
        options = onnxruntime.SessionOptions(intra_op_num_threads=kwargs.get("threads", 1))
        if target := kwargs.get("target"):
            options.add_session_config_entry("tosac.target", target)
        return BackendRep(onnxruntime.InferenceSession(model.SerializeToString(), options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one operator on a list of arrays, at `opset_version` or else the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", ports, outputs), opset_imports=[opset]
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
