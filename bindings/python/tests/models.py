"""Small models that several tests use."""

import numpy as np
import onnx
import tenon

AFFINE = "fn (%x: Tensor[(n, 2), float32], %b: float32) { (%x * 2f + %b, sum(%x)) }"
ENDLESS = "def @main() -> int32 { @main() }"
X = np.array([[1, 2], [3, 4]], np.float32)


def same(dtype, shape="n"):
    return tenon.parse(f"fn (%x: Tensor[({shape}), {dtype}]) {{ %x }}").compile()


def onnx_model(graph, opset=21, header=""):
    opsets = f'["" : {opset}, "ai.onnx.ml" : 3]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}{header}> {graph}")


def onnx_bytes(graph, **options):
    return onnx_model(graph, **options).SerializeToString()
