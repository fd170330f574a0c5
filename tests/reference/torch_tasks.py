"""A case of task_cases.py as PyTorch has it: the model, the samples and the loss."""

from itertools import pairwise

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from transformers.activations import ACT2FN

import make_reference
import task_data
from cases import IGNORED

DEFAULT_LOSSES = {"multi_label": "binary_cross_entropy", "regression": "mse", "autoencoder": "mse"}


class Network(nn.Module):
    """Lockstep's `convnet`, or without convolutions its `mlp`."""

    def __init__(self, config, weights):
        super().__init__()
        self.activation = ACT2FN[config.get("hidden_act", "relu")]
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        norm = config.get("norm", "batch")
        if config["model_type"] == "convnet":
            for inputs, outputs in pairwise([config["input_shape"][-1], *config["channels"]]):
                self.convolutions.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=norm == "none"))
                if norm == "group":
                    self.norms.append(nn.GroupNorm(config["num_groups"], outputs))
                else:
                    self.norms.append(nn.BatchNorm2d(outputs) if norm == "batch" else nn.Identity())
        shapes = [weights[f"layers.{index}.weight"].shape for index in range(len(config["hidden_sizes"]) + 1)]
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for outputs, inputs in shapes)
        self.load_state_dict(weights)

    def forward(self, x):
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = functional.max_pool2d(self.activation(norm(convolution(x))), 2)
        x = x.flatten(1)
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


def load(case, folder, dtype):
    if "architectures" not in case.model:
        return Network(case.model, load_file(folder / "model.safetensors")).to(dtype)
    architecture = getattr(transformers, case.model["architectures"][0])
    model, report = architecture.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not any(report.values()), report
    return model


def normalised_inputs(case, split):
    """Images have their channels first, as PyTorch wants them."""
    section = case.config()["data"]

    def scaled(split):
        stored = task_data.datasets(case.data, split)["inputs"]
        x = stored * np.float64(section.get("scale", 1 / 255 if stored.dtype == np.uint8 else 1))
        return np.moveaxis(x, -1, 1) if x.ndim == 4 and x.shape[-1] == 3 else x

    x, mean, std = scaled(split), section.get("mean", 0), section.get("std", 1)
    if section.get("standardize"):
        others = (0, *range(2, x.ndim))
        mean, std = scaled("train").mean(others), scaled("train").std(others)
    by_channel = (-1,) + (1,) * (x.ndim - 2)
    return (x - np.reshape(mean, by_channel)) / np.reshape(std, by_channel)


def samples(case, split, dtype):
    """Tensors by name, each with a row a sample."""
    if case.task == "causal_lm":
        tokens, labels = make_reference.samples(case.data, split)
        return {"tokens": tokens, "labels": labels[:, 1:]}
    arrays = task_data.datasets(case.data, split)
    if "inputs" in arrays:
        inputs = normalised_inputs(case, split)
        targets = arrays[case.config()["data"].get("targets", "labels")]
        arrays = {"inputs": inputs, "labels": inputs if case.task == "autoencoder" else targets}
    elif arrays["tokens"].dtype == object:
        padded = nn.utils.rnn.pad_sequence(
            list(map(torch.tensor, arrays["tokens"])), batch_first=True
        ).numpy()
        arrays |= {"tokens": padded, "attention_mask": padded != task_data.PAD}
    return {
        name: torch.tensor(array).to(dtype if array.dtype.kind == "f" else torch.int64)
        for name, array in arrays.items()
    }


def embed(case, model, tokens, mask):
    states, kept = model(tokens, mask).last_hidden_state, mask[..., None]
    pooled = {
        "mean": (states * kept).sum(1) / kept.sum(1),
        "cls": states[:, 0],
        "max": states.masked_fill(kept == 0, -torch.inf).amax(1),
    }
    return functional.normalize(pooled[case.config()["model"].get("pooling", "mean")])


def outputs(case, model, batch):
    if case.task == "causal_lm":
        return make_reference.predict(model, batch["tokens"])
    if case.task == "embedding":
        return embed(case, model, batch["tokens"], batch["attention_mask"])
    if "tokens" in batch:
        return model(batch["tokens"], batch["attention_mask"], batch.get("token_type_ids")).logits
    result = model(batch["inputs"])
    return (
        result.view_as(batch["inputs"]) if case.task == "autoencoder" else getattr(result, "logits", result)
    )


def info_nce(first, second, *negatives, temperature=0.05, symmetric=False):
    scores, matches = first @ torch.cat([second, *negatives]).T / temperature, torch.arange(len(first))
    directions = (scores, scores[:, : len(first)].T) if symmetric else (scores,)
    return sum(functional.cross_entropy(each, matches) for each in directions) / len(directions)


def loss_type(case):
    return case.config().get("loss", {}).get("type", DEFAULT_LOSSES.get(case.task, "cross_entropy"))


def loss(case, model, batch):
    options, kind = case.config().get("loss", {}), loss_type(case)
    result = outputs(case, model, batch)
    result = result.to(torch.promote_types(result.dtype, torch.float32))
    if case.task == "embedding":
        texts = (text for text in ("pair", "negative") if f"{text}_tokens" in batch)
        others = [
            embed(case, model, batch[f"{text}_tokens"], batch[f"{text}_attention_mask"]) for text in texts
        ]
        return info_nce(result, *others, **options)

    def weights(key):
        return result.new_tensor(options[key]) if key in options else None

    if kind == "cross_entropy":
        smoothing = options.get("label_smoothing", 0)
        logits, labels = result.flatten(0, -2), batch["labels"].flatten()
        return functional.cross_entropy(logits, labels, weights("class_weights"), label_smoothing=smoothing)
    targets = batch["labels"].to(result.dtype).view_as(result)
    if kind == "binary_cross_entropy":
        return functional.binary_cross_entropy_with_logits(result, targets, pos_weight=weights("pos_weight"))
    if kind == "kl":
        return functional.kl_div(result.log_softmax(-1), targets, reduction="batchmean")
    if kind == "huber":
        return functional.huber_loss(result, targets, delta=options.get("delta", 1))
    return {"mse": functional.mse_loss, "mae": functional.l1_loss}[kind](result, targets)


def rows(batch, indices):
    return {name: tensor[indices] for name, tensor in batch.items()}


@torch.no_grad()
def evaluate(case, model, held_out):
    """InfoNCE takes its negatives from batches of the training's size."""
    model.eval()
    count = len(next(iter(held_out.values())))
    size = case.config()["train"]["batch_size"] if case.task == "embedding" else count
    total = sum(
        len(part) * loss(case, model, rows(held_out, part)) for part in torch.arange(count).split(size)
    )
    result = {"eval_loss": total.item() / count}
    if case.task != "embedding" and loss_type(case) == "cross_entropy":
        hits = outputs(case, model, held_out).argmax(-1) == held_out["labels"]
        result["eval_accuracy"] = hits[held_out["labels"] != IGNORED].double().mean().item()
    return result
