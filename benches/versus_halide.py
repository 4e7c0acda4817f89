"""Time the kernels of examples/streaming.rs beside Halide's, on the same schedules and one thread.

Usage: python benches/versus_halide.py [--rounds N] [--example PATH]

It needs `pip install halide numpy`, and `cargo build --release --example streaming`. The two take
turns, and the best run of each counts. Both check their results first, and neither knows the
extents when it compiles. The example's attention is set beside tenon's built-in one.
"""

import argparse
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import halide as hl
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Run = Callable[[], None]

# As in the example.
IMAGE = (1080, 1920)
STEPS = (2048, 16384)
CHANNELS = 256
SECONDS = 0.5
EXAMPLE = Path(__file__).parents[1] / "target/release/examples/streaming"


def sample(shape: tuple[int, int], seed: int) -> Floats:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def aligned(array: Floats) -> Floats:
    """A copy that starts on a cache line, which NumPy's own arrays need not."""
    room = np.empty(array.size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    copy = room[start : start + array.size].reshape(array.shape)
    copy[...] = array
    return copy


def lanes() -> int:
    return int(hl.get_host_target().natural_vector_size(hl.Float(32)))


def compiled(
    result: hl.Func, inputs: list[tuple[hl.ImageParam, Floats]], expected: NDArray[np.float64]
) -> Run:
    """A call of the pipeline that has been checked, and that allocates no output."""
    call = result.compile_to_callable([parameter for parameter, _ in inputs], hl.get_host_target())
    arrays = [aligned(array) for _, array in inputs]
    arrays.append(aligned(np.zeros(expected.shape, np.float32)))
    buffers = [hl.Buffer(array) for array in arrays]

    def run() -> None:
        call(*buffers)

    run()
    np.testing.assert_allclose(arrays[-1], expected, rtol=1e-5, atol=1e-5)
    return run


def blur(is_sliding: bool) -> Run:
    image, x, y = hl.ImageParam(hl.Float(32), 2, "image"), hl.Var("x"), hl.Var("y")
    clamped = hl.BoundaryConditions.repeat_edge(image)
    rows, blurred, third = hl.Func("rows"), hl.Func("blurred"), hl.f32(1 / 3)
    rows[x, y] = (clamped[x - 1, y] + clamped[x, y] + clamped[x + 1, y]) * third
    blurred[x, y] = (rows[x, y - 1] + rows[x, y] + rows[x, y + 1]) * third
    blurred.vectorize(x, lanes())
    if is_sliding:
        strip, row = hl.Var("strip"), hl.Var("row")
        blurred.split(y, strip, row, 32, hl.TailStrategy.GuardWithIf)
        rows.compute_at(blurred, row).store_at(blurred, strip).vectorize(x, lanes())

    pixels = sample(IMAGE, 1)
    padded = np.pad(pixels.astype(np.float64), 1, mode="edge")
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).mean(axis=(2, 3))
    return compiled(blurred, [(image, pixels)], expected)


def recurrence(steps: int) -> Run:
    a, b = (hl.ImageParam(hl.Float(32), 2, name) for name in "ab")
    h, channel, step = hl.Func("h"), hl.Var("channel"), hl.Var("step")
    later = hl.RDom([(1, a.dim(1).extent() - 1)])
    # Left undefined, so that no pass over the output comes before the scan.
    h[channel, step] = hl.undef(hl.Float(32))
    h[channel, 0] = b[channel, 0]
    h[channel, later.x] = a[channel, later.x] * h[channel, later.x - 1] + b[channel, later.x]
    h.update(0).vectorize(channel, lanes())
    h.update(1).reorder(channel, later.x).vectorize(channel, lanes())

    factors, addends = sample((steps, CHANNELS), 2), sample((steps, CHANNELS), 3)
    expected = addends.astype(np.float64)
    for at in range(1, len(expected)):
        expected[at] += factors[at] * expected[at - 1]
    return compiled(h, [(a, factors), (b, addends)], expected)


def best_milliseconds(run: Run) -> float:
    began, best = time.perf_counter(), float("inf")
    while (start := time.perf_counter()) - began < SECONDS:
        run()
        best = min(best, time.perf_counter() - start)
    return best * 1e3


def example_milliseconds(example: Path) -> dict[str, float]:
    printed = subprocess.run([example], check=True, capture_output=True, text=True).stdout
    lines = (line.split(" ms ") for line in printed.splitlines())
    return {name.strip(): float(milliseconds) for milliseconds, name in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time examples/streaming.rs beside Halide.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--example", type=Path, default=EXAMPLE)
    arguments = parser.parse_args()

    peers = {"blur, sliding": blur(True), "blur, inlined": blur(False)}
    peers |= {f"recurrence, {steps}": recurrence(steps) for steps in STEPS}
    ours: list[dict[str, float]] = []
    theirs: list[dict[str, float]] = []
    for _ in range(arguments.rounds):
        ours.append(example_milliseconds(arguments.example))
        theirs.append({name: best_milliseconds(run) for name, run in peers.items()})
        theirs[-1]["attention, online"] = ours[-1]["attention, built in"]

    print(f"{'kernel':20}{'tenon ms':>10}{'peer ms':>10}{'ratio':>8}  peer")
    for name in theirs[0]:
        own, other = (min(times[name] for times in rounds) for rounds in (ours, theirs))
        peer = "Halide" if name in peers else "built in"
        print(f"{name:20}{own:10.3f}{other:10.3f}{own / other:8.2f}  {peer}")


if __name__ == "__main__":
    main()
