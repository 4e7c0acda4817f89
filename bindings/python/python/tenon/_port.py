"""The inputs and outputs of a model."""

from collections.abc import Iterable
from dataclasses import dataclass

Extent = int | str | None


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    """A tensor's element type, such as `float32` or `string`. Other values have types such as
    `sequence(map(int64, float32))` and `optional(float32)`."""
    shape: tuple[Extent, ...] | None
    """A tensor's extents, if its rank is known. Each is a number, a name or a formula of names, or
    None if the data decides it."""


def ports(described: Iterable[tuple[str, str, list[Extent] | None]]) -> tuple[Port, ...]:
    return tuple(
        Port(name, type, None if shape is None else tuple(shape)) for name, type, shape in described
    )
