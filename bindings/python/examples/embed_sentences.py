"""Embeds the sentences of a Parquet file with MiniLM, on Ray Data.

    pip install "ray[data]" "tokenizers>=1" huggingface_hub
    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir minilm
    python embed_sentences.py minilm sentences.parquet embedded/
    python embed_sentences.py minilm sentences.parquet embedded/ --address auto --workers 32

The file has a column `sentence`, and the output has its columns and `embedding`. The model is
compiled once, here, and reaches the workers through Ray's object store. On a cluster, each node
needs these packages and must see the two paths of the data, which may be in a bucket.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray
import tenon
from numpy.typing import NDArray
from tokenizers import Tokenizer

Batch = dict[str, NDArray[Any]]


def saved_model(onnx: Path, **options: Any) -> bytes:
    """The contents of a `.tenon` file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tenon")
        tenon.load(onnx).save(path, **options)
        return path.read_bytes()


class Embedder:
    """Adds the column `embedding` to batches of rows."""

    def __init__(self, saved: bytes, tokenizer: str) -> None:
        self.model = tenon.load_saved(saved, threads=1)
        self.tokenizer = Tokenizer.from_str(tokenizer).compile()

    def embed(self, sentence: str) -> NDArray[np.float32]:
        """The mean of the tokens' vectors, with length 1."""
        ids = np.array([self.tokenizer.encode(sentence, padding=None).ids], np.int64)
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        results = self.model.run(
            {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        )
        mean: NDArray[np.float32] = results["last_hidden_state"][0].mean(axis=0)
        mean /= np.linalg.norm(mean)
        return mean

    def __call__(self, batch: Batch) -> Batch:
        """Each sentence runs alone and unpadded, so no bit of a row depends on its batch."""
        return batch | {"embedding": np.stack([self.embed(own) for own in batch["sentence"]])}


class Worker(Embedder):
    """One that fetches the saved model from Ray, as it does again if it is restarted."""

    def __init__(self, saved: list[Any], tokenizer: str) -> None:
        super().__init__(ray.get(saved[0]), tokenizer)


def main() -> None:
    """Runs the command line."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("model", type=Path, help="the folder that MiniLM was downloaded to")
    parser.add_argument("sentences", help="a Parquet file, or a folder of them")
    parser.add_argument("output", help="a new folder for Parquet files")
    parser.add_argument("--address", default="local", help="a cluster's (default: start Ray here)")
    parser.add_argument("--workers", type=int, help="at most so many (default: all cores but one)")
    parser.add_argument("--isa", help="what all nodes have, if they differ: avx2 or portable")
    arguments = parser.parse_args()

    saved = saved_model(arguments.model / "onnx/model.onnx", isa=arguments.isa)
    tokenizer = (arguments.model / "tokenizer.json").read_text(encoding="utf-8")
    # One core is left for reading and writing, so a machine must count as at least two.
    local = {"num_cpus": max(2, os.cpu_count() or 1), "include_dashboard": False}
    ray.init(address=arguments.address, **(local if arguments.address == "local" else {}))
    workers = arguments.workers or max(1, int(ray.cluster_resources()["CPU"]) - 1)

    rows = ray.data.read_parquet(arguments.sentences).repartition(target_num_rows_per_block=256)
    rows.map_batches(
        Worker,
        # In a list, Ray passes the reference and not what it refers to.
        fn_constructor_args=([ray.put(saved)], tokenizer),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
        batch_size=64,
        num_cpus=1,
    ).write_parquet(arguments.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
