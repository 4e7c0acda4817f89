"""What ONNX Runtime keeps for the whole process."""

from tenon import _native

PROVIDER = "CPUExecutionProvider"

seed: int | None = None


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows. `tenon.__version__` is tenon's."""
    return "1.32.0"


def get_build_info() -> str:
    """Says that this is tenon."""
    return f"tenon {_native.VERSION}"


def get_device() -> str:
    """`CPU`."""
    return "CPU"


def get_available_providers() -> list[str]:
    """Just `CPUExecutionProvider`."""
    return [PROVIDER]


def get_all_providers() -> list[str]:
    """Just `CPUExecutionProvider`."""
    return [PROVIDER]


def set_seed(value: int, /) -> None:
    """Seeds the random operators of later sessions. The numbers are not ONNX Runtime's."""
    global seed
    seed = value % 2**64


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect, since tenon keeps no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect, since tenon keeps no log."""


def enable_telemetry_events() -> None:
    """Has no effect, since tenon has no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect, since tenon has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, since tenon needs none of those libraries."""
