"""Time each kind of operator on each element type, as a multiple of a copy of its operands.

Usage: python benches/every_type.py [NAME...] [--types float32,int8] [--tenon PATH] [--isa ISA]

It needs NumPy and `cargo build --release`. A cell is the sum of the kernels' best times on one
thread, over NumPy's best time to copy as many bytes as the operands have. It is empty where the
operator is not defined on the type.
"""

import argparse
import functools
import json
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np

TENON = Path(__file__).parents[1] / "target/release/tenon"
TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64"
SHAPE = (1, 64, 64, 64)

UNARY = (
    "abs negative sign bitwise_not floor round sqrt rsqrt isnan exp log log2 log10 sigmoid tanh "
    "erf sin cos tan sinh cosh asin acos atan asinh acosh atanh nn.relu"
)
BINARY = (
    "add multiply divide floor_divide mod floor_mod power maximum minimum left_shift right_shift "
    "bitwise_xor equal less"
)
REDUCTIONS = "sum prod max mean argmax cumsum"
# The operands are x and y of SHAPE, positions i of SHAPE, a vector of positions v, and a scalar s.
OTHERS = {
    "divide by 7": 'divide(%x, cast(7, dtype="{type}"))',
    "divide by a scalar": "divide(%x, %s)",
    "where": "where(less(%x, %y), %x, %y)",
    "clip": "clip(%x, a_min=1f, a_max=9f)",
    "cast to uint8": 'cast(%x, dtype="uint8")',
    "cast to float32": 'cast(%x, dtype="float32")',
    "cast to int64": 'cast(%x, dtype="int64")',
    "transpose": "transpose(%x, axes=[0, 2, 3, 1])",
    "reverse": "reverse(%x, axis=3)",
    "every other": "strided_slice(%x, begin=[0], end=[64], strides=[2], axes=[3])",
    "concatenate": "concatenate((%x, %y), axis=3)",
    "stack": "stack((%x, %y), axis=4)",
    "repeat": "repeat(%x, repeats=2, axis=3)",
    "tile": "tile(%x, reps=[1, 1, 1, 2])",
    "pad": "nn.pad(%x, 0, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]])",
    "mirror pad": "nn.mirror_pad(%x, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]])",
    "depth to space": "nn.depth_to_space(%x, block_size=2)",
    "trilu": "trilu(%x, 0)",
    "take rows": "take(%x, %v, axis=2)",
    "take columns": "take(%x, %v, axis=3)",
    "gather": "gather(%x, %i, axis=3)",
    "scatter elements": 'scatter_elements(%x, %i, %y, axis=3, reduction="add")',
    "scatter rows": 'scatter_nd(squeeze(%x), expand_dims(%v, axis=0), squeeze(%y), mode="add")',
    "argwhere": "argwhere(reshape(%x, newshape=[-1]))",
    "argsort": "argsort(reshape(%x, newshape=[64, -1]))",
    "topk": "topk(reshape(%x, newshape=[64, -1]), k=8)",
    "max pool": "nn.max_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1, 1])",
    "average pool": "nn.avg_pool2d(%x, pool_size=[3, 3], padding=[1, 1])",
    "upsampling": "nn.upsampling(%x, scale_h=2f, scale_w=2f)",
    "linear resize": "image.resize2d(%x, size=[96, 96])",
    "softmax": "nn.softmax(%x)",
    "product": "matmul(%x, %y)",
}


def expressions() -> dict[str, str]:
    table = {name: f"{name}(%x)" for name in UNARY.split()}
    table |= {name: f"{name}(%x, %y)" for name in BINARY.split()}
    for name in REDUCTIONS.split():
        table[f"{name} along rows"] = f"{name}(%x, axis=3)"
        table[f"{name} across rows"] = f"{name}(%x, axis=1)"
    return table | OTHERS


@functools.cache
def operands(folder: Path, dtype: str) -> dict[str, tuple[str, Path, int]]:
    """Writes them, and gives the type, the file and the bytes of each."""
    rng = np.random.default_rng(0)

    def draw() -> np.ndarray:
        if dtype.startswith("float"):
            return rng.uniform(0.1, 1, SHAPE).astype(dtype)
        return rng.integers(0, 2 if dtype == "bool" else 100, SHAPE).astype(dtype)

    arrays = {"x": draw(), "y": draw(), "s": np.array(7, dtype)}
    arrays |= {"i": rng.integers(0, 64, SHAPE, np.int32), "v": rng.permutation(64)}
    described = {}
    for name, array in arrays.items():
        path = folder / f"{name}-{dtype}.npy"
        np.save(path, array)
        extents = ", ".join(map(str, array.shape))
        described[name] = (f"Tensor[({extents}), {array.dtype}]", path, array.nbytes)
    return described


@functools.cache
def copy_ms(count: int) -> float:
    source, target = np.ones(count, np.uint8), np.ones(count, np.uint8)
    return min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=200)) * 1e3


def copies(arguments: argparse.Namespace, folder: Path, body: str, dtype: str) -> float | None:
    used = {name: own for name, own in operands(folder, dtype).items() if f"%{name}" in body}
    parameters = ", ".join(f"%{name}: {own[0]}" for name, own in used.items())
    model = folder / "model.relay"
    model.write_text(f"def @main({parameters}) {{ {body.format(type=dtype)} }}")
    if subprocess.run([arguments.tenon, "info", model], capture_output=True).returncode:
        return None
    command = [arguments.tenon, "bench", model, "--profile", "--json", "--threads=1"]
    command += [f"--seconds={arguments.seconds}", f"--isa={arguments.isa}"]
    command += [f"--input={name}={own[1]}" for name, own in used.items()]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    total: float = sum(kernel["min_ms"] for kernel in report.get("profile", []))
    return total / copy_ms(sum(own[2] for own in used.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time operators on every element type.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="rows that start with this")
    parser.add_argument("--types", default=TYPES.replace(" ", ","))
    parser.add_argument("--tenon", type=Path, default=TENON)
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--seconds", type=float, default=0.02)
    arguments = parser.parse_args()
    types = arguments.types.split(",")
    print(f"{'':20}" + "".join(f"{dtype:>8}" for dtype in types))
    with tempfile.TemporaryDirectory() as folder:
        for name, body in expressions().items():
            if name.startswith(tuple(arguments.names or [""])):
                row = (copies(arguments, Path(folder), body, dtype) for dtype in types)
                cells = (" " * 8 if cell is None else f"{cell:8.1f}" for cell in row)
                print(f"{name:20}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
