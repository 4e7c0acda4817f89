"""`tenon.backend`, under the name that ONNX Runtime gives its own."""

from tenon.backend import is_compatible, prepare, supports_device
from tenon.backend import run_model as run

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
