"""Single layers to time."""

from functools import partial
from pathlib import Path

import onnx

from cases import Feeds, Recipe, normal

Shapes = dict[str, tuple[int, ...]]

# name: (nodes in ONNX's text syntax, inputs, constant weights)
LAYERS: dict[str, tuple[str, Shapes, Shapes]] = {
    "matmul-1024": ("y = MatMul(a, b)", {"a": (1024, 1024), "b": (1024, 1024)}, {}),
    "matmul-odd": ("y = MatMul(a, b)", {"a": (197, 771), "b": (771, 509)}, {}),
    "matvec": ("y = MatMul(x, w)", {"x": (1, 2048)}, {"w": (2048, 2048)}),
    "dense-gelu": (
        "m = MatMul(x, w) s = Add(m, b) y = Gelu(s)",
        {"x": (128, 384)},
        {"w": (384, 1536), "b": (1536,)},
    ),
    "conv-3x3": (
        "c = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(c)",
        {"x": (1, 128, 28, 28)},
        {"w": (128, 128, 3, 3), "b": (128,)},
    ),
    "conv-depthwise": (
        "y = Conv<pads=[1,1,1,1], group=144>(x, w)",
        {"x": (1, 144, 56, 56)},
        {"w": (144, 1, 3, 3)},
    ),
    "softmax": ("y = Softmax<axis=-1>(x)", {"x": (12, 197, 197)}, {}),
    "layer-norm": (
        "y = LayerNormalization(x, g, b)",
        {"x": (512, 768)},
        {"g": (768,), "b": (768,)},
    ),
    "transpose": ("y = Transpose<perm=[0,2,3,1]>(x)", {"x": (4, 64, 56, 56)}, {}),
    "clip-chain": (
        "m = Mul(x, g) s = Add(m, z) lo = Constant<value_float=-1.0>() "
        "hi = Constant<value_float=1.0>() c = Clip(s, lo, hi) t = Sigmoid(c) y = Mul(t, x)",
        {"x": (1024, 1024), "z": (1024, 1024)},
        {"g": (1024,)},
    ),
}


def build(nodes: str, inputs: Shapes, weights: Shapes, path: Path) -> Feeds:
    parameters = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    header = '<ir_version: 9, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(f"{header} kernel ({parameters}) => (float[] y) {{ {nodes} }}")
    for seed, (name, shape) in enumerate(weights.items(), len(inputs)):
        value = normal(*shape, seed=seed) / 20
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    # Small enough for the rounding of a long sum to stay within the absolute tolerance.
    return {name: normal(*shape, seed=n) / 2 for n, (name, shape) in enumerate(inputs.items())}


RECIPES = {name: Recipe(partial(build, *layer)) for name, layer in LAYERS.items()}
