"""transformers' side of eval, predict, embed and generate. The time includes loading model and data."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer

from peer import Config, Work, opening_of, some_of
from peer_models import Network, autocast, model_class, read_batches

ALL = 1 << 40


def timed(config: Config, compiled: bool, use: Callable[[Network], list[float]]) -> Work:
    """A compiled model is timed on its second use, as if a cache held its kernels."""
    model_class(config["model"]["from"])
    start = time.perf_counter()
    network = Network(config, frozen=True)
    with torch.no_grad(), autocast(config):
        if compiled:
            paused = time.perf_counter()
            network.module.compile(dynamic=True)
            use(network)
            start += time.perf_counter() - paused
        values = use(network)
    return Work(time.perf_counter() - start, values)


def saved(outputs: Tensor) -> list[float]:
    with tempfile.TemporaryFile() as file:
        np.save(file, array := outputs.float().cpu().numpy())
    return some_of(array)


def read_in_passes(network: Network, rows: list[Tensor], size: int) -> list[float]:
    network.passes = -(-len(rows) // size)
    return saved(network.read_texts(rows))


def evaluate(config: Config, compiled: bool, size: int) -> Work:
    def use(network: Network) -> list[float]:
        batches = read_batches(config["data"]["eval"], size, config["device"])
        return [torch.stack([network.loss(batch) for batch in batches]).mean().item()]

    return timed(config, compiled, use)


def predict(config: Config, compiled: bool, size: int) -> Work:
    def use(network: Network) -> list[float]:
        (samples,) = read_batches(config["data"]["eval"], ALL, config["device"])
        if "tokens" in samples:
            return read_in_passes(network, samples["tokens"], size)
        return saved(torch.cat([network.predict({"inputs": part}) for part in samples["inputs"].split(size)]))

    return timed(config, compiled, use)


def embed(config: Config, compiled: bool, size: int, texts: str) -> Work:
    """As sentence-transformers does it."""
    tokenizer = AutoTokenizer.from_pretrained(config["model"]["from"])

    def use(network: Network) -> list[float]:
        rows = tokenizer(Path(texts).read_text().splitlines()).input_ids
        return read_in_passes(network, list(map(partial(torch.tensor, device=config["device"]), rows)), size)

    return timed(config, compiled, use)


def generate(config: Config, compiled: bool, prompts: list[str], most: int) -> Work:
    tokenizer = AutoTokenizer.from_pretrained(config["model"]["from"], padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    cache = {"cache_implementation": "static"} if compiled else {}

    def use(network: Network) -> list[float]:
        given = tokenizer(prompts, padding=True, return_token_type_ids=False, return_tensors="pt")
        rows = network.module.generate(
            **given.to(config["device"]), max_new_tokens=most, do_sample=False, **cache
        )
        ends = np.atleast_1d(network.module.generation_config.eos_token_id)
        replies = [
            row[: next((at for at, token in enumerate(row) if token in ends), None)]
            for row in rows[:, given.input_ids.shape[1] :].tolist()
        ]
        tokenizer.batch_decode(replies)
        return opening_of(replies, config["precision"])

    return timed(config, compiled, use)
