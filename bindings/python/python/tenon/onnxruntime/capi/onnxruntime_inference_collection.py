"""The classes that ONNX Runtime defines in the module of this name."""

from tenon.onnxruntime._binding import IOBinding
from tenon.onnxruntime._session import InferenceSession
from tenon.onnxruntime._value import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
