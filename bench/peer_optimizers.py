"""A config's `optimizer` in PyTorch: its fused optimizers, and foreach kernels for those that it lacks."""

import re
from typing import Any

import torch
from torch import Tensor

from peer import Config

TABLES_AND_HEADS = r"embed_tokens|lm_head"


class Rule:
    """Weights with the gradient's moving average, under one decay."""

    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        self.weights, self.lr, self.decay = weights, lr, weight_decay
        self.first = [torch.zeros_like(weight) for weight in weights]

    def update(self, gradients: list[Tensor]) -> None:
        raise NotImplementedError

    def step(self) -> None:
        with torch.no_grad():
            self.update([weight.grad for weight in self.weights])


class Lion(Rule):
    def update(self, gradients: list[Tensor]) -> None:
        # A tensor at a time stays in a CPU's cache, and a GPU needs few launches.
        size = len(gradients) if gradients[0].is_cuda else 1
        for at in range(0, len(gradients), size):
            weights, first, latest = (each[at : at + size] for each in (self.weights, self.first, gradients))
            blend = torch._foreach_lerp(first, latest, 0.1)
            torch._foreach_sign_(blend)
            torch._foreach_mul_(weights, 1 - self.lr * self.decay)
            torch._foreach_add_(weights, blend, alpha=-self.lr)
            torch._foreach_lerp_(first, latest, 0.01)


class Lamb(Rule):
    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, lr, weight_decay)
        # Ascending at a rate of 1, the fused kernel adds Adam's direction to a tensor that holds the decay.
        self.adam = torch.optim.AdamW(self.first, weight_decay=0, lr=1, maximize=True, fused=True)

    def update(self, gradients: list[Tensor]) -> None:
        directions = self.first
        for direction, weight, gradient in zip(directions, self.weights, gradients, strict=True):
            torch.mul(weight, self.decay, out=direction).grad = gradient
        self.adam.step()
        self.adam.zero_grad()
        ours, theirs = (torch.stack(torch._foreach_norm(each)) for each in (self.weights, directions))
        rates = torch.where(ours * theirs > 0, ours / theirs, 1) * -self.lr
        for weight, direction, rate in zip(self.weights, directions, rates, strict=True):
            weight.addcmul_(direction, rate)


class Muon(Rule):
    """In FP32, as Lockstep's is."""

    def update(self, gradients: list[Tensor]) -> None:
        torch._foreach_lerp_(self.first, gradients, 0.05)
        torch._foreach_lerp_(gradients, self.first, 0.95)
        for weight, direction in zip(self.weights, gradients, strict=True):
            rows, columns = weight.shape
            x = direction.T if rows > columns else direction
            x = x / (x.norm() + 1e-7)
            for _ in range(5):
                gram = x @ x.T
                x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            weight.mul_(1 - self.lr * self.decay)
            weight.add_(x.T if rows > columns else x, alpha=-self.lr * max(1, rows / columns) ** 0.5)


def optimizers(model: Any, section: Config, stock_muon: bool = False) -> list[Any]:
    """One for each group of weights. Vectors have no decay, and Muon leaves them and the tables to AdamW."""
    groups: dict[tuple[str, float], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        kind, is_vector = section["type"], weight.ndim < 2
        if kind == "muon" and (is_vector or re.search(TABLES_AND_HEADS, name)):
            kind = "adamw"
        groups.setdefault((kind, 0 if is_vector else section.get("weight_decay", 0)), []).append(weight)
    fused = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    others = {"lion": Lion, "lamb": Lamb, "muon": torch.optim.Muon if stock_muon else Muon}
    options = {key: section[key] for key in ("lr", "momentum") if key in section}
    return [
        fused[kind](weights, weight_decay=decay, fused=True, **options)
        if kind in fused
        else others[kind](weights, weight_decay=decay, **options)
        for (kind, decay), weights in groups.items()
    ]
