"""Conversions that the native module leaves to NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenon._errors import InputError


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy's type for an element type of tenon's."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (it adds its types to NumPy's)
    return np.dtype(name)


def objects(name: str, value: Any) -> NDArray[np.object_]:
    """An input of strings, as an array of Python's objects in row-major order."""
    try:
        return np.asarray(value, object, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f'input "{name}" cannot be read as an array: {error}') from error


def contiguous(name: str, value: Any, expected: str | None) -> NDArray[Any]:
    """An input in row-major order and native byte order. It is a copy only where it must be."""
    try:
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
        elif hasattr(value, "__dlpack__"):
            array = _from_dlpack(value)
        elif expected and isinstance(value, int | float | list | tuple):
            array = _from_numbers(value, dtype_named(expected))
        else:
            array = np.asarray(value)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f'input "{name}" cannot be read as an array: {error}') from error
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.asarray(array, native, order="C")


def _from_dlpack(value: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        # NumPy takes only its own element types that way.
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)


def _from_numbers(numbers: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers as `dtype`. A float type may round them, and no other may change them."""
    found = np.asarray(numbers)
    if found.dtype.kind in "OSUc":
        return found
    converted = np.asarray(numbers, dtype)
    if "float" not in dtype.name and not np.array_equal(converted, found):
        raise ValueError(f"its values are not all {dtype}")
    return converted
