"""The classes that ONNX Runtime defines in the module of this name."""

from tenon.onnxruntime import InferenceSession, IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
