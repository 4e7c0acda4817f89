"""A captured graph as an ONNX model, whose weights are still inputs."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tenon._errors import ModelError
from tenon._model import Model, load

# The position of an argument, and one of its axes.
Axis = tuple[int, int]


def input_name(position: int) -> str:
    """What the model calls the argument at this position."""
    return f"argument_{position}"


@dataclass
class Exported:
    """A model, and the least and the most of each axis that varies, as the exporter assumed."""

    model: Model
    bounds: dict[Axis, tuple[float, float]]

    def serves(self, arguments: Sequence[Any]) -> bool:
        """Whether the assumptions hold."""
        return all(
            least <= arguments[position].shape[axis] <= most
            for (position, axis), (least, most) in self.bounds.items()
        )


@dataclass
class Number:
    """Stands for the tensor in which PyTorch passes a float, so that it stays a constant."""

    value: float

    def item(self) -> float:
        """The float."""
        return self.value


def export(
    graph: torch.fx.GraphModule,
    arguments: Sequence[Any],
    varying: Collection[Axis],
    extents: Mapping[int, Axis],
) -> Exported:
    """The arguments at `extents` are the lengths of axes, and other non-tensors are constants."""
    positions = [at for at, own in enumerate(arguments) if isinstance(own, torch.Tensor)]

    class OfTensors(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.graph_module = graph

        def forward(self, *tensors: torch.Tensor) -> Any:
            given = dict(enumerate(arguments)) | dict(zip(positions, tensors, strict=True))
            given |= {at: given[tensor].shape[axis] for at, (tensor, axis) in extents.items()}
            return self.graph_module(*given.values())

    shapes = tuple(
        {axis: torch.export.Dim.AUTO for tensor, axis in varying if tensor == at}
        for at in positions
    )
    module = OfTensors()
    # The graph has its layers' modes in its arguments. This only spares the exporter's warning.
    module.training = False
    with torch.no_grad():
        program = torch.onnx.export(
            module,
            tuple(arguments[at].detach() for at in positions),
            input_names=[input_name(at) for at in positions],
            dynamic_shapes=(shapes,) if varying else None,
            verbose=False,
        )
    traced = program.exported_program
    signature = traced.graph_signature
    if signature.user_inputs_to_mutate or signature.buffers_to_mutate:
        raise ModelError(
            "tenon cannot run a graph that writes to an input, a parameter or a buffer, "
            "as batch normalisation does until the model's eval() is called"
        )
    nodes = {node.name: node for node in traced.graph.find_nodes(op="placeholder")}
    inputs = dict(zip(positions, signature.user_inputs, strict=True))

    def bounds(position: int, axis: int) -> tuple[float, float]:
        extent = nodes[inputs[position]].meta["val"].shape[axis]
        if isinstance(extent, int) or extent.node.expr.is_number:
            return int(extent), int(extent)
        known = traced.range_constraints.get(extent.node.expr)
        return (float(known.lower), float(known.upper)) if known else (0, math.inf)

    model = load(program.model_proto.SerializeToString())
    return Exported(model, {axis: bounds(*axis) for axis in varying})
