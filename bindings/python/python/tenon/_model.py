"""A program that has been read and checked."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from tenon import _native
from tenon._compiled import Compiled, as_dict
from tenon._errors import InputError
from tenon._options import Options, Path
from tenon._port import Port, ports

Source = Path | bytes | bytearray | memoryview


def path_or_bytes(source: Source) -> str | bytes:
    """Contents that cannot change, or a path."""
    return (
        os.fsdecode(source) if isinstance(source, str | os.PathLike) else bytes(memoryview(source))
    )


def load(source: Source) -> Model:
    """Reads the contents of an ONNX file, or the file at a path.

    That is ONNX if its name ends in `.onnx`, a Caffe2 net if in `.pb` or `.pbtxt`, and otherwise
    Relay text. A saved model is refused: see `load_saved`.
    """
    return Model(_native.Model.load(path_or_bytes(source)))


def parse(text: str) -> Model:
    """Reads Relay text."""
    return Model(_native.Model.parse(text))


class Model:
    """A type-checked program with its weights, from `load` or `parse`. It never changes."""

    inputs: tuple[Port, ...]
    """What it takes, in order."""
    outputs: tuple[Port, ...]
    """What it gives, in order."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self.inputs, self.outputs = map(ports, native.ports())

    @property
    def dimensions(self) -> list[str]:
        """The named dimensions of the inputs, in order of name."""
        return self._native.dimensions()

    @property
    def metadata(self) -> dict[str, str]:
        """The producer and the opsets of its file, and what the file's author attached."""
        return dict(self._native.metadata())

    def with_dimensions(self, /, **values: int) -> Model:
        """The model for just these values of named dimensions."""
        native = self._native
        for name, value in values.items():
            if value < 0:
                raise InputError(f"the dimension {name} cannot be {value}")
            native = native.with_dimension(name, value)
        return Model(native)

    def with_weights(self, weights: Mapping[str, Any] | Path) -> Model:
        """The model with constants for some inputs, which are folded and packed when compiling.

        They are copies of arrays, or those of a `.safetensors`, `.npz` or `.params` file. Ones
        that match no input are left out, but at least one must match.
        """
        if isinstance(weights, Mapping):
            return Model(self._native.with_weights(as_dict(weights)))
        return Model(self._native.with_weights_from(weights))

    def with_last(self, output: str, axis: int) -> Model:
        """The model that gives only the last position of an output along an axis, as of logits."""
        return Model(self._native.with_last(output, axis))

    def gradient(self, *names: str) -> Model:
        """The model that gives this one's results, and then a gradient for each of `names`.

        It is that of the sum of all their float elements, with respect to an input or to an
        initializer of an ONNX file.
        """
        return Model(self._native.gradient(names))

    def compile(self, **options: Unpack[Options]) -> Compiled:
        """Compiles it, once for every value of its named dimensions.

        The result keeps this model, to be pickled as it. One from `load_saved` takes less memory.
        """
        return _compile(self, copy.deepcopy(options))

    def save(self, path: Path, **options: Unpack[Options]) -> None:
        """Compiles it to a `.tenon` file, for `load_saved`.

        The code is for this processor or, with `isa`, for all that have that instruction set.
        """
        self._native.save(path, _native.Options(**options))

    def export(
        self, path: Path, *, opset: int | None = None, inputs: Mapping[str, Any] | None = None
    ) -> None:
        """Writes it as an ONNX file, at an opset from 14 to 26. The default is 18.

        `inputs` has the values of those that decide an axis or a rank, which become constants.
        """
        self._native.export(path, opset, as_dict(inputs))

    def to_text(self) -> str:
        """Relay text with the weights, which `parse` reads back."""
        return self._native.text()

    def __reduce__(self) -> tuple[Callable[[bytes], Model], tuple[bytes]]:
        return _decode, (self._native.encode(),)

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs})"


def _decode(encoded: bytes) -> Model:
    return Model(_native.Model.decode(encoded))


def _compile(model: Model, options: Options) -> Compiled:
    native = model._native.compile(_native.Options(**options))
    return Compiled(native, lambda: (_compile, (model, options)))
