"""A model that Lockstep exported, in PyTorch, with the samples of a prepared file as its batches."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from peer import Config

Batch = dict[str, Any]
"""A tensor for each dataset, or a list of them if its rows are uneven."""

INFO_NCE_TEMPERATURE = 0.05

# FP32 never means TF32 in Lockstep.
torch.backends.cudnn.allow_tf32 = False


def autocast(config: Config) -> Any:
    return torch.autocast(config["device"], torch.bfloat16, enabled=config["precision"] == "bf16")


def read_batches(path: str, size: int, device: str) -> list[Batch]:
    with h5py.File(path) as file:
        stored = {name: item[:] for name, item in file.items() if isinstance(item, h5py.Dataset)}
    columns: Batch = {}
    for name, rows in stored.items():
        if rows.dtype == object:
            columns[name] = [torch.tensor(row.astype("int64"), device=device) for row in rows]
        else:
            columns[name] = torch.tensor(rows.astype("int64") if name == "tokens" else rows, device=device)
    count = len(next(iter(columns.values())))
    return [{name: rows[at : at + size] for name, rows in columns.items()} for at in range(0, count, size)]


def load_mlp(folder: str) -> Any:
    weights, layers = load_file(Path(folder, "model.safetensors")), []
    for index in range(len(weights) // 2):
        weight, bias = (weights[f"layers.{index}.{part}"] for part in ("weight", "bias"))
        layers += [nn.Linear(*reversed(weight.shape)), nn.ReLU()]
        layers[-2].load_state_dict({"weight": weight, "bias": bias})
    return nn.Sequential(*layers[:-1])


def model_class(folder: str) -> Any:
    """None for an MLP. The first call imports the family's code, which takes seconds."""
    keys = json.loads(Path(folder, "config.json").read_text())
    if keys["model_type"].endswith("mlp"):
        return None
    import transformers

    return getattr(transformers, keys["architectures"][0])


class Network:
    def __init__(
        self,
        config: Config,
        passes: int = 1,
        loops: bool = False,
        channels_last: bool = False,
        frozen: bool = False,
    ) -> None:
        """Uneven texts are sorted by length, and padded in so many `passes`."""
        folder, self.passes = config["model"]["from"], passes
        kind, options = model_class(folder), {"experts_implementation": "eager"} if loops else {}
        # Frozen weights need no FP32 copy, which autocast would convert in every pass.
        dtype = torch.bfloat16 if frozen and config["precision"] == "bf16" else torch.float32
        self.is_mlp = kind is None
        self.module = (
            load_mlp(folder) if self.is_mlp else kind.from_pretrained(folder, dtype=dtype, **options)
        )
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.module.to(config["device"]).train(not frozen)
        if channels_last:
            self.module.to(memory_format=self.layout)
            torch.backends.cudnn.benchmark = True

    def read_texts(self, rows: Sequence[Tensor]) -> Tensor:
        """A classifier's logits, or else the normalised mean of each text's tokens."""
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        size, results = -(-len(rows) // self.passes), []
        for start in range(0, len(rows), size):
            chosen = [rows[index] for index in order[start : start + size]]
            ids = pad_sequence(chosen, batch_first=True, padding_value=-1)
            mask = ids >= 0
            output = self.module(ids.clamp(min=0), attention_mask=mask)
            if "logits" in output:
                results.append(output.logits)
            else:
                results.append(functional.normalize((output.last_hidden_state * mask[..., None]).sum(1)))
        return torch.cat(results)[torch.tensor(order).argsort()]

    def predict(self, batch: Batch) -> Tensor:
        if "tokens" in batch:
            return self.read_texts(batch["tokens"])
        if self.is_mlp:
            return self.module(batch["inputs"])
        pixels = batch["inputs"].permute(0, 3, 1, 2).contiguous(memory_format=self.layout) / 255
        return self.module(pixels).logits

    def distilled(self, teacher: "Network", batch: Batch, weight: float) -> Tensor:
        ids, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:].flatten()

        def log_probabilities(network: Network) -> Tensor:
            return network.module(ids, use_cache=False).logits.flatten(0, 1).log_softmax(-1, torch.float32)

        with torch.no_grad():
            theirs = log_probabilities(teacher)
        ours = log_probabilities(self)
        divergence = functional.kl_div(ours, theirs, log_target=True, reduction="batchmean")
        return weight * divergence + (1 - weight) * functional.nll_loss(ours, targets)

    def loss(self, batch: Batch) -> Tensor:
        if "pair_tokens" in batch:
            first, second = self.read_texts(batch["tokens"] + batch["pair_tokens"]).chunk(2)
            scores = first @ second.T / INFO_NCE_TEMPERATURE
            return functional.cross_entropy(scores, torch.arange(len(first), device=first.device))
        if "labels" not in batch:
            ids, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:].contiguous()
            return self.module(ids, labels=targets, shift_labels=targets, use_cache=False).loss
        measure = functional.mse_loss if batch["labels"].is_floating_point() else functional.cross_entropy
        return measure(self.predict(batch), batch["labels"])
