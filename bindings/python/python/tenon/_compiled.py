"""A model that is ready to run."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tenon import _native
from tenon._cancel import Cancel
from tenon._errors import InputError
from tenon._port import Port, ports

Recipe = tuple[Callable[..., "Compiled"], tuple[Any, ...]]


@dataclass(frozen=True)
class KernelTime:
    """One call of a kernel, as `Compiled.profile` measured it."""

    kernel: str
    sources: Sequence[str]
    """The ONNX nodes or the lines of text that it computes."""
    ms: float
    """Its median time in one run."""
    min_ms: float
    share: float
    """Of the time that the runs spent in kernels."""
    operations: float
    """The multiplications and additions of its products in one run."""
    gflops: float
    notes: Sequence[str] = ()
    """What makes it slower than it might be."""


def as_dict(inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    return inputs if type(inputs) is dict else dict(inputs or {})


class Compiled:
    """A compiled model, from `Model.compile` or `load_saved`. Any number of threads may run it."""

    inputs: tuple[Port, ...]
    """What it takes, in order."""
    outputs: tuple[Port, ...]
    """What it gives, in order."""
    states: tuple[Port, ...]
    """The inputs that are state, and so not among the others. `run` starts them afresh."""

    def __init__(self, native: _native.Compiled, recipe: Callable[[], Recipe]) -> None:
        self._native, self._recipe = native, recipe
        self.inputs, self.outputs = map(ports, native.ports())
        self.states = ports(native.states())

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        outputs: Sequence[str] | None = None,
        seed: int | None = None,
        cancel: Cancel | None = None,
    ) -> dict[str, Any]:
        """Runs it, and gives the results by name. They are the caller's to keep and to change.

        An input is a NumPy array, anything with `__dlpack__` or `__array__`, or Python's numbers
        and lists. An array must have the input's element type. It is read where it is if it is
        contiguous, so no other thread may write to it meanwhile. Strings are arrays of `str`, a
        sequence is a list, a map is a dictionary, and an empty optional is None.

        `outputs` names the results to compute. With `seed`, random operators draw what they do in
        the first run of a model that was compiled with it.
        """
        return self._native.run(as_dict(inputs), outputs, seed, cancel, True)

    def __call__(self, *inputs: Any) -> list[Any]:
        """Runs it on inputs in order, and gives the results in order."""
        if len(inputs) != len(self.inputs):
            count = len(self.inputs)
            raise InputError(f"the model takes {count} input(s), but was given {len(inputs)}")
        named = {port.name: value for port, value in zip(self.inputs, inputs, strict=True)}
        return self._native.run(named, None, None, None, False)

    def session(self) -> Session:
        """A new session, which shares this model's weights and code."""
        return Session(self, self._native.session())

    def profile(self, inputs: Mapping[str, Any] | None = None, runs: int = 10) -> list[KernelTime]:
        """The time of each call of a kernel, over `runs` runs that follow a first one."""
        if runs < 1:
            raise InputError(f"runs must be at least 1, not {runs}")
        rows = json.loads(self._native.profile(as_dict(inputs), runs))
        return [KernelTime(**row) for row in rows]

    @property
    def compilations(self) -> int:
        """How many times a stretch of operators has been compiled, by the runs too."""
        return self._native.compilations()

    def __reduce__(self) -> Recipe:
        return self._recipe()

    def __repr__(self) -> str:
        return f"Compiled(inputs={self.inputs}, outputs={self.outputs})"


class Session:
    """One caller's runs, with their working memory and their state.

    A state goes by the name of its input. It starts as zeros, or empty along the axis that grows.
    A run that fails or is cancelled leaves it as it was, except from a position that it was told to
    overwrite on. Copies and pickles have the same state.
    """

    def __init__(self, compiled: Compiled, native: _native.Session) -> None:
        self._compiled, self._native = compiled, native

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        outputs: Sequence[str] | None = None,
        seed: int | None = None,
        cancel: Cancel | None = None,
    ) -> dict[str, Any]:
        """As `Compiled.run`. A session serves one thread at a time."""
        return self._native.run(as_dict(inputs), outputs, seed, cancel)

    def state(self, name: str) -> NDArray[Any] | None:
        """A copy of a state, unless it has been neither set nor run since the start or a reset."""
        state: NDArray[Any] | None = self._native.state(name)
        return state

    def set_state(self, name: str, value: Any) -> None:
        """Gives a state the value that the next run starts from."""
        self._native.set_state(name, value)

    def truncate(self, length: int) -> None:
        """Keeps the first `length` positions of each state, along the axis that it grows on."""
        if not 0 <= length <= sys.maxsize:
            raise InputError(f"a state cannot be cut back to {length} positions")
        self._native.truncate(length)

    def reset(self) -> None:
        """Has every state start afresh."""
        self._native.reset()

    def __copy__(self) -> Session:
        return Session(self._compiled, self._native.copy())

    def __deepcopy__(self, memo: object) -> Session:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        states = {port.name: self.state(port.name) for port in self._compiled.states}
        return _resumed, (self._compiled, states)


def _resumed(compiled: Compiled, states: Mapping[str, NDArray[Any] | None]) -> Session:
    session = compiled.session()
    for name, value in states.items():
        if value is not None:
            session.set_state(name, value)
    return session
