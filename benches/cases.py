"""Case folders: a model, its inputs, and ONNX Runtime's outputs as the expected ones.

A folder holds `model.onnx`, the tensors as `.npy`, and `case.json`, which names them and gives the
tolerance. `case.json` is written last, so a folder without it is incomplete.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[Any]
Feeds = dict[str, Tensor]
Case = dict[str, Any]

RTOL = 1e-3
ATOL = 1e-4


@dataclass(frozen=True)
class Recipe:
    """How to make a case."""

    build: Callable[[Path], Feeds]
    """Writes the model to the given path, and returns the inputs to feed it."""
    min_cosine: float | None = None
    """For quantised models, where one value that rounds the other way spreads to many."""
    tolerance: float | None = None
    """For results that are far from 1 in size: the absolute one, as a share of the largest."""


def normal(*shape: int, seed: int = 0) -> Tensor:
    """Seeded standard normal float32 data."""
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def peer_session(model: Path | bytes, threads: int) -> Any:
    """ONNX Runtime's session on the processor."""
    import onnxruntime  # Not at the top: the processes that are timed load only their own engine.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def reference(model: Path, feeds: Feeds) -> list[Tensor]:
    """ONNX Runtime's outputs, on one thread."""
    return list(peer_session(model, 1).run(None, feeds))


def write(folder: Path, recipe: Recipe) -> None:
    """Makes a case in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "model.onnx"
    feeds = recipe.build(model)
    results = reference(model, feeds)
    inputs = {name: f"in{position}.npy" for position, name in enumerate(feeds)}
    outputs = [f"out{position}.npy" for position in range(len(results))]
    for file, value in zip([*inputs.values(), *outputs], [*feeds.values(), *results], strict=True):
        if not np.isfinite(value).all():
            raise ValueError(f"{folder / file} is not finite")
        np.save(folder / file, value)
    case: Case = {
        "model": model.name,
        "inputs": inputs,
        "outputs": outputs,
        "rtol": RTOL,
        "atol": ATOL,
    }
    if recipe.min_cosine is not None:
        case["min_cosine"] = recipe.min_cosine
    if recipe.tolerance is not None:
        largest = max(float(np.abs(result).max()) for result in results)
        case.update(rtol=10 * recipe.tolerance, atol=recipe.tolerance * largest)
    (folder / "case.json").write_text(json.dumps(case) + "\n")


def read(folder: Path) -> Case:
    """The description of the case in `folder`."""
    case: Case = json.loads((folder / "case.json").read_text())
    return case


def load_feeds(folder: Path) -> Feeds:
    """The inputs of the case in `folder`."""
    return {name: np.load(folder / file) for name, file in read(folder)["inputs"].items()}


def tenon_arguments(folder: Path) -> list[str]:
    """The model and its `--input` flags."""
    case = read(folder)
    inputs = [f"--input={name}={folder / file}" for name, file in case["inputs"].items()]
    return [str(folder / case["model"]), *inputs]


def mismatch(got: Tensor, want: Tensor, case: Case) -> str | None:
    """How `got` differs from `want`, if it does. Integers and booleans must be equal."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"got {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if "min_cosine" in case:
        a, b = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
        cosine, scale = a @ b / np.sqrt((a @ a) * (b @ b)), np.sqrt((a @ a) / (b @ b))
        alike = cosine >= case["min_cosine"] and abs(scale - 1) < 0.02
        return None if alike else f"cosine similarity {cosine:.4f}, length ratio {scale:.3f}"
    is_float = want.dtype.kind == "f"
    close = np.isclose(got, want, case["rtol"], case["atol"]) if is_float else got == want
    wrong = np.flatnonzero(~close)
    if wrong.size == 0:
        return None
    first = wrong[0]
    return f"{wrong.size}/{want.size} differ; at {first}: {got.flat[first]}, not {want.flat[first]}"
