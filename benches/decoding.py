#!/usr/bin/env python3
"""Generate text greedily with tenon's `generate` example and with ONNX Runtime, and compare.

Usage: decoding.py MODELS_DIR [NAME...] [--contexts 16,512,2000] [--threads N]

The example is called as `generate MODEL.onnx --ids IDS.npy --tokens N --threads N --json`. It
writes exactly N tokens, and prints {"tokens": [...], "prefill_ms": ..., "token_ms": ...}: the time
to the first token, and the median time of the others. IDS.npy is a vector of int64.

The prompt ends part of the way through a repetition, so the answer needs the whole cache. Tokens
must be ONNX Runtime's until its two best are nearly tied. Where it can, ONNX Runtime keeps its
cache in place, as onnxruntime-genai does. A speed-up above 1 means that tenon is ahead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import cases

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime  # noqa: E402

Report = dict[str, Any]
TIMES = ("prefill_ms", "token_ms")


def prompt(length: int) -> np.ndarray:
    return np.resize(np.random.default_rng(0).integers(1000, 20000, length * 2 // 3), length)


def empty_cache(session: onnxruntime.InferenceSession, model: Path, room: int) -> Report:
    """Zeros for each past input, `room` tokens long."""
    cache = {}
    for port in session.get_inputs():
        if port.name.startswith("past_key_values"):
            _, heads, _, width = port.shape
            if not isinstance(width, int):
                config = json.loads(model.with_name("genai_config.json").read_text())
                width = config["model"]["decoder"]["head_size"]
            cache[port.name] = np.zeros(
                (1, heads, room, width), "f2" if "16" in port.type else "f4"
            )
    return cache


def peer(model: Path, ids: np.ndarray, count: int, threads: int) -> Report:
    """ONNX Runtime's report, with each step's lead of its best token over the next."""
    session = cases.peer_session(model, threads)
    names = {port.name for port in session.get_inputs()}
    in_place = model.with_name("genai_config.json").exists()
    zeros = empty_cache(session, model, ids.size + count if in_place else 0)
    cache = {name: onnxruntime.OrtValue.ortvalue_from_numpy(value) for name, value in zeros.items()}
    tokens, leads, times, length = [], [], [], 0
    for _ in range(count):
        start = time.perf_counter()
        length += ids.size
        feed = {
            "input_ids": ids[None],
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - ids.size, length)[None],
        }
        binding = session.io_binding()
        binding.bind_output("logits")
        for name in names & feed.keys():
            binding.bind_cpu_input(name, feed[name])
        for name, value in cache.items():
            binding.bind_ortvalue_input(name, value)
            present = name.replace("past_key_values", "present")
            binding.bind_ortvalue_output(present, value) if in_place else binding.bind_output(
                present
            )
        session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        cache = cache if in_place else dict(zip(cache, presents, strict=True))
        scores = logits.numpy()[0, -1]
        ids = np.array([scores.argmax()])
        times.append(1e3 * (time.perf_counter() - start))
        tokens.append(int(ids[0]))
        leads.append(float(np.ptp(np.partition(scores, -2)[-2:])))
    timing = {"prefill_ms": times[0], "token_ms": statistics.median(times[1:])}
    return {"tokens": tokens, "leads": leads, **timing}


def ours(example: str, model: Path, ids: np.ndarray, count: int, threads: int) -> Report:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, ids)
        flags = ["--ids", file.name, "--tokens", str(count), "--threads", str(threads), "--json"]
        report: Report = json.loads(subprocess.check_output([example, str(model), *flags]))
        return report


def agrees(got: Report, want: Report, tie: float) -> bool:
    steps = zip(got["tokens"], want["tokens"], want["leads"], strict=True)
    return next((lead < tie for mine, theirs, lead in steps if mine != theirs), True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--example", default="target/release/examples/generate")
    parser.add_argument("--contexts", default="16,512,2000")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    speedups: dict[str, list[float]] = {field: [] for field in TIMES}
    wrong = 0
    for name in args.names or sorted(path.parent.name for path in args.models.glob("*/model.onnx")):
        for context in map(int, args.contexts.split(",")):
            work = (args.models / name / "model.onnx", prompt(context), args.tokens, args.threads)
            rounds = [(peer(*work), ours(args.example, *work)) for _ in range(args.rounds)]
            theirs, mine = zip(*rounds, strict=True)
            right = agrees(mine[0], theirs[0], 0.02 if name.endswith("f32") else 1.0)
            wrong += not right
            cells = []
            for field in TIMES:
                a, b = (min(report[field] for report in reports) for reports in (theirs, mine))
                speedups[field].append(a / b)
                cells.append(f"{field} {a:8.1f} against tenon's {b:8.1f}: {a / b:.2f}")
            print(f"{name:14}{context:5}", *cells, "" if right else "WRONG", sep="  ", flush=True)
    prefill, token = (statistics.geometric_mean(speedups[field]) for field in TIMES)
    worst = min(map(min, speedups.values()))
    print(
        f"speed-up {prefill:.2f} on prompts and {token:.2f} on tokens",
        f"(worst {worst:.2f}); {wrong} wrong",
    )
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
