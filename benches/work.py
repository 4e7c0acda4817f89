"""Cases of a few nodes, written in ONNX's text syntax, and their random tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from cases import Feeds, Recipe, Tensor

Draw = Callable[[np.random.Generator], Tensor]


def real(*shape: int, dtype: str = "float32", scale: float = 1) -> Draw:
    return lambda rng: (rng.standard_normal(shape) * scale).astype(dtype)


def weight(*shape: int, dtype: str = "float32") -> Draw:
    return real(*shape, dtype=dtype, scale=0.05)


def between(low: float, high: float, *shape: int) -> Draw:
    return lambda rng: rng.uniform(low, high, shape).astype("float32")


def whole(low: int, high: int, *shape: int, dtype: str = "int64") -> Draw:
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def distinct(count: int, *shape: int) -> Draw:
    return lambda rng: rng.permutation(count)[: np.prod(shape)].reshape(shape)


def fixed(values: object, dtype: str = "int64") -> Draw:
    return lambda rng: np.array(values, dtype)


def boxes(count: int) -> Draw:
    def draw(rng: np.random.Generator) -> Tensor:
        corner = rng.uniform(0, 600, (1, count, 2))
        return np.concatenate([corner, corner + rng.uniform(20, 200, corner.shape)], -1).astype("f")

    return draw


@dataclass(frozen=True)
class Work:
    """Nodes that compute `y`. `named` gives axis 0 of each input a name."""

    nodes: str
    inputs: Mapping[str, Draw]
    constants: Mapping[str, Draw] = field(default_factory=dict)
    named: bool = False
    tolerance: float = 1e-4
    """As a share of the largest result."""

    def build(self, path: Path) -> Feeds:
        rng = np.random.default_rng(0)
        header = '<ir_version: 9, opset_import: ["" : 20]>'
        model = onnx.parser.parse_model(f"{header} work () => (float[] y) {{ {self.nodes} }}")
        for name, draw in self.constants.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(draw(rng), name))
        feeds = {name: draw(rng) for name, draw in self.inputs.items()}
        for name, value in feeds.items():
            shape = [f"{name}_rows", *value.shape[1:]] if self.named else value.shape
            kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        model.graph.output[0].ClearField("type")
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return feeds


def recipes(table: Mapping[str, Work]) -> dict[str, Recipe]:
    return {name: Recipe(work.build, tolerance=work.tolerance) for name, work in table.items()}
