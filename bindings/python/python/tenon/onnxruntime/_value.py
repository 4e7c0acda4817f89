"""Values that are handed to a session, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tenon._arrays import dtype_named
from tenon._errors import DeviceError, InputError
from tenon.onnxruntime._described import ELEMENT_TYPES


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise DeviceError(f"a value can be only on the cpu, not on {device_type}")


def element_dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    """NumPy's type for one of its own, or for ONNX's code of one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in ELEMENT_TYPES:
        raise InputError(f"{element_type} is not the code of an element type")
    return dtype_named(ELEMENT_TYPES[element_type][1])


class OrtValue:
    """A NumPy array, or any other result of a run."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A value that shares the array's elements."""
        require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        """A tensor of zeros."""
        require_cpu(device_type)
        return cls(np.zeros(shape, element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """A value that shares the elements of anything with `__dlpack__`."""
        return cls(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """The array itself."""
        if not isinstance(self._value, np.ndarray):
            raise InputError("the value is not a tensor")
        return self._value

    def shape(self) -> list[int]:
        """The extents."""
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """ONNX's code for the type of the elements."""
        dtype = self.numpy().dtype
        name = "object" if dtype.kind in "SU" else dtype.name
        return {own: code for code, (_, own) in ELEMENT_TYPES.items()}[name]

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        return f"tensor({ELEMENT_TYPES[self.element_type()][0]})"

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The size of all the elements."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """`cpu`."""
        return "cpu"

    def has_value(self) -> bool:
        """Whether it is anything but an empty optional."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Whether it is an array."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it is a list of arrays."""
        value = self._value
        return isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)

    def is_sparse_tensor(self) -> bool:
        """False."""
        return False

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrites the elements with those of an array of the same type and shape."""
        own, new = self.numpy(), np.asarray(data)
        if (own.dtype, own.shape) != (new.dtype, new.shape):
            raise InputError(f"{new.dtype}{new.shape} does not fit in {own.dtype}{own.shape}")
        own[...] = new

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value
