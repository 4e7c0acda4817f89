"""Draws each engine's speed on each case, as a multiple of the first engine's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
COLOURS = {"onnxruntime": "#9aa3ad", "openvino": "#5b8fb9", "tenon": "#c8551b"}


def draw(
    path: Path, engines: Sequence[str], latencies: Mapping[str, Sequence[float]], caption: str
) -> None:
    """`latencies` has a time for each of `engines`, by case."""
    import matplotlib  # Not at the top: a child's peak memory starts from its parent's.
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(engines)
    for column, engine in enumerate(engines):
        speeds = [times[0] / times[column] for times in latencies.values()]
        places = [row + (column + 0.5) * width - 0.4 for row in range(len(speeds))]
        bars = axes.bar(
            places, speeds, width, label=NAMES.get(engine, engine), color=COLOURS.get(engine)
        )
        if engine == "tenon":
            axes.bar_label(bars, fmt="%.2f")
    axes.set_xticks(range(len(latencies)), list(latencies))
    axes.set_ylabel(f"Speed, with {NAMES.get(engines[0], engines[0])} at 1")
    axes.set_title(caption, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(engines), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
