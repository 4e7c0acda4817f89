"""Time the kernels of examples/streaming.rs beside Halide's, on the same schedules and one thread.

Usage: python benches/versus_halide.py [--rounds N] [--example PATH] [--tenon PATH]

It needs `pip install halide numpy`, and `cargo build --release --bins --example streaming`. The two
take turns, and the best run of each counts. Both check their results first, and neither knows the
extents when it compiles. The example's attention is set beside tenon's built-in one. A blur of
bytes is Relay text with fixed extents and no schedule, beside Halide's usual schedule.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np
from numpy.typing import NDArray

import timing

Floats = NDArray[np.float32]
Run = Callable[[], None]

# As in the example.
IMAGE = (1080, 1920)
STEPS = (2048, 16384)
CHANNELS = 256
SECONDS = 0.5
EXAMPLE = Path(__file__).parents[1] / "target/release/examples/streaming"
TENON = Path(__file__).parents[1] / "target/release/tenon"

BYTES = (1536, 2560)
BLUR_OF_BYTES = """
def @main(%x: Tensor[(1536, 2560), uint8]) {
  let %wide = cast(%x, dtype="uint16");
  let %rows = (strided_slice(%wide, begin=[0], end=[-2], axes=[1])
    + strided_slice(%wide, begin=[1], end=[-1], axes=[1])
    + strided_slice(%wide, begin=[2], end=[2560], axes=[1])) / 3u16;
  let %both = (strided_slice(%rows, begin=[0], end=[-2], axes=[0])
    + strided_slice(%rows, begin=[1], end=[-1], axes=[0])
    + strided_slice(%rows, begin=[2], end=[1536], axes=[0])) / 3u16;
  cast(%both, dtype="uint8")
}
"""


def sample(shape: tuple[int, int], seed: int) -> Floats:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, which NumPy's own arrays need not."""
    room = np.empty(array.size + 64, array.dtype)
    start = -room.ctypes.data % 64 // array.itemsize
    copy = room[start : start + array.size].reshape(array.shape)
    copy[...] = array
    return copy


def lanes() -> int:
    return int(hl.get_host_target().natural_vector_size(hl.Float(32)))


def compiled(
    result: hl.Func, inputs: list[tuple[hl.ImageParam, NDArray[Any]]], expected: NDArray[Any]
) -> Run:
    """A call of the pipeline that has been checked, and that allocates no output."""
    call = result.compile_to_callable([parameter for parameter, _ in inputs], hl.get_host_target())
    arrays = [aligned(array) for _, array in inputs]
    arrays.append(aligned(np.zeros(expected.shape, arrays[0].dtype)))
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


def blur_of_bytes(tenon: Path, folder: Path) -> tuple[list[str], Run]:
    """The command that times tenon's, and a call of Halide's."""
    image, x, y = hl.ImageParam(hl.UInt(8), 2, "image"), hl.Var("x"), hl.Var("y")
    rows, blurred, strip, row = hl.Func("rows"), hl.Func("blurred"), hl.Var("strip"), hl.Var("row")
    rows[x, y] = (hl.u16(image[x, y]) + hl.u16(image[x + 1, y]) + hl.u16(image[x + 2, y])) / 3
    blurred[x, y] = hl.u8((rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) / 3)
    blurred.split(y, strip, row, 32).vectorize(x, 4 * lanes())
    rows.compute_at(blurred, row).store_at(blurred, strip).vectorize(x, 4 * lanes())

    pixels = np.random.default_rng(4).integers(0, 256, BYTES, np.uint8)
    expected: NDArray[Any] = pixels
    for axis in (1, 0):
        expected = np.lib.stride_tricks.sliding_window_view(expected, 3, axis).sum(axis=-1) // 3
    (folder / "blur.relay").write_text(BLUR_OF_BYTES)
    np.save(folder / "x.npy", pixels)
    operands = [f"{folder}/blur.relay", f"--input=x={folder}/x.npy", "--threads=1"]
    subprocess.run([tenon, "run", *operands, f"--output={folder}"], check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(folder / "out0.npy"), expected)
    command = [str(tenon), "bench", *operands, "--json", f"--seconds={SECONDS}"]
    return command, compiled(blurred, [(image, pixels)], expected)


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


def example_milliseconds(example: Path) -> dict[str, float]:
    printed = subprocess.run([example], check=True, capture_output=True, text=True).stdout
    lines = (line.split(" ms ") for line in printed.splitlines())
    return {name.strip(): float(milliseconds) for milliseconds, name in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time examples/streaming.rs beside Halide.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--example", type=Path, default=EXAMPLE)
    parser.add_argument("--tenon", type=Path, default=TENON)
    arguments = parser.parse_args()

    peers = {"blur, sliding": blur(True), "blur, inlined": blur(False)}
    peers |= {f"recurrence, {steps}": recurrence(steps) for steps in STEPS}
    folder = tempfile.TemporaryDirectory()
    bench, peers["blur of bytes"] = blur_of_bytes(arguments.tenon, Path(folder.name))
    ours: list[dict[str, float]] = []
    theirs: list[dict[str, float]] = []
    for _ in range(arguments.rounds):
        ours.append(example_milliseconds(arguments.example))
        ours[-1]["blur of bytes"] = json.loads(subprocess.check_output(bench))["min_ms"]
        theirs.append(
            {name: 1e3 * min(timing.samples(run, SECONDS)) for name, run in peers.items()}
        )
        theirs[-1]["attention, online"] = ours[-1]["attention, built in"]

    print(f"{'kernel':20}{'tenon ms':>10}{'peer ms':>10}{'ratio':>8}  peer")
    for name in theirs[0]:
        own, other = (min(times[name] for times in rounds) for rounds in (ours, theirs))
        peer = "Halide" if name in peers else "built in"
        print(f"{name:20}{own:10.3f}{other:10.3f}{own / other:8.2f}  {peer}")


if __name__ == "__main__":
    main()
