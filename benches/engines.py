"""Times one of tenon's peers on one case, and prints the fields of `tenon bench --json`."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import cases
import timing

Loader = Callable[[Path, cases.Feeds], Callable[[], object]]
"""Opens a model, and gives a function that runs it on these inputs."""


def onnxruntime_loader(threads: int) -> Loader:
    import onnxruntime  # noqa: F401 (importing is no part of the time until it is ready)

    def load(model: Path, feeds: cases.Feeds) -> Callable[[], object]:
        session = cases.peer_session(model, threads)
        return lambda: session.run(None, feeds)

    return load


def openvino_loader(threads: int) -> Loader:
    import openvino

    def load(model: Path, feeds: cases.Feeds) -> Callable[[], object]:
        core = openvino.Core()
        graph = core.read_model(model)
        graph.reshape({name: list(value.shape) for name, value in feeds.items()})
        # Left alone, OpenVINO drops to bfloat16 where the processor has it.
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(graph, "CPU", config).create_infer_request()
        return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)

    return load


PEERS = {"onnxruntime": onnxruntime_loader, "openvino": openvino_loader}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("case", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    arguments = parser.parse_args()
    model = arguments.case / cases.read(arguments.case)["model"]
    feeds, load = cases.load_feeds(arguments.case), PEERS[arguments.peer](arguments.threads)
    start = time.perf_counter()
    run = load(model, feeds)
    ready = time.perf_counter() - start
    run()
    run()
    samples = timing.samples(run, arguments.seconds)
    print(json.dumps({"ready_ms": ready * 1e3, "median_ms": statistics.median(samples) * 1e3}))


if __name__ == "__main__":
    main()
