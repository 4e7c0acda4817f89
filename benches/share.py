"""Prints the share of one core's peak that tenon reaches on each case of a folder."""

import argparse
import json
import subprocess
from pathlib import Path

import cases

TENON = Path(__file__).parent.parent / "target/release/tenon"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each case")
    parser.add_argument("--peak", type=float, required=True, help="in GFLOP/s")
    parser.add_argument("--tenon", type=Path, default=TENON)
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    flags = ["--profile", "--json", "--threads=1", f"--seconds={options.seconds}"]
    for file in sorted(options.folder.glob("*/case.json")):
        command = [options.tenon, "bench", *cases.tenon_arguments(file.parent), *flags]
        rows = json.loads(subprocess.check_output(command))["profile"]
        gflops = sum(row["operations"] for row in rows) / sum(row["min_ms"] for row in rows) / 1e6
        print(f"{file.parent.name:20}{gflops:7.1f} GFLOP/s {gflops / options.peak:5.0%}")


if __name__ == "__main__":
    main()
