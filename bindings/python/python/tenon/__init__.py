"""A tensor compiler for ONNX files, Caffe2 nets and Relay text.

>>> import tenon
>>> total = tenon.parse("fn (%x: Tensor[(n), int32]) { sum(%x) }").compile()
>>> total.run({"x": [1, 2, 3]})
{'out0': array(6, dtype=int32)}

`tenon.onnxruntime` stands in for ONNX Runtime, and `tenon.backend` is ONNX's back-end interface.
"""

import os

from tenon import _native
from tenon._cancel import Cancel
from tenon._compiled import Compiled, KernelTime, Session
from tenon._errors import (
    Cancelled,
    DeviceError,
    Error,
    FileError,
    InputError,
    InternalError,
    ModelError,
    RunError,
)
from tenon._model import Model, load, parse
from tenon._options import Options, devices
from tenon._port import Port
from tenon._saved import load_saved

__all__ = [
    "Cancel",
    "Cancelled",
    "Compiled",
    "DeviceError",
    "Error",
    "FileError",
    "InputError",
    "InternalError",
    "KernelTime",
    "Model",
    "ModelError",
    "Options",
    "Port",
    "RunError",
    "Session",
    "devices",
    "load",
    "load_saved",
    "parse",
]
__version__: str = _native.VERSION

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_native.before_fork, after_in_child=_native.after_fork_in_child)
