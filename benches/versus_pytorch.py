"""Time models on a GPU beside PyTorch's eager mode on the same card.

Usage: python benches/versus_pytorch.py [MODEL...] [--batch N...] [--dtype TYPE...]

It needs `cargo build --release --features gpu`. The weights are random. Both sides start from
inputs in the processor's memory and end with results there, and the best round's median counts.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers

import timing
from exporting import Calling, randomize

TENON = Path(__file__).parents[1] / "target/release/tenon"
# Of the largest result. PyTorch rounds to float16 after every operator, and tenon after a kernel.
TOLERANCES = {"float32": 1e-3, "float16": 3e-2}

Example = tuple[torch.nn.Module, torch.Tensor]


def classifier(name: str, batch: int) -> Example:
    model = randomize(torchvision.models.get_model(name), (1, 3, 224, 224))
    return model, torch.randn(batch, 3, 224, 224)


def hidden_states(model: torch.nn.Module) -> torch.nn.Module:
    return Calling(model, lambda model, x: model(x).last_hidden_state).eval()


def minilm(batch: int) -> Example:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    return hidden_states(model), torch.randint(config.vocab_size, (batch, 128))


def vit(batch: int) -> Example:
    model = transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False)
    return hidden_states(model), torch.randn(batch, 3, 224, 224)


MODELS: dict[str, Callable[[int], Example]] = {
    "resnet18": lambda batch: classifier("resnet18", batch),
    "resnet50": lambda batch: classifier("resnet50", batch),
    "mobilenetv2": lambda batch: classifier("mobilenet_v2", batch),
    "minilm": minilm,
    "vit": vit,
}


def compare(name: str, batch: int, dtype: str, folder: Path, flags: argparse.Namespace) -> str:
    """One row of the table."""
    torch.manual_seed(0)
    model, x = MODELS[name](batch)
    model = model.to(flags.torch_device, getattr(torch, dtype))
    x = x.to(getattr(torch, dtype)) if x.is_floating_point() else x
    file, example = folder / "model.onnx", (x.to(flags.torch_device),)
    torch.onnx.export(model, example, file, input_names=["x"], dynamo=False, opset_version=17)
    np.save(folder / "x.npy", x.numpy())

    def eager() -> Any:
        with torch.inference_mode():
            return model(x.to(flags.torch_device)).cpu()

    def tenon(*words: str) -> str:
        job = [str(file), "--input", f"x={folder / 'x.npy'}", "--device", flags.device]
        return subprocess.check_output([flags.tenon, words[0], *job, *words[1:]], text=True)

    tenon("run", "--output", str(folder))
    expected, found = eager().float().numpy(), np.load(folder / "out0.npy")
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCES[dtype]:
        raise SystemExit(f"{name} at batch {batch} in {dtype} differs by {error:.1e}")
    theirs, reports = [], []
    for _ in range(flags.rounds):
        theirs.append(1e3 * statistics.median(timing.samples(eager, flags.seconds)))
        reports.append(json.loads(tenon("bench", "--json", "--seconds", str(flags.seconds))))
    ours, peer = min(report["median_ms"] for report in reports), min(theirs)
    kernels = f"{reports[0]['device_kernels']}/{reports[0]['kernels']}"
    return (
        f"| {name} | {batch} | {dtype} | {ours:.2f} | {peer:.2f} | {peer / ours:.2f} | {kernels} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--dtype", choices=TOLERANCES, nargs="+", default=list(TOLERANCES))
    parser.add_argument("--device", default="gpu", help="as `tenon devices` names it")
    parser.add_argument("--torch-device", default="cuda", help="the same card, for PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--tenon", default=str(TENON))
    flags = parser.parse_args()
    if unknown := set(flags.models) - set(MODELS):
        parser.error(f"no model is called {', '.join(sorted(unknown))}")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(subprocess.check_output([flags.tenon, "devices"], text=True))
    print("| Model | Batch | Type | tenon, ms | PyTorch, ms | Speed-up | Kernels on the GPU |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: |")
    for name in flags.models or MODELS:
        for dtype in flags.dtype:
            for batch in flags.batch:
                with tempfile.TemporaryDirectory() as folder:
                    print(compare(name, batch, dtype, Path(folder), flags), flush=True)


if __name__ == "__main__":
    main()
