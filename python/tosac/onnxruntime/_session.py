"""Sessions, and the binding of their inputs and outputs."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Array, dense
from . import _errors
from ._options import RunOptions, SessionOptions
from ._value import OrtValue, at_address, require_cpu

PROVIDER = "CPUExecutionProvider"
_MOST_THREADS = 256
_LACKING = "the model needs what tosac does not support:"
_seed = 0


def set_seed(seed: int) -> None:
    """Chooses the random numbers of the sessions that are made from now on."""
    global _seed
    _seed = seed % 2**64


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An extent is a number, a name or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read(source: bytes | str, options: SessionOptions) -> _native.Session:
    threads = min(options.intra_op_num_threads or _cores(), _MOST_THREADS)
    compiling = _native.Options(
        options._entries.get("tosac.target"), threads, backend=options._entries.get("tosac.backend")
    )
    try:
        session = _native.Session(source, compiling, _seed)
    except OSError as error:
        raise _errors.NoSuchFile(str(error)) from None
    except ValueError as error:
        is_damaged = "truncated or corrupt" in str(error) or "has no graph" in str(error)
        raise (_errors.InvalidProtobuf if is_damaged else _errors.InvalidGraph)(str(error)) from None
    if lacking := session.unsupported():
        raise _errors.NotImplemented("\n  ".join([_LACKING, *lacking]))
    return session


class InferenceSession:
    """An ONNX model, given by its path or its bytes. It is compiled for each new shape."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is given by its path or its bytes, not {type(path_or_bytes).__name__}")
        self._options = sess_options or SessionOptions()
        if self._options.enable_profiling or self._options.optimized_model_filepath:
            warnings.warn("tosac writes neither a profile nor an optimized model", stacklevel=2)
        self.set_providers(providers, provider_options)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._session = _read(source, self._options)
        inputs, _, defaults = ports = self._session.ports()
        self._inputs, self._outputs, self._defaults = (
            [NodeArg(name, kind, shape) for name, kind, _, shape in listed] for listed in ports
        )
        self._accepted = {name: (dtype, "seq(" in kind) for name, kind, dtype, _ in inputs + defaults}
        self._required = [port.name for port in self._inputs if not port.type.startswith("optional")]
        self._positions = {port.name: position for position, port in enumerate(self._outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs with these names, or all of them. Arrays are never cast; lists of numbers are."""
        if missing := [name for name in self._required if name not in input_feed]:
            raise ValueError(f"the inputs {missing} are missing from those given, {list(input_feed)}")
        if run_options is not None and run_options.terminate:
            raise _errors.Fail("the run was told to terminate")
        try:
            wanted = (
                [self._positions[name] for name in output_names]
                if output_names
                else range(len(self._outputs))
            )
        except KeyError as name:
            raise _errors.InvalidArgument(
                f"there is no output {name}; there are {list(self._positions)}"
            ) from None
        inputs = [(name, self._as_input(name, value)) for name, value in input_feed.items()]
        try:
            return self._session.run(inputs, wanted)
        except (TypeError, ValueError, RuntimeError) as error:
            message = str(error)
            if _LACKING in message:
                raise _errors.NotImplemented(message) from None
            is_about_input = message.startswith("input ") or "index is out of range" in message
            raise (_errors.InvalidArgument if is_about_input else _errors.Fail)(message) from None

    def _as_input(self, name: str, value: Any) -> Array | list[Array] | None:
        if name not in self._accepted:
            raise _errors.InvalidArgument(f"there is no input {name!r}; there are {list(self._accepted)}")
        dtype, is_sequence = self._accepted[name]

        def array(given: Any) -> Array:
            return dense(np.array(given, dtype) if isinstance(given, list) else given)

        if value is None:
            return None
        return [array(element) for element in value] if is_sequence else array(value)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which calls `callback` with the outputs, `user_data` and any error."""

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def io_binding(self) -> "IOBinding":
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: "IOBinding", run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise RuntimeError("no output is bound")
        arrays = self.run(list(iobinding._outputs), iobinding._inputs, run_options)
        iobinding._results = [
            _deliver(name, array, place)
            for (name, place), array in zip(iobinding._outputs.items(), arrays, strict=True)
        ]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """As in ONNX Runtime, a provider that is not there gets a warning and is passed over."""
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != PROVIDER:
                warnings.warn(f"the provider {name!r} is not available; tosac has {PROVIDER!r}", stacklevel=2)

    def disable_fallback(self) -> None:
        """Has no effect, since there is one provider."""

    enable_fallback = disable_fallback


def _deliver(name: str, array: Array, place: OrtValue | None) -> OrtValue:
    if place is None:
        return OrtValue(array)
    target = place.numpy()
    if (target.dtype, target.shape) != (array.dtype, array.shape):
        raise RuntimeError(
            f"output {name!r} is {array.dtype}{array.shape}, but is bound to {target.dtype}{target.shape}"
        )
    np.copyto(target, array)
    return place


class IOBinding:
    """Where a session's inputs come from, and where its outputs go."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, Array | OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self._inputs[name] = at_address(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs an `element_type` and a `shape`")
        else:
            self._outputs[name] = OrtValue(at_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Has no effect, since nothing is on another device."""

    synchronize_outputs = synchronize_inputs
