"""PyTorch's tensors as NumPy's arrays, and back."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
import torch._inductor.config
from numpy.typing import NDArray

from tenon._arrays import dtype_named
from tenon._errors import DeviceError, RunError
from tenon._native import checksum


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
        # These keep the addresses from being used for other tensors.
        self._arrays = [to_array(weight) for weight in weights]
        self._marks = self._take(weights)

    def _take(self, weights: Sequence[torch.Tensor]) -> list[object]:
        # PyTorch does not count a write through `.data` or NumPy, so only the bytes can tell.
        is_frozen = torch._inductor.config.freezing
        return [
            (own.data_ptr(), own.is_inference() or own._version, is_frozen or _sum_of(array))
            for own, array in zip(weights, self._arrays, strict=True)
        ]

    def holds(self, weights: Sequence[torch.Tensor]) -> bool:
        """Whether these are the same tensors, and show no change."""
        return self._take(weights) == self._marks


def _sum_of(array: NDArray[Any]) -> int:
    return checksum(array.ravel(order="K").view(np.uint8))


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
