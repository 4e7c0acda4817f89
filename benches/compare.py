"""Times tenon beside its peers, and prints a Markdown table. README.md gives the method."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import cases
import chart
from engines import PEERS

OWN_FLAGS = {"tenon": ["--json"], "no-rules": ["--json", "--no-rules"]}
HERE = Path(__file__).parent
MAXRSS_PER_MB = 1 << (20 if sys.platform == "darwin" else 10)


@dataclass(frozen=True)
class Timing:
    median_ms: float
    ready_ms: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.median_ms:.3f} ({self.ready_ms:.0f} ms, {self.peak_mb:.0f} MB)"


def measure(engine: str, folder: Path, options: argparse.Namespace) -> Timing | None:
    """One round of one engine in a fresh process, unless it cannot run the model."""
    if engine in OWN_FLAGS:
        command = [options.tenon, "bench", *cases.tenon_arguments(folder), *OWN_FLAGS[engine]]
    else:
        command = [sys.executable, str(HERE / "engines.py"), engine, str(folder)]
    flags = [f"--threads={options.threads}", f"--seconds={options.seconds}"]
    child = subprocess.Popen([*command, *flags], stdout=subprocess.PIPE)
    assert child.stdout is not None
    report = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        return None
    fields = json.loads(report)
    return Timing(fields["median_ms"], fields["ready_ms"], usage.ru_maxrss / MAXRSS_PER_MB)


def best(rounds: list[Timing | None]) -> Timing | None:
    done = [timing for timing in rounds if timing]
    if not done:
        return None
    return Timing(
        min(timing.median_ms for timing in done),
        min(timing.ready_ms for timing in done),
        min(timing.peak_mb for timing in done),
    )


def is_correct(folder: Path, options: argparse.Namespace) -> bool:
    """Checks in another process, because a child's peak memory starts from its parent's."""
    command = [sys.executable, str(HERE / "check.py"), options.tenon, str(folder)]
    flags = [f"--threads={options.threads}"]
    return subprocess.run([*command, *flags], stdout=sys.stderr, check=False).returncode == 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each case")
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--tenon", default=str(HERE.parent / "target/release/tenon"))
    parser.add_argument(
        "--peer", choices=[*PEERS, "no-rules"], action="append", help="default: the first two"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="timed seconds in a round")
    parser.add_argument("--chart", type=Path, help="also draws the speeds in this SVG file")
    return parser.parse_intermixed_args()


def main() -> int:
    options = parse_options()
    peers = options.peer or list(PEERS)
    engines = [*peers, "tenon"]
    names = options.names or sorted(file.parent.name for file in options.folder.glob("*/case.json"))
    print(f"Median latency in ms (time until ready, peak memory) on {options.threads} thread(s)\n")
    print("| Case |", " | ".join(engines), "| Speed-up |")
    print("| --- |" + " ---: |" * (len(engines) + 1))
    speedups, latencies = [], {}
    for name in names:
        folder = options.folder / name
        count = options.rounds if is_correct(folder, options) else 0
        rounds = [[measure(engine, folder, options) for engine in engines] for _ in range(count)]
        *theirs, ours = [best([row[column] for row in rounds]) for column in range(len(engines))]
        cells = [str(timing or "-") for timing in [*theirs, ours]]
        if ours and any(theirs):
            speedups.append(min(timing.median_ms for timing in theirs if timing) / ours.median_ms)
            cells.append(f"{speedups[-1]:.2f}")
        else:
            cells.append("failed")
        if ours and all(theirs):
            latencies[name] = [timing.median_ms for timing in [*theirs, ours] if timing]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"\nSpeed-up: {mean:.2f} (geometric mean), {min(speedups):.2f} (least)")
    if options.chart:
        chart.draw(options.chart, engines, latencies, f"Batch size 1, {options.threads} thread(s)")
    return int(len(speedups) < len(names))


if __name__ == "__main__":
    sys.exit(main())
