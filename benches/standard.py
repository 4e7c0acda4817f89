"""Runs the operator tests of the ONNX standard through a Python back end, each in a process."""

import argparse
import fnmatch
import importlib
import os
import signal
import sys
import warnings
from collections import Counter
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

VERDICTS = ["passed", "refused", "wrong"]
LEFT_OUT = (
    # The expected value comes from a random generator or an image codec.
    "bernoulli",
    "training_dropout",
    "image_decoder",
    # It divides by cells that are not even padding.
    "count_include_pad_is_1_ceil_mode_is_True",
    # It takes the largest corner term instead of interpolating.
    "roialign_mode_max",
)


def tolerances(test: TestCase) -> dict[str, float]:
    """The suite's own tolerances, widened to what a different order of summation costs."""
    outputs = test.model.graph.output
    if any(v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for v in outputs):
        return {"rtol": max(test.rtol, 4e-3), "atol": max(test.atol, 1e-3)}
    if test.name.startswith(("test_dft", "test_stft")):  # large terms cancel to near zero
        return {"rtol": test.rtol, "atol": 1e-5 * float(np.abs(test.data_sets[0][1][0]).max())}
    return {"rtol": test.rtol, "atol": max(test.atol, 1e-5)}


def plain(value: Any) -> Any:
    """An array, None for an empty optional, or a list of them for a sequence."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


def same(got: Any, want: Any, rtol: float, atol: float) -> bool:
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
            return all(same(a, b, rtol, atol) for a, b in zip(got, want, strict=True))
        return got is None and want is None
    if want.dtype.kind in "OUS":
        return got.shape == want.shape and np.array_equal(got.astype(str), want.astype(str))
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if "float" not in want.dtype.name:
        return np.array_equal(got, want)
    rtol = max(rtol, 2**-6) if want.dtype.name == "bfloat16" else rtol
    return np.allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)


def verdict(backend: ModuleType, test: TestCase) -> str:
    inputs, outputs = (plain(list(values)) for values in test.data_sets[0])
    try:
        got = plain(list(backend.prepare(test.model, "CPU").run(inputs)))
    except Exception:
        return "refused"
    return "passed" if same(got, outputs, **tolerances(test)) else "wrong"


def isolated(backend: ModuleType, test: TestCase) -> str:
    if (child := os.fork()) == 0:
        code = len(VERDICTS)
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            signal.alarm(60)
            code = VERDICTS.index(verdict(backend, test))
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return VERDICTS[code] if 0 <= code < len(VERDICTS) else "crashed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", help="implements `onnx.backend.base.Backend`")
    parser.add_argument("--only", default="*", help="a glob on the test's name")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    backend = importlib.import_module(args.module)
    tally: Counter[str] = Counter()
    for test in collect_testcases(None):
        name = test.name.removeprefix("test_")
        if fnmatch.fnmatch(name, args.only) and not any(word in name for word in LEFT_OUT):
            result = isolated(backend, test)
            tally[result] += 1
            if result != "passed":
                print(f"{result:8}{name}", flush=True)
    rest = ", ".join(f"{tally[kind]} {kind}" for kind in ("refused", "wrong", "crashed"))
    print(f"{tally['passed']}/{tally.total()} passed, {rest}")
    return int(not tally or tally["passed"] < tally.total())


if __name__ == "__main__":
    sys.exit(main())
