"""PyTorch modules to ONNX files, with either of PyTorch's exporters."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from cases import ATOL, RTOL, Feeds, reference

Exporter = Literal["dynamo", "legacy"]
"""`torch.onnx.export` with its defaults, or with `dynamo=False` at opset 17."""
EXPORTERS: tuple[Exporter, ...] = ("dynamo", "legacy")

NamedAxes = Mapping[str, Mapping[int, str]]
"""For each input that has any, the axes that stay symbolic and their names."""


class Calling(nn.Module):
    """Gives a model the flat signature that ONNX has: tensors in, tensors out."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def by_keyword(model: nn.Module, feeds: Feeds, *fields: str) -> nn.Module:
    """A `transformers` model that takes `feeds` and gives these fields of its result."""

    def call(model: nn.Module, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = model(**dict(zip(feeds, inputs, strict=True)))
        return tuple(result[field] for field in fields)

    return Calling(model, call)


def randomize(model: nn.Module, shape: tuple[int, ...] | None = None) -> nn.Module:
    """Makes an untrained model numerically like a trained one.

    The default initialisation hides faults: biases are zero, scales are one and layer scales are
    tiny. This redraws them, then measures batch-norm statistics on inputs of `shape`, so that
    activations neither vanish nor explode.
    """
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 and name.endswith(("weight", "gamma")):
                parameter.uniform_(0.5, 1.5)
            elif parameter.ndim == 1:
                parameter.normal_(0.1, 0.2)
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.reset_running_stats()
                module.momentum = None
        if shape is not None:
            model.train()(torch.randn(8, *shape[1:]))
    return model.eval()


def export(
    model: nn.Module, feeds: Feeds, path: Path, exporter: Exporter, axes: NamedAxes | None = None
) -> Feeds:
    """Exports `model`, checks ONNX Runtime against PyTorch, and returns `feeds`."""
    inputs = tuple(torch.from_numpy(value) for value in feeds.values())
    model = Calling(model, lambda model, *inputs: model(*inputs)).eval()
    options: dict[str, Any] = {"input_names": list(feeds), "verbose": False}
    if exporter == "legacy":
        options.update(dynamo=False, opset_version=17, dynamic_axes=axes)
    elif axes:
        options.update(dynamic_shapes=(tuple(axes.get(name) for name in feeds),))
    torch.onnx.export(model, inputs, path, **options)
    with torch.no_grad():
        result = model(*inputs)
    expected = result if isinstance(result, tuple) else (result,)
    for got, want in zip(reference(path, feeds), expected, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=10 * RTOL, atol=10 * ATOL)
    return feeds
