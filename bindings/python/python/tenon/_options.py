"""How a model is compiled."""

import os
from collections.abc import Mapping
from typing import Literal, TypedDict

from tenon import _native

Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keywords of `Model.compile`, `Model.save` and `load_saved`."""

    opt: Literal[0, 1, 2]
    """0: no rewrites. 1: fusion and the rewrites that keep rounding. 2, the default: everything."""
    threads: int | None
    """How many threads a run uses, the caller's included. The default is one for each core."""
    device: str
    """`cpu`, the default, `gpu`, or `gpu:N` for one that `devices` lists."""
    isa: Literal["avx512", "avx2", "portable"] | None
    """The instruction set. The default is the widest that this processor has."""
    seed: int | None
    """Has the sequence of runs draw the same random numbers each time."""
    tuning: Path | None
    """A file of schedules that `tenon tune` wrote."""
    state: Mapping[str, str]
    """Outputs, each with the input that a `Session` hands it to in the next run."""
    bfloat16_products: bool
    """Rounds the operands of `float32` products and convolutions to `bfloat16`. It is off."""


def devices() -> list[str]:
    """A description of each GPU, the likeliest to be fastest first."""
    return _native.devices()
