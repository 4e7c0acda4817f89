"""Where programs import ONNX Runtime's exceptions and classes from."""
