"""Twelve networks with random weights, each with a kind of work that those of `models` lack."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

from cases import Feeds, Recipe, normal
from exporting import Calling, by_keyword, export, randomize
from models import classifier

IMAGE = (1, 3, 224, 224)


def plain(make: Callable[[], nn.Module], shape: tuple[int, ...], path: Path) -> Feeds:
    """A module with one float input and one result."""
    return export(randomize(make(), shape), {"input": normal(*shape)}, path, "legacy")


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    """Convolution, batch norm and SiLU."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitBlock(nn.Module):
    """Half of the channels pass through residual pairs, and every stage is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = conv(inputs, outputs), conv((2 + depth) * half, outputs)
        pairs = (nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth))
        self.pairs = nn.ModuleList(pairs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for pair in self.pairs:
            parts.append(parts[-1] + pair(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector with a feature pyramid and boxes decoded from distributions."""

    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64, 128, 256]
        self.stem = conv(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv(i, o, 3, 2), SplitBlock(o, o, depth))
            for i, o, depth in zip(widths[:-1], widths[1:], [1, 2, 2, 1], strict=True)
        )
        self.pooled = conv(4 * 256, 256)
        self.up = nn.ModuleList([SplitBlock(384, 128, 1), SplitBlock(192, 64, 1)])
        self.heads = nn.ModuleList(
            nn.Sequential(conv(c, 64, 3), nn.Conv2d(64, 64 + 80, 1)) for c in (256, 128, 64)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Four distances and 80 scores for each place."""
        x, skips = self.stem(x), []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        pools = [skips.pop()]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        levels = [self.pooled(torch.cat(pools, 1))]
        for block in self.up:
            wider = functional.interpolate(levels[-1], scale_factor=2.0)
            levels.append(block(torch.cat([wider, skips.pop()], 1)))
        places = [head(x).flatten(2) for head, x in zip(self.heads, levels, strict=True)]
        bins, scores = torch.cat(places, 2).split([64, 80], 1)
        weights = bins.unflatten(1, (4, 16)).softmax(2)
        distances = (weights * torch.arange(16.0).view(16, 1)).sum(2)
        return torch.cat([distances, scores.sigmoid()], 1)


def upscaler() -> nn.Module:
    """Three convolutions and a pixel shuffle."""
    return nn.Sequential(
        nn.Conv2d(1, 64, 5, padding=2),
        nn.PReLU(64),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.PReLU(32),
        nn.Conv2d(32, 9, 3, padding=1),
        nn.PixelShuffle(3),
    )


class Separator(nn.Module):
    """Masks a learned spectrum of a waveform with a stack of dilated blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.encode, self.decode = nn.Conv1d(1, 128, 16, 8), nn.ConvTranspose1d(128, 1, 16, 8)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(128, 256, 1),
                nn.PReLU(),
                nn.GroupNorm(1, 256),
                nn.Conv1d(256, 256, 3, padding=2**i, dilation=2**i, groups=256),
                nn.PReLU(),
                nn.GroupNorm(1, 256),
                nn.Conv1d(256, 128, 1),
            )
            for i in range(8)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mask = spectrum = self.encode(x).relu()
        for block in self.blocks:
            mask = mask + block(mask)
        return self.decode(spectrum * mask.sigmoid())


def policy() -> nn.Module:
    """Two hidden layers of 64."""
    return nn.Sequential(
        nn.Linear(24, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6)
    )


class Denoiser(nn.Module):
    """A gain for each band of each frame, from two small recurrent layers."""

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(42, 96, num_layers=2, batch_first=True), nn.Linear(96, 22)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(x)[0]).sigmoid()


def long_prompt(path: Path) -> Feeds:
    """Two Llama layers with three query heads to a key head, on 2,048 tokens."""
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=2,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    feeds = {"input_ids": np.random.default_rng(0).integers(0, 1000, (1, 2048))}
    model = by_keyword(transformers.LlamaModel(config), feeds, "last_hidden_state")
    return export(model, feeds, path, "dynamo")


def boxes(name: str, path: Path, **options: float) -> Feeds:
    """One of torchvision's detectors, with its resizing and suppression, on an image of any size.

    It gives the 20 best scores, which near ties between boxes do not change.
    """
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    randomize(model.backbone, IMAGE)
    best = Calling(model, lambda model, image: model(image)[0]["scores"][:20])
    feeds = {"image": np.random.default_rng(0).random((1, 3, 240, 320), np.float32)}
    return export(best, feeds, path, "legacy", {"image": {2: "h", 3: "w"}})


RECIPES = {
    "densenet": Recipe(partial(classifier, "densenet121", "legacy")),
    "regnet": Recipe(partial(classifier, "regnety_008", "legacy")),
    "shufflenet": Recipe(partial(plain, torchvision.models.shufflenet_v2_x1_0, IMAGE)),
    "mobilevit": Recipe(partial(classifier, "mobilevit_xs", "legacy")),
    "detector": Recipe(partial(plain, Detector, (1, 3, 416, 416))),
    "ssdlite": Recipe(partial(boxes, "ssdlite320_mobilenet_v3_large")),
    "faster-rcnn": Recipe(
        partial(boxes, "fasterrcnn_mobilenet_v3_large_320_fpn", box_score_thresh=0.011)
    ),
    "super-resolution": Recipe(partial(plain, upscaler, (1, 1, 240, 320))),
    "separator": Recipe(partial(plain, Separator, (1, 1, 16000))),
    "gru-stream": Recipe(partial(plain, Denoiser, (1, 500, 42))),
    "long-prompt": Recipe(long_prompt),
    "policy": Recipe(partial(plain, policy, (1, 24))),
}
