"""Time tree ensembles beside ONNX Runtime and the prediction of the library that fitted them.

Usage: python benches/versus_forests.py [FOREST...] [--rows N...]

It needs tenon's Python package. The rows are synthetic, with a twentieth of their values missing,
and none of those that are timed was fitted. The best round's median counts, in processor time
on one thread.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import tenon
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_friedman1

import cases
import timing

FEATURES, FITTED_ROWS = 30, 5000
INPUTS = [("X", FloatTensorType([None, FEATURES]))]

# An ONNX model, and its library's own prediction.
Fitted = tuple[Any, Callable[[np.ndarray], np.ndarray]]


def by_xgboost(trees: int, depth: int, rows: np.ndarray, target: np.ndarray) -> Fitted:
    model = xgboost.XGBRegressor(n_estimators=trees, max_depth=depth, n_jobs=1).fit(rows, target)
    exported = onnxmltools.convert_xgboost(model, initial_types=INPUTS)
    return exported, model.get_booster().inplace_predict


def by_lightgbm(trees: int, leaves: int, rows: np.ndarray, target: np.ndarray) -> Fitted:
    model = lightgbm.LGBMRegressor(n_estimators=trees, num_leaves=leaves, n_jobs=1, verbose=-1)
    exported = onnxmltools.convert_lightgbm(model.fit(rows, target), initial_types=INPUTS)
    return exported, partial(model.booster_.predict, num_threads=1)


FORESTS = {
    "xgboost-100x6": partial(by_xgboost, 100, 6),
    "xgboost-100x10": partial(by_xgboost, 100, 10),
    "lightgbm-100x31": partial(by_lightgbm, 100, 31),
    "lightgbm-100x255": partial(by_lightgbm, 100, 255),
}


def median_us(run: Callable[[], object], seconds: float) -> float:
    return 1e6 * statistics.median(timing.samples(run, seconds, time.thread_time))


def engines(fitted: Fitted) -> list[Callable[[np.ndarray], np.ndarray]]:
    """tenon, ONNX Runtime and the library."""
    exported, own = fitted
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "forest.onnx"
        file.write_bytes(exported.SerializeToString())
        compiled = tenon.load(file).compile(threads=1)
    peer = cases.peer_session(exported.SerializeToString(), 1)
    return [
        lambda rows: compiled.run({"X": rows})["variable"],
        lambda rows: peer.run(None, {"X": rows})[0],
        own,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forests", nargs="*", help=", ".join(FORESTS))
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.05)
    flags = parser.parse_args()
    if unknown := set(flags.forests) - set(FORESTS):
        parser.error(f"no forest is called {', '.join(sorted(unknown))}")
    rows, target = make_friedman1(FITTED_ROWS + max(flags.rows), FEATURES, noise=1, random_state=0)
    is_missing = np.random.default_rng(0).random(rows.shape) < 0.05
    rows = np.where(is_missing, np.nan, rows).astype(np.float32)
    print("| Forest | Rows | tenon, µs | ONNX Runtime | Its own library | Speed-up |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in flags.forests or FORESTS:
        fitted = FORESTS[name](rows[:FITTED_ROWS], target[:FITTED_ROWS])
        runs = engines(fitted)
        for count in flags.rows:
            timed = [partial(run, rows[FITTED_ROWS:][:count]) for run in runs]
            if not np.allclose(timed[0](), timed[1](), 1e-4, 1e-4):
                raise SystemExit(f"{name} differs from ONNX Runtime on {count} rows")
            rounds = [[median_us(run, flags.seconds) for run in timed] for _ in range(flags.rounds)]
            ours, *peers = np.min(rounds, axis=0)
            times = " | ".join(f"{own:,.0f}" for own in (ours, *peers))
            print(f"| {name} | {count:,} | {times} | {min(peers) / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
