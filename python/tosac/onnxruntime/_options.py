"""The options of a session and of a run. Those that only tune ONNX Runtime are kept, and have no effect."""

import enum
from dataclasses import dataclass, field

from . import _errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    """`intra_op_num_threads` is the most threads of a run, and 0 means all cores.

    The entry `tosac.target` names a target, and `tosac.backend` a backend.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Has no effect, since the model is compiled for the extents that it is given."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def register_custom_ops_library(self, path: str) -> None:
        raise _errors.NotImplemented(f"tosac cannot load the custom operators of {path}")


@dataclass(slots=True)
class RunOptions(_Options):
    """`terminate` stops runs that have not begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)
