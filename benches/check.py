"""Runs cases through tenon, and compares the results with ONNX Runtime's."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cases


def fault(tenon: str, folder: Path, threads: int) -> str | None:
    """Why tenon fails a case, if it does."""
    case = cases.read(folder)
    with tempfile.TemporaryDirectory() as results:
        flags = [f"--output={results}", f"--threads={threads}"]
        command = [tenon, "run", *cases.tenon_arguments(folder), *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return f"exit {done.returncode}: {done.stderr.strip()}"
        for file in case["outputs"]:
            if why := cases.mismatch(np.load(Path(results, file)), np.load(folder / file), case):
                return f"{file}: {why}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tenon")
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    faults = [fault(arguments.tenon, folder, arguments.threads) for folder in arguments.cases]
    for folder, why in zip(arguments.cases, faults, strict=True):
        print(f"{folder.name}: {why or 'agrees with ONNX Runtime'}")
    return int(any(faults))


if __name__ == "__main__":
    sys.exit(main())
