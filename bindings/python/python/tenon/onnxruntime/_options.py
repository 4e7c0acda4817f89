"""The options of a session and of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from tenon._cancel import Cancel
from tenon._errors import InputError
from tenon.onnxruntime._value import OrtValue


class GraphOptimizationLevel(IntEnum):
    """With `ORT_DISABLE_ALL`, no rewrite changes rounding. The others allow all of tenon's."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """It has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """It has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# The starts of the keys that concern only ONNX Runtime's threads, memory, files and other
# providers, or that turn off an approximation which tenon does not make.
_WITHOUT_EFFECT = (
    "disable_synchronize_execution_providers",
    "ep.",
    "gpu_graph_id",
    "memory.",
    "optimization.disable_specified_optimizers",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.optimized_model_external_initializers",
    "session.strict_shape_type_inference",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.use_ort_model_bytes",
    "session.x64quantprecision",
)
# The keys of which one value asks for what tenon does anyway.
_ONLY_VALUE = {
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.load_model_format": "ONNX",
    "session.save_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


def _accept(key: str, value: str) -> str:
    if not key.startswith(_WITHOUT_EFFECT) and _ONLY_VALUE.get(key) != value:
        raise InputError(f"{key}={value} could change results, and tenon does not support it")
    return value


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    """How a session is made. The attributes that have no description have no effect."""

    intra_op_num_threads: int = 0
    """How many threads a run uses. 0 is one for each core."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    """Whether rewrites may change rounding."""
    optimized_model_filepath: str = ""
    """Where to write the model as standard ONNX, as `tenon.Model.export` does."""
    enable_profiling: bool = False
    """Only gives a warning: see `tenon.Compiled.profile`."""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts an entry that is known not to change results, and refuses any other."""
        self._entries[key] = _accept(key, value)

    def get_session_config_entry(self, key: str) -> str:
        """The value that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Compiles for just this value of a named dimension."""
        if value < 0:
            raise InputError(f"the dimension {name} cannot be {value}")
        self._dimensions[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """Has no effect: the dimension stays open."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces an initializer. The session refuses it unless it is also an input."""
        self._initializers[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """As `add_initializer`, for several."""
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> None:
        """Is refused."""
        raise InputError(f"tenon cannot use ONNX Runtime's custom operators, as in {path}")


@dataclass(slots=True)
class RunOptions:
    """How a run is made. Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _cancel: Cancel = field(default_factory=Cancel, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options stop with an exception."""
        return self._cancel.is_on()

    @terminate.setter
    def terminate(self, stops: bool) -> None:
        if stops:
            self._cancel.cancel()
        else:
            self._cancel.reset()

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accepts an entry that is known not to change results, and refuses any other."""
        self._entries[key] = _accept(key, value)

    def get_run_config_entry(self, key: str) -> str:
        """The value that was added."""
        return _entry(self._entries, key)
