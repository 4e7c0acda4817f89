"""Models of other families, each written by both of PyTorch's exporters where both can.

Most have seeded random weights and fewer layers than the published ones, so they export quickly.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

from cases import Feeds, Recipe, Tensor, normal
from exporting import EXPORTERS, Calling, Exporter, by_keyword, export, randomize
from models import classifier

# The dynamo exporter fails on the fused attention of some models.
SPELLED_OUT = {"attn_implementation": "eager"}


def tokens(*shape: int, below: int = 1000) -> Tensor:
    return np.random.default_rng(0).integers(3, below, shape, np.int64)


def piper(path: Path) -> Feeds:
    """The published speech synthesiser, unchanged, with its noise off."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", file), path)
    # Piper's text starts with 1, ends with 2, and has a 0 after each phoneme.
    phonemes = np.zeros((1, 61), np.int64)
    phonemes[0, ::2] = [1, *np.random.default_rng(0).integers(14, 39, 29), 2]
    return {
        "input": phonemes,
        "input_lengths": np.array([phonemes.size], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def whisper(exporter: Exporter, path: Path) -> Feeds:
    """Whisper tiny, encoder and decoder, on 30 seconds of features."""
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", use_cache=False)
    feeds = {
        "input_features": normal(1, 80, 3000) / 4,
        "decoder_input_ids": tokens(1, 9),
        "decoder_attention_mask": np.ones((1, 9), np.int64),
    }
    return export(by_keyword(model, feeds, "last_hidden_state"), feeds, path, exporter)


def wav2vec2(exporter: Exporter, path: Path) -> Feeds:
    """Speech recognition on a waveform of any length."""
    config = transformers.Wav2Vec2Config(
        hidden_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=1024,
        conv_dim=[128] * 7,
    )
    model = randomize(transformers.Wav2Vec2ForCTC(config))
    feeds = {"input_values": normal(1, 32000)}
    axes = {"input_values": {1: "samples"}}
    return export(by_keyword(model, feeds, "logits"), feeds, path, exporter, axes)


def detr(exporter: Exporter, path: Path) -> Feeds:
    """Detection by a transformer over a convolutional backbone."""
    backbone = transformers.ResNetConfig(
        depths=[1, 1, 1, 1], hidden_sizes=[64, 128, 256, 512], out_features=["stage4"]
    )
    config = transformers.DetrConfig(backbone_config=backbone, encoder_layers=2, decoder_layers=2)
    model = randomize(transformers.DetrForObjectDetection(config))
    feeds = {"pixel_values": normal(1, 3, 256, 320)}
    return export(by_keyword(model, feeds, "logits", "pred_boxes"), feeds, path, exporter)


def faster_rcnn(path: Path) -> Feeds:
    """Detection with proposals, RoiAlign and suppression, so that data decides the shapes."""
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=4, rpn_post_nms_top_n_test=30, box_detections_per_img=10
    )
    randomize(model.backbone, (1, 3, 128, 128))
    detect = Calling(model, lambda model, image: tuple(model([image])[0].values()))
    return export(detect, {"image": normal(3, 240, 320) / 4 + 0.5}, path, "legacy")


def lraspp(exporter: Exporter, path: Path) -> Feeds:
    """Segmentation with dilated depthwise convolutions and bilinear resizing."""
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    feeds = {"image": normal(1, 3, 192, 256)}
    randomize(model, feeds["image"].shape)
    return export(Calling(model, lambda model, x: model(x)["out"]), feeds, path, exporter)


class UNet(nn.Module):
    """One level of a U-Net, around the levels below it."""

    def __init__(self, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        self.down = self.block(inputs, width)
        self.below = None
        if levels > 1:
            inner = UNet(width, 2 * width, levels - 1)
            self.below = nn.Sequential(
                nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, stride=2)
            )
            self.up = self.block(2 * width, width)

    @staticmethod
    def block(inputs: int, width: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, width, 3, padding=1)
        return nn.Sequential(convolution, nn.GroupNorm(4, width), nn.SiLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        return x if self.below is None else self.up(torch.cat([x, self.below(x)], 1))


def unet(exporter: Exporter, path: Path) -> Feeds:
    """Segmentation with transposed convolutions, for any batch and size."""
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    model = randomize(UNet(3, 32, 3))
    return export(model, {"image": normal(2, 3, 96, 128)}, path, exporter, axes)


def recurrent(cell: type[nn.Module], exporter: Exporter, path: Path) -> Feeds:
    """A tagger with two bidirectional recurrent layers."""
    layers = [nn.Embedding(1000, 128), cell(128, 256, 2, bidirectional=True), nn.Linear(512, 20)]
    tag = Calling(nn.ModuleList(layers), lambda m, ids: m[2](m[1](m[0](ids))[0]).log_softmax(-1))
    axes = {"ids": {0: "length", 1: "batch"}} if exporter == "legacy" else None
    return export(tag, {"ids": tokens(50, 2)}, path, exporter, axes)


def decoder_step(model: nn.Module, heads: int, exporter: Exporter, path: Path) -> Feeds:
    """The next token's logits and the longer cache, for a cache of any length."""
    config = model.config
    width = config.hidden_size // config.num_attention_heads
    names = [f"past_{kind}{n}" for n in range(config.num_hidden_layers) for kind in "kv"]

    def step(
        model: nn.Module, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        positions = (mask.cumsum(-1) - 1)[:, past[0].shape[2] :]
        result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def feeds(length: int, cached: int) -> Feeds:
        past = {name: normal(1, heads, cached, width, seed=n) for n, name in enumerate(names)}
        mask = np.ones((1, cached + length), np.int64)
        return {"input_ids": tokens(1, length), "attention_mask": mask, **past}

    axes = {"input_ids": {1: "length"}, "attention_mask": {1: "total"}}
    axes |= {name: {2: "cached"} for name in names}
    # An exporter takes an extent of 1 for a constant, so it sees a longer step than is timed.
    export(Calling(model, step), feeds(3, 5), path, exporter, axes)
    return feeds(1, 127)


def llama_step(exporter: Exporter, path: Path) -> Feeds:
    """Rotary positions, grouped heads and RMS normalisation."""
    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return decoder_step(randomize(transformers.LlamaForCausalLM(config)), 3, exporter, path)


def gpt2_step(exporter: Exporter, path: Path) -> Feeds:
    """DistilGPT-2, with its trained weights."""
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    return decoder_step(model, 12, exporter, path)


def t5(exporter: Exporter, path: Path) -> Feeds:
    """An encoder and a decoder with relative positions, for any two lengths."""
    config = transformers.T5Config(vocab_size=1000, num_layers=2, use_cache=False, **SPELLED_OUT)
    feeds = {"input_ids": tokens(1, 40), "decoder_input_ids": tokens(1, 11)}
    axes = {"input_ids": {1: "source"}, "decoder_input_ids": {1: "target"}}
    model = by_keyword(randomize(transformers.T5Model(config)), feeds, "last_hidden_state")
    return export(model, feeds, path, exporter, axes)


def swin(exporter: Exporter, path: Path) -> Feeds:
    """Attention in shifted windows."""
    config = transformers.SwinConfig(depths=[2, 2], num_heads=[3, 6], image_size=112, **SPELLED_OUT)
    feeds = {"pixel_values": normal(1, 3, 112, 112)}
    model = by_keyword(randomize(transformers.SwinModel(config)), feeds, "last_hidden_state")
    return export(model, feeds, path, exporter)


FAMILIES: dict[str, Callable[[Exporter, Path], Feeds]] = {
    "llama-step": llama_step,
    "gpt2-step": gpt2_step,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "detr": detr,
    "lraspp": lraspp,
    "unet": unet,
    "lstm": partial(recurrent, nn.LSTM),
    "gru": partial(recurrent, nn.GRU),
    "t5": t5,
    "swin": swin,
    "convnext": partial(classifier, "convnext_atto"),
}

RECIPES = {
    "piper": Recipe(piper),
    **{
        f"{name}-{exporter}": Recipe(partial(build, exporter))
        for name, build in FAMILIES.items()
        for exporter in EXPORTERS
    },
    "faster-rcnn-legacy": Recipe(faster_rcnn),
}
