"""Files that ONNX Runtime's own optimiser and quantisers write."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions
from torch import nn

from cases import Feeds, Recipe, normal
from models import classifier, minilm
from zoo import gpt2_step, llama_step, recurrent

Conversion = Callable[[Path, Feeds, Path], None]
"""Reads a model, given its inputs, and writes another."""


def converted(build: Callable[[Path], Feeds], convert: Conversion, path: Path) -> Feeds:
    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder) / "model.onnx"
        feeds = build(original)
        convert(original, feeds, path)
    return feeds


def fuse(family: str, original: Path, _: Feeds, path: Path, multi_head: bool = False) -> None:
    options = FusionOptions(family)
    options.use_multi_head_attention = multi_head
    model = optimizer.optimize_model(str(original), family, optimization_options=options)
    model.save_model_to_file(str(path))


def save_session(original: Path, _: Feeds, path: Path) -> None:
    """The graph as a session runs it, short of the layouts that belong to one processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(onnx.load(original).SerializeToString(), options)


def four_bits(symmetric: bool, original: Path, _: Feeds, path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(original), block_size=32, is_symmetric=symmetric)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def dynamic_eight_bits(original: Path, _: Feeds, path: Path) -> None:
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        original, path, per_channel=True, reduce_range=True, extra_options=options
    )


class Calibration:
    """The inputs from which a quantiser takes its ranges."""

    def __init__(self, feeds: Feeds) -> None:
        self.batches = (
            {name: normal(*x.shape, seed=seed) for name, x in feeds.items()} for seed in range(4)
        )

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def eight_bits(form: str, original: Path, feeds: Feeds, path: Path) -> None:
    quantization.quantize_static(
        original,
        path,
        Calibration(feeds),
        quantization.QuantFormat[form],
        per_channel=True,
        # Without VNNI, ONNX Runtime's sums of full-range products saturate.
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def recipe(
    build: Callable[[Path], Feeds], convert: Conversion, min_cosine: float | None = None
) -> Recipe:
    return Recipe(partial(converted, build, convert), min_cosine)


MINILM = partial(minilm, "onnx/model.onnx")
FUSED_MINILM = partial(converted, MINILM, partial(fuse, "bert"))
LSTM = partial(recurrent, nn.LSTM, "legacy")
LLAMA = partial(llama_step, "legacy")
RESNET = partial(classifier, "resnet18.a1_in1k", "legacy")

RECIPES = {
    "minilm-fused": recipe(MINILM, partial(fuse, "bert")),
    "minilm-fused-int8": recipe(FUSED_MINILM, dynamic_eight_bits, 0.995),
    "minilm-multi-head": recipe(MINILM, partial(fuse, "bert", multi_head=True)),
    "minilm-session": recipe(MINILM, save_session),
    "minilm-int8-session": recipe(
        partial(minilm, "onnx/model_quantized.onnx"), save_session, 0.995
    ),
    "minilm-int4": recipe(MINILM, partial(four_bits, False)),
    "gpt2-step-fused": recipe(partial(gpt2_step, "legacy"), partial(fuse, "gpt2")),
    "llama-step-fused": recipe(LLAMA, partial(fuse, "gpt2")),
    "lstm-int8": recipe(LSTM, dynamic_eight_bits, 0.995),
    "llama-step-session": recipe(LLAMA, save_session),
    "llama-step-int4": recipe(LLAMA, partial(four_bits, True)),
    "resnet18-session": recipe(RESNET, save_session),
    "resnet18-qdq": recipe(RESNET, partial(eight_bits, "QDQ"), 0.995),
    "resnet18-qoperator": recipe(RESNET, partial(eight_bits, "QOperator"), 0.995),
}
