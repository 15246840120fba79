"""ONNX Runtime's Python interface, on tosac: `import tosac.onnxruntime as ort`."""

from ._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._session import (
    PROVIDER,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    set_seed,
)
from ._value import OrtValue

# The release whose interface this follows. Packages compare it to choose what to call.
__version__ = "1.32.0"

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotFound",
    "NotImplemented",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(level: int) -> None:
    """Has no effect, since tosac logs nothing."""


def disable_telemetry_events() -> None:
    """Has no effect, since tosac sends nothing."""


get_all_providers = get_available_providers
set_default_logger_verbosity = set_default_logger_severity
enable_telemetry_events = disable_telemetry_events
