"""ONNX Runtime's names for tenon's exceptions, and the classes that it defines beside them."""

from tenon import DeviceError, Error, FileError, InputError, ModelError, RunError
from tenon.onnxruntime._described import ModelMetadata, NodeArg
from tenon.onnxruntime._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

__all__ = [
    "EPFail",
    "ExecutionMode",
    "Fail",
    "GraphOptimizationLevel",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
]

EPFail = DeviceError
Fail = Error
InvalidArgument = InputError
InvalidGraph = ModelError
InvalidProtobuf = ModelError
NoSuchFile = FileError
NotImplemented = ModelError
RuntimeException = RunError
