"""GPT-2, Llama and Qwen2 in plain PyTorch, written for speed.

Attention is SDPA, the projections that read one input are one product, and the vocabulary is padded to a
multiple of 64.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads import Model


def padded(vocabulary: int) -> int:
    return -(-vocabulary // 64) * 64


def norm(model: Model) -> nn.Module:
    return (nn.LayerNorm if model.family == "gpt2" else nn.RMSNorm)(model.width, eps=model.norm_eps)


def rotary_table(model: Model, length: int) -> Tensor:
    """Cosines and sines, as [2, length, 1, head size / 2]."""
    frequencies = model.rope_theta ** (-torch.arange(0, model.head_size, 2) / model.head_size)
    angles = torch.outer(torch.arange(length), frequencies)[:, None]
    return torch.stack((angles.cos(), angles.sin()))


def rotate(heads: Tensor, table: Tensor) -> Tensor:
    cos, sin = table.to(heads.dtype)
    first, second = heads.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


class Block(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.head_counts = (model.heads, model.kv_heads, model.kv_heads)
        self.grouped = model.kv_heads != model.heads
        self.gated = model.family != "gpt2"
        bias = model.family == "gpt2"
        self.attention_norm = norm(model)
        self.qkv = nn.Linear(model.width, model.qkv_width, bias=model.family != "llama")
        self.projection = nn.Linear(model.width, model.width, bias=bias)
        self.mlp_norm = norm(model)
        self.up = nn.Linear(model.width, (2 if self.gated else 1) * model.mlp_width, bias=bias)
        self.down = nn.Linear(model.mlp_width, model.width, bias=bias)

    def attend(self, x: Tensor, rotary: Tensor | None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (sum(self.head_counts), -1)).split(self.head_counts, 2)
        if rotary is not None:
            query, key = rotate(query, rotary), rotate(key, rotary)
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        attended = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=self.grouped
        )
        return attended.transpose(1, 2).flatten(2)

    def activate(self, x: Tensor) -> Tensor:
        if not self.gated:
            return functional.gelu(x, approximate="tanh")
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up

    def forward(self, x: Tensor, rotary: Tensor | None) -> Tensor:
        x = x + self.projection(self.attend(self.attention_norm(x), rotary))
        return x + self.down(self.activate(self.up(self.mlp_norm(x))))


class Head(nn.Module):
    """Ends in the loss, so that torch.compile can fuse the cross-entropy too."""

    def __init__(self, model: Model, weight: Tensor) -> None:
        super().__init__()
        self.norm = norm(model)
        self.weight = weight

    def forward(self, hidden: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.norm(hidden), self.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Decoder(nn.Module):
    """Maps samples of `length` + 1 tokens to their loss."""

    def __init__(self, model: Model, length: int) -> None:
        super().__init__()
        learns_positions = model.family == "gpt2"
        self.tokens = nn.Parameter(torch.empty(padded(model.vocabulary), model.width))
        self.positions = nn.Parameter(torch.empty(length, model.width)) if learns_positions else None
        # Not a buffer, which DDP would broadcast at every step.
        self.rotary = None if learns_positions else rotary_table(model, length)
        self.blocks = nn.ModuleList(Block(model) for _ in range(model.layers))
        self.head = Head(model, self.tokens if model.tied else nn.Parameter(torch.empty_like(self.tokens)))
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def parts(self) -> list[nn.Module]:
        return [*self.blocks, self.head]

    def forward(self, samples: Tensor) -> Tensor:
        hidden = functional.embedding(samples[:, :-1], self.tokens)
        if self.positions is not None:
            hidden = hidden + self.positions
        for block in self.blocks:
            hidden = block(hidden, self.rotary)
        return self.head(hidden, samples[:, 1:])
