"""The seven models of the speed comparison, at batch 1."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import timm
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from cases import Feeds, Recipe, normal
from exporting import Exporter, by_keyword, export, randomize

TEXT = (
    "A mortise and tenon joint connects two pieces of wood, usually at a right "
    "angle. Carpenters have used it for thousands of years because it is simple "
    "and strong. The tenon is cut to fit the mortise exactly, and its shoulders "
    "seat when the joint is driven home. It may then be glued, pinned or wedged "
    "to lock it in place, and a well made one will outlast the house around it."
)


def classifier(name: str, exporter: Exporter, path: Path) -> Feeds:
    """A timm model on one 224x224 image. A name with a tag has trained weights."""
    feeds = {"input": normal(1, 3, 224, 224)}
    model = timm.create_model(name, pretrained="." in name)
    if "." not in name:
        randomize(model, feeds["input"].shape)
    return export(model, feeds, path, exporter)


def minilm(file: str, path: Path) -> Feeds:
    """A published MiniLM file, unchanged, on a sentence padded to 128 tokens."""
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, file), path)
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding(length=128)
    encoded = tokenizer.encode(TEXT)
    return {
        "input_ids": np.array([encoded.ids], np.int64),
        "attention_mask": np.array([encoded.attention_mask], np.int64),
        "token_type_ids": np.array([encoded.type_ids], np.int64),
    }


def vit(path: Path) -> Feeds:
    """ViT-Base/16 on one 224x224 image."""
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    feeds = {"pixel_values": normal(1, 3, 224, 224)}
    return export(by_keyword(model, feeds, "logits"), feeds, path, "dynamo")


def distilgpt2(path: Path) -> Feeds:
    """DistilGPT-2's logits for a prompt of 64 tokens, without a key/value cache."""
    repository = "distilbert/distilgpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(repository, use_cache=False)
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(TEXT)["input_ids"]
    ids = np.array([tokens[:64]], np.int64)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return export(by_keyword(model, feeds, "logits"), feeds, path, "legacy")


RECIPES = {
    "resnet18": Recipe(partial(classifier, "resnet18.a1_in1k", "dynamo")),
    "resnet50": Recipe(partial(classifier, "resnet50.a1_in1k", "legacy")),
    "mobilenetv2": Recipe(partial(classifier, "mobilenetv2_100", "dynamo")),
    "minilm": Recipe(partial(minilm, "onnx/model.onnx")),
    "minilm-int8": Recipe(partial(minilm, "onnx/model_quantized.onnx"), min_cosine=0.995),
    "vit": Recipe(vit),
    "distilgpt2": Recipe(distilgpt2),
}
