"""The back end of `torch.compile(model, backend="tenon")`, for inference on the processor.

It needs the packages `torch` and `onnxscript`. PyTorch finds it without an import.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenon._options import Options
from tenon.torch._graph import Graph

__all__ = ["backend"]


def backend(
    module: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Options | None = None
) -> Callable[..., Sequence[Any]]:
    """Runs a graph that PyTorch has captured, by way of its ONNX exporter.

    The `options` of `torch.compile` are those of `tenon.Model.compile`. Parameters and buffers
    become constants, and the graph is compiled again when they change. A graph that writes to its
    inputs is refused, and so is `backward` on a result.
    """
    return Graph(
        module, example_inputs, {"threads": torch.get_num_threads(), **(options or {})}
    ).run
