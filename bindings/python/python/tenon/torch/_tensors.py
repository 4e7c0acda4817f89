"""PyTorch's tensors as NumPy's arrays, and back."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from tenon._arrays import dtype_named
from tenon._errors import DeviceError, RunError

# How many elements of each weight are compared in every call.
_SAMPLE = 16


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """An array that shares the tensor's elements."""
    if tensor.device.type != "cpu":
        raise DeviceError(f"tenon takes tensors on the cpu, not on {tensor.device}")
    array: NDArray[Any]
    if tensor.dtype == torch.bfloat16:
        array = tensor.detach().view(torch.int16).numpy().view(dtype_named("bfloat16"))
    else:
        array = tensor.numpy(force=True)
    return array


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """A tensor that shares the array's elements."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class Snapshot:
    """Tells whether weights are still what they were."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        # PyTorch does not count a write through `.data`, so some elements are compared as well.
        # The arrays also keep the addresses from being used for other tensors.
        self._arrays = [to_array(weight) for weight in weights]
        self._places = [_spread(array.size) for array in self._arrays]
        self._marks = self._take(weights)

    def _take(self, weights: Sequence[torch.Tensor]) -> list[object]:
        return [
            (own.data_ptr(), own.is_inference() or own._version, array.flat[places].tobytes())
            for own, array, places in zip(weights, self._arrays, self._places, strict=True)
        ]

    def holds(self, weights: Sequence[torch.Tensor]) -> bool:
        """Whether these are the same tensors, and show no change."""
        return self._take(weights) == self._marks


def _spread(size: int) -> slice:
    # An odd step does not stay in one column of a matrix whose width is a power of two.
    return slice(None, None, size // _SAMPLE | 1)


class WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties results to what they came from, so that `backward` fails and does not leave them out."""

    @staticmethod
    def forward(context: Any, results: Sequence[torch.Tensor], *sources: torch.Tensor) -> Any:
        """The results as they are."""
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        """Is refused."""
        raise RunError("tenon's back end for torch.compile is for inference, and has no backward")
