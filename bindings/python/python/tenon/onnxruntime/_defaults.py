"""Runs that give a value to an input which has an initializer."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tenon import _native
from tenon.onnxruntime._value import unwrapped


class Defaults:
    """Those inputs are constants to tenon, so the model is compiled again when they change."""

    def __init__(
        self, model: _native.Model, options: _native.Options, names: Collection[str]
    ) -> None:
        self._model, self._options, self._names = model, options, names
        self._latest: tuple[object, _native.Compiled] | None = None

    def compiled_for(self, feed: dict[str, Any]) -> _native.Compiled | None:
        """The model with what `feed` has of them, if it has any. They are taken out of it."""
        given = {name: unwrapped(feed.pop(name)) for name in self._names if name in feed}
        if not given:
            return None
        arrays = {name: np.asarray(value) for name, value in given.items()}
        key = [(name, own.dtype, own.shape, own.tobytes()) for name, own in arrays.items()]
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._model.with_weights(arrays).give_up(self._options)
        return latest[1]
