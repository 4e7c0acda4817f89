"""Exports with arithmetic that the rewrite rules can cut, to time beside `--peer no-rules`."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

from cases import Feeds, Recipe
from exporting import Calling, by_keyword, export
from models import classifier


def tokens() -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 64))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def next_token(path: Path) -> Feeds:
    """DistilGPT-2's logits for the last of 64 tokens, cut from those of all."""
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    last = Calling(model, lambda model, ids, mask: model(ids, attention_mask=mask).logits[:, -1])
    return export(last, tokens(), path, "legacy")


class Adapted(nn.Module):
    """A linear layer with an update of low rank that has not been merged."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.up(self.down(x)) * 0.25


def adapters(path: Path) -> Feeds:
    """MiniLM with an adapter of rank 64 on each product."""
    model = transformers.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    for name, module in list(model.encoder.named_modules()):
        if isinstance(module, nn.Linear):
            model.encoder.set_submodule(name, Adapted(module, 64))
    return export(by_keyword(model, tokens(), "last_hidden_state"), tokens(), path, "legacy")


def sentiment(path: Path) -> Feeds:
    """A classifier that reads the first token alone."""
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    return export(by_keyword(model, tokens(), "logits"), tokens(), path, "legacy")


RECIPES = {
    "mobileone": Recipe(partial(classifier, "mobileone_s0", "legacy")),
    "repvgg": Recipe(partial(classifier, "repvgg_a0", "legacy")),
    "next-token": Recipe(next_token),
    "adapters": Recipe(adapters),
    "sentiment": Recipe(sentiment),
}
